"""What the engine needs of a model."""

from collections.abc import Sequence
from typing import Protocol

import torch

from deployments.kernels.types import Batch, Draw


class UnsupportedModelError(Exception):
    """A runner cannot serve this model; the message says why."""


class Runner(Protocol):
    name: str
    kernels: str
    vocab_size: int
    weight_bytes: int
    block_bytes: int

    def allocate_cache(self, blocks: int) -> None:
        """Replaces the KV cache with an empty one."""

    def forward(self, batch: Batch) -> torch.Tensor:
        """Float32 logits for `batch.logit_rows`. The caller may change them; they last until the next call."""

    def draw_tokens(self, logits: torch.Tensor, draws: Sequence[Draw]) -> list[int]: ...
