"""What every backend's sampling kernel takes and returns."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import torch

from deployments.kernels.sampler_tables import SamplerTables, Settings
from deployments.kernels.transfer import to_device

NO_TOKEN = -1
"""Drawn from logits that are no distribution: one is NaN, or all are banned."""
NO_MASK = -1

DRAW = np.dtype(
    [
        # In [0, 1). It picks from the cumulative distribution, in the vocabulary's order.
        ("uniform", np.float64),
        ("row", np.int32),
        ("slot", np.int32),
        ("output_length", np.int32),
        # A row of `Draws.masks`, or NO_MASK.
        ("mask", np.int32),
    ]
)


class Draws(NamedTuple):
    """One step's draws, which are all that a step sends to the device."""

    host: npt.NDArray[np.void]
    """A DRAW for each token to draw."""
    words: torch.Tensor
    """The same bytes on the device, as a row of int32 for each draw."""
    masks: torch.Tensor | None
    """Rows of bytes with a set bit for each token that may be drawn, lowest first."""

    @property
    def slots(self) -> npt.NDArray[np.int32]:
        return self.host["slot"]


SampleTokens = Callable[[torch.Tensor, Draws, SamplerTables], torch.Tensor]
"""The sampling kernel, which gives an int32 token for each of one or more draws.

It changes each draw's row of the float32 logits by its slot's entries and its mask, draws a token,
and counts that token in the slot. Draws may share a row or a slot only if they have neither entries
nor masks. It never waits for the device, and no draw's result depends on another draw.
"""


def upload_draws(
    host: npt.NDArray[np.void], masks: Sequence[bytes], vocabulary: int, device: torch.device
) -> Draws:
    """A mask that is too short for the vocabulary rules out the tokens past its end."""
    words = to_device(torch.from_numpy(host.view(np.int32).reshape(len(host), -1)), device)
    if not masks:
        return Draws(host, words, None)
    width = (vocabulary + 7) // 8
    joined = bytearray().join([mask[:width].ljust(width, b"\0") for mask in masks])
    rows = torch.frombuffer(joined, dtype=torch.uint8).view(len(masks), width)
    return Draws(host, words, to_device(rows, device))


class Draw(NamedTuple):
    """A draw that brings its own settings, and has no penalties. See `Settings` and DRAW."""

    uniform: float
    temperature: float
    top_p: float
    min_p: float
    top_k: int
    row: int


def draw_tokens(sample: SampleTokens, logits: torch.Tensor, draws: Sequence[Draw]) -> torch.Tensor:
    """Makes draws that belong to no slot, such as a draft model's."""
    if not draws:
        return logits.new_empty(0, dtype=torch.int32)
    settings = [Settings(each.temperature, each.top_p, each.min_p, each.top_k) for each in draws]
    tables = SamplerTables.without_entries(settings, logits.device)
    records = [(each.uniform, each.row, slot, 0, NO_MASK) for slot, each in enumerate(draws)]
    uploaded = upload_draws(np.array(records, dtype=DRAW), [], logits.shape[1], logits.device)
    return sample(logits, uploaded, tables)
