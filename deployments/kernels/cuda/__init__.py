"""The GPU path. Only triton_*.py need Triton and only graph capture needs a GPU; the rest runs anywhere."""
