"""Bookkeeping for the KV cache."""
