"""Work that outlives its connection: background responses and assistants' runs."""
