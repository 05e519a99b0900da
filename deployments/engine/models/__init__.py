"""Describes models as programs over the operations in kernels/operations.py.

    families/      a short file for each family: from its config and tensor names to its logits
    tensors.py     finds a checkpoint's tensors by name, without reading them
    layers.py, rope.py, attention.py, experts.py, recurrent.py
                   the blocks that families are made of

A description reads like a forward pass, but it runs only once, on values that hold no numbers.
What it leaves behind is the list of operations that a backend runs for each step.
"""
