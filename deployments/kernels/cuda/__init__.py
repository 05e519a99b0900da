"""The GPU path: the reference's decoder, with Triton kernels and CUDA graphs.

    decoder.py          chooses the kernels, and runs each step eagerly or from a graph
    graphs.py           captures and replays decode steps and mixed steps
    selection.py        takes each Triton kernel that passes its trials, or else the reference
    trials.py           runs an operation on random inputs of the model's own shapes
    attention_check.py  the trials of attention, which the packed runner uses too
    matmul_check.py     the trials of the quantized matmul
    adapter_check.py    the trials of the adapters' kernels
    sampling_check.py   the trial of the sampling kernels, which every runner on a GPU uses
    triton_*.py         the kernels. reference/ defines what each one computes

Only triton_*.py need Triton, and only graph capture needs a GPU. The other code runs anywhere.

The kernels have three habits in common:

- Launch sizes follow from shapes alone, and all else is read from device memory, so a captured
  launch serves any batch of its size.
- Offsets are 64-bit, since a cache or a layer's experts can hold more than 2**31 numbers.
- Counts of rows and the batch's index arrays are marked `do_not_specialize`. Triton would otherwise
  compile a kernel again in mid-service whenever one changed its divisibility by 16.
"""
