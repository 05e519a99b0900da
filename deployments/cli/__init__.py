"""The `rayloom` command.

Its modules import Ray and other slow packages only inside the functions that use them, so that
`rayloom --help` answers at once.
"""
