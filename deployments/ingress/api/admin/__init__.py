"""The /admin API for models, keys and usage."""
