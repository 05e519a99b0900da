"""The batching engine: token ids in, token ids out. It knows nothing of text, HTTP or Ray."""
