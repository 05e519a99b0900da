"""Quantized safetensors checkpoints, read into the one form that the kernels pack from.

1. Without torch, and before any weight is downloaded: `settings` finds what a checkpoint says about
   its quantization, `schemes` puts each format's words into ours, and `variants` refuses what is
   not served.
2. `reading` gathers the tensors of each matrix into a `stored.StoredMatrix`, and gives that to the
   reader of its layout: `scaled`, `awq_gptq` or `mxfp4`. They share `unpacking`.
3. `fitting` compares the matrices with the model.
"""
