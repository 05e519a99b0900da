"""What `rayloom serve` does around `serve run`: checks before it, and the URL after."""
