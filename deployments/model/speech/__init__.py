"""The service that turns speech into text, with a Whisper model."""
