"""Quantized safetensors checkpoints, read into the one form that the kernels pack from.

Without torch, and before any weight is downloaded: `settings` finds what a checkpoint says about
its quantization, `schemes` puts each format's words into ours, and `variants` refuses what is not
served.
"""
