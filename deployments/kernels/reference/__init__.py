"""Every operation in plain torch. It runs on any device, and defines what faster kernels compute.

decoder.py walks a program with these kernels, or with any that the CUDA path puts in their place.
"""
