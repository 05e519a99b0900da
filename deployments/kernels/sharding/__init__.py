"""Tensor parallelism: turns a program into the part of it that one rank runs.

    group.py    the ranks of one replica, and the collectives between them
    sizes.py    which numbers of ranks divide a program
    shares.py   which of a matrix's inputs or tokens a rank takes
    plan.py     which columns of each operation's result a rank computes
    part.py     builds a rank's program from that plan

A rank's part is an ordinary program, whose collective operations carry their group. So a backend
runs it like any other, and a family needs no code for it.
"""
