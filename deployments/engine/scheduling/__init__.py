"""Decides which sequences run in each step. It holds no tensors."""
