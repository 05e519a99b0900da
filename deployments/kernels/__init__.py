"""The arithmetic of a model, on three backends that all run the same `Program`.

    operations.py  the small set of operations that every model is made of
    program.py     a model as a list of those operations, and the cache that it needs
    batch.py       the tokens of one step, and where their cache is
    adapters.py    a LoRA adapter, as small changes to a program's matrices
    sharding/      the part of a program that one of several ranks runs
    reference/     the operations in plain torch: the definition, and the fallback
    cpu/           the operations in C++, one call a step
    cuda/          the operations in Triton, under CUDA graphs

A backend knows operations, and never a model family. The families are in engine/models.
"""
