"""What `rayloom serve` adds to `serve run`: checks before the start, and the URL after it."""
