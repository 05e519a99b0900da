"""The C++ CPU kernels in src/ and their Python bindings."""
