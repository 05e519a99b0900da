"""Numerical kernels: a torch reference that runs anywhere, C++ for CPUs and Triton for GPUs."""
