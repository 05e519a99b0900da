"""Who may call and how much: keys, limits and usage."""
