"""Bookkeeping for what the model remembers of each sequence. No tensors live here.

A model has up to three kinds of cache, each with a pool of its own:

    block_tables.py   KV blocks of the layers that see the whole context
    window_tables.py  KV blocks of the sliding layers, freed behind the window
    state_slots.py    the recurrent layers' states, and snapshots of them for the prefix cache

The scheduler talks only to manager.py, which keeps the three in step. sizing.py divides the memory.
"""
