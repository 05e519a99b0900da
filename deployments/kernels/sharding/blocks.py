"""Finds the blocks of a program that ranks can divide, such as attention layers and MLPs.

A block opens with a projection, whose outputs are divided among the ranks. Its operations keep
heads or columns apart. It closes with a projection whose inputs are divided, so that each rank gets
one term of the result's sum.
"""

from enum import IntEnum

from deployments.kernels import operations
from deployments.kernels.operations import Operation, Project, Value
from deployments.kernels.program import Program


class Unit(IntEnum):
    """What a block is divided by. Where two units meet, the later one holds."""

    COLUMNS = 0
    """An MLP's. The ranks may have different numbers of them."""
    CHANNELS = 1
    """A convolution's. Every rank has as many, so that all have a cache of the same size."""
    HEADS = 2
    """Every rank has as many."""


def closing_projections(program: Program) -> dict[Project, Unit]:
    """The last operation of each block. A mixture of experts is a block in itself."""
    closing = {}
    inside: dict[Operation, Unit] = {}
    for operation in program.operations:
        if isinstance(operation, Project):
            unit = inside.get(operation.source.producer)
            if unit is None or operation.activation or operation.linear.precise:
                inside[operation] = Unit.COLUMNS
            else:
                closing[operation] = unit
            continue
        own_unit, sources = _how_divided(operation)
        if sources and all(source.producer in inside for source in sources):
            inside[operation] = max(own_unit, *(inside[source.producer] for source in sources))
    return closing


def _how_divided(operation: Operation) -> tuple[Unit, list[Value]]:
    """The operation's unit, and the inputs that are divided along with it, if it can be."""
    match operation:
        case operations.PrepareHeads() | operations.Attend():
            return Unit.HEADS, [operation.queries]
        case operations.Join() | operations.ProjectHeads() | operations.Scan():
            return Unit.HEADS, operation.inputs
        case operations.Convolve():
            return Unit.CHANNELS, operation.inputs
        case operations.Activate():
            return Unit.COLUMNS, operation.inputs
        case operations.Normalise() if not _is_bottleneck(operation):
            return Unit.HEADS, operation.inputs
    return Unit.COLUMNS, []


def _is_bottleneck(norm: operations.Normalise) -> bool:
    """A low-rank projection with its norm is cheaper to repeat on every rank than to exchange."""
    return norm.group == norm.width and isinstance(norm.source.producer, Project)
