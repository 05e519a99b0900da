"""The GPU path.

Only triton_*.py need Triton, and only graph capture needs a GPU. The other code runs anywhere.
"""
