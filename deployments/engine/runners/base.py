"""What the engine needs of a model."""

from collections.abc import Callable, Sequence
from typing import Protocol

import torch

from deployments.kernels.types import Batch, Draw


class UnsupportedModelError(Exception):
    """A runner cannot serve this model; the message says why."""


class MismatchError(UnsupportedModelError):
    """A runner that should have served this model gave other results than transformers."""


class Runner(Protocol):
    name: str
    kernels: str
    fallbacks: list[str]
    """What is running on a slower path than it should, and why."""
    device: torch.device
    vocab_size: int
    weight_bytes: int
    block_bytes: int

    def allocate_cache(self, blocks: int) -> None:
        """Replaces the KV cache with an empty one."""

    def warm_up(self, max_sequences: int) -> None:
        """Called once the cache is the one that will serve."""

    def prepare(self, batch: Batch) -> Callable[[], torch.Tensor]:
        """Does the host's work, and returns the function that runs the batch.

        The batch's tokens may change until that function is called. The function gives float32
        logits for `batch.logit_rows`, which the caller may change, and which are valid only
        until the next run.
        """

    def draw_tokens(self, logits: torch.Tensor, draws: Sequence[Draw]) -> torch.Tensor: ...
