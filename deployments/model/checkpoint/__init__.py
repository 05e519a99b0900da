"""A model's files: downloading them, telling what they hold, and reading the weights."""
