"""Rayloom: an OpenAI-compatible server for open language models, built as a Ray Serve graph."""
