"""Numerical kernels: a torch reference that runs anywhere, and C++ for CPUs."""
