"""Tensor parallelism: turns a program into the part of it that one rank runs.

    group.py    the ranks of one replica, and the collectives between them
    blocks.py   finds the mixers and MLPs of a program, which are what the ranks divide
    sizes.py    which numbers of ranks divide a program
    shares.py   which of a matrix's inputs or tokens a rank takes
    cuts.py     for each kind of operation, what a rank keeps of it
    part.py     builds a rank's program from those cuts, with the collectives between them

A rank's part is an ordinary program, whose collective operations carry their group. So a backend
runs it like any other, and a family needs no code for it.
"""
