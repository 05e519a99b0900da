"""Runners turn a batch of tokens into logits, and own the KV cache."""
