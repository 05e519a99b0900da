"""The shapes that the C++ kernels can run."""

from deployments.kernels import operations
from deployments.kernels.operations import Operation, Value
from deployments.kernels.program import Program

STRIPE = 16
"""The kernels read and write columns this many at a time."""
_LONGEST_HEAD = 1024
_MOST_TAPS = 4


def why_unsupported(program: Program) -> str | None:
    """Says what in the program the C++ kernels cannot run, or returns None.

    All the ranks of a model get the same answer, as they must run on the same backend. Their parts
    differ only by whole stripes, except in a last piece that the whole program has too.
    """
    if program.whole is not program and (obstacle := why_unsupported(program.whole)):
        return obstacle
    for operation in program.operations:
        name = type(operation).__name__
        sizes = _vector_sizes(operation)
        if any(size % STRIPE for size in sizes):
            return f"the sizes {sorted(sizes - {0})} of a {name} are not all multiples of {STRIPE}"
        if isinstance(operation, operations.Convolve) and len(operation.taps) > _MOST_TAPS:
            return f"a convolution has more than {_MOST_TAPS} taps"
    if any(cache.key_dim > _LONGEST_HEAD for cache in program.caches):
        return f"a head has more than {_LONGEST_HEAD} dimensions"
    return None


def _vector_sizes(operation: Operation) -> set[int]:
    """The starts and widths of all the runs of columns that the kernel treats as vectors."""
    sizes = {operation.width}
    read_singly: list[Value | None] = []
    match operation:
        case operations.Project(gated=False) | operations.Rotations() | operations.Logits():
            sizes = set()
        case operations.Normalise():
            sizes.add(operation.group)
        case operations.Activate() if operation.gate.width == 1:
            read_singly = [operation.gate]
        case operations.Join():
            sizes |= {value.width // operation.heads for value in operation.inputs}
        case operations.ProjectHeads():
            sizes |= set(operation.linears[0].weight.shape)
        case operations.PrepareHeads():
            sizes |= {operation.cache.key_dim, operation.cache.value_dim}
            read_singly = [operation.rotations]
        case operations.MixExperts():
            sizes.add(operation.downs[0].inputs)
            read_singly = [operation.router_logits]
        case operations.JoinRanks():
            sizes.add(operation.source.start)
            read_singly = [operation.source]
        case operations.Scan():
            sizes |= {operation.key_dim, operation.width // operation.heads}
            read_singly = [operation.steps, operation.strengths]
    for value in operation.inputs:
        if value not in read_singly:
            sizes |= {value.start, value.width}
    return sizes
