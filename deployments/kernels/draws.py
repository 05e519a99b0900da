"""What every backend's sampling kernel takes and returns."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

NO_TOKEN = -1
"""Drawn from logits that are no distribution: one is NaN, or all are banned."""


class Draw(NamedTuple):
    """One token to draw: temperature (0 is greedy), then top-k (0 is off), top-p and min-p.

    Tokens that tie at a cut-off all stay. `uniform`, in [0, 1), picks from the cumulative
    distribution in vocabulary order.
    """

    uniform: float
    temperature: float
    top_p: float
    min_p: float
    top_k: int
    row: int


DrawTokens = Callable[[torch.Tensor, Sequence[Draw]], torch.Tensor]
"""From logits to one token id a draw, on the same device."""
