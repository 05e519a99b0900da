"""The tokenizer's vocabulary, and decoding tokens as they arrive."""
