"""Which heads, columns or tokens each rank takes."""

import math
from typing import NamedTuple

import torch

from deployments.kernels.quantized import GROUP_MULTIPLE, INT8
from deployments.kernels.weights import QuantizedWeight, Weight

_MOST_IMBALANCE = 1.1
"""A step waits for the rank with the largest share, which may be this many times the average."""
_TOKEN_MULTIPLE = 8
"""cuBLAS is fastest when each row of its result is a multiple of 16 bytes."""


class Share(NamedTuple):
    """Some inputs of an MLP's last matrix, in rising order."""

    inputs: torch.Tensor
    is_repeat: bool
    """Whether they count on another rank, as the MLP is too narrow to give each rank its own."""


def even_share(count: int, rank: int, size: int) -> torch.Tensor:
    each = count // size
    return torch.arange(rank * each, (rank + 1) * each)


def vocabulary_share(vocabulary: int, rank: int, size: int) -> tuple[int, torch.Tensor]:
    """A rank's first token, and its rows of the table. The last row is repeated as padding."""
    each = _TOKEN_MULTIPLE * math.ceil(vocabulary / size / _TOKEN_MULTIPLE)
    return rank * each, even_share(each * size, rank, size).clamp(max=vocabulary - 1)


def mlp_share(down: Weight, rank: int, size: int) -> Share:
    """Cuts between the matrix's groups, unless the shares would then be too uneven.

    The last rank's share is never a repeat.
    """
    inputs = down.shape[1]
    piece = _piece_for(down, size)
    pieces = math.ceil(inputs / piece)
    first = pieces * rank // size
    stop = pieces * (rank + 1) // size
    columns = torch.arange(first * piece, min(max(stop, first + 1) * piece, inputs))
    if isinstance(down, QuantizedWeight) and down.input_order is not None:
        # An MLP's hidden columns have no order of their own, so a rank takes those of its groups.
        columns = down.input_order[columns].sort().values
    return Share(columns, is_repeat=first == stop)


def _piece_for(down: Weight, size: int) -> int:
    """How many inputs stay together. Cutting groups repeats their scales, which costs memory."""
    inputs = down.shape[1]
    # Floats may yet be rounded to int8, which then gives the codes that a single rank would have.
    piece = INT8.group
    if isinstance(down, QuantizedWeight) and down.encoding.group < inputs:
        piece = down.encoding.group
    while piece % GROUP_MULTIPLE == 0:
        largest = piece * math.ceil(inputs / piece / size)
        if largest <= _MOST_IMBALANCE * inputs / size and inputs >= piece * size:
            return piece
        piece //= 2
    return GROUP_MULTIPLE
