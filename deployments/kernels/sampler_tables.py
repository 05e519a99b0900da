"""What a device keeps about the sequences that it samples, from one step to the next.

Each sequence has a slot. A slot holds its settings, and a list with one entry for each token whose
logit is to be changed. A step's work thus follows the number of those tokens, which is far below
the size of the vocabulary.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import torch

from deployments.kernels.transfer import staged


class Settings(NamedTuple):
    """How to draw: temperature (0 is greedy), then top-k (0 is off), top-p and min-p.

    Tokens that tie at a cut-off all stay. The other fields apply only to tokens with an entry.
    """

    temperature: float
    top_p: float
    min_p: float
    top_k: int
    repetition_penalty: float = 1.0
    """Applies to the tokens of the prompt and of the output."""
    frequency_penalty: float = 0.0
    """Applies to the tokens of the output alone, as the presence penalty does."""
    presence_penalty: float = 0.0
    min_tokens: int = 0
    """Stop tokens are banned until the output is this long."""


ENTRY = np.dtype([("token", np.int32), ("uses", np.int32), ("bias", np.float32)])
"""`uses` is a sum of IN_PROMPT, IS_STOP_TOKEN, and ONE_OUTPUT for each time in the output."""
ENTRY_WORDS = ENTRY.itemsize // 4
IN_PROMPT = 1
IS_STOP_TOKEN = 2
ONE_OUTPUT = 4

BANNED = -1e30
"""The bias of a banned stop token. It is finite, so that a mask can still force that token."""


class SamplerTables:
    """The tables of all slots. They never grow, so a memory profile sees their final size."""

    def __init__(self, slots: int, capacity: int, device: torch.device) -> None:
        """A slot can take `capacity` entries, which must be the vocabulary's size if it has any."""
        self.device = device
        self.settings = torch.empty(
            slots, len(Settings._fields), dtype=torch.float64, device=device
        )
        # On a CPU, the pages that no entry has reached take no memory.
        self.entries = torch.empty(slots, capacity, ENTRY_WORDS, dtype=torch.int32, device=device)
        self.sizes = torch.zeros(slots, dtype=torch.int32, device=device)
        """How many entries each slot has. A slot without any does not count its drawn tokens."""

        # The host picks kernels by these, because reading the tensors would wait for the device.
        self.host_settings = np.zeros((slots, len(Settings._fields)))
        self.first_sizes = np.zeros(slots, dtype=np.int64)
        """How many entries each slot had when it was loaded."""

    @classmethod
    def without_entries(cls, settings: Sequence[Settings], device: torch.device) -> "SamplerTables":
        """Tables with a slot for each of these settings."""
        tables = cls(len(settings), 0, device)
        if settings:
            tables.host_settings[:] = settings
            _copy(tables.host_settings.copy(), tables.settings)
        return tables

    def load(self, slot: int, settings: Settings, entries: npt.NDArray[np.void]) -> None:
        """Replaces what a slot holds. The entries' tokens must differ from each other."""
        self.host_settings[slot] = settings
        _copy(self.host_settings[slot].copy(), self.settings[slot])
        size = len(entries)
        if size:
            words = entries.view(np.int32).reshape(size, ENTRY_WORDS)
            _copy(words, self.entries[slot, :size])
        if size or self.first_sizes[slot]:
            self.sizes[slot].fill_(size)
        self.first_sizes[slot] = size

    def require_fit(self, logits: torch.Tensor) -> None:
        """Raises for logits in which a kernel that trusts the entries would leave its memory."""
        capacity = self.entries.shape[1]
        if capacity and logits.shape[1] != capacity:
            raise ValueError(f"the logits are for {logits.shape[1]} tokens, and not {capacity}")
        if logits.dtype != torch.float32 or logits.stride(1) != 1:
            raise ValueError("logits must be float32, with each row in one piece")


def _copy(source: npt.NDArray[np.generic], target: torch.Tensor) -> None:
    target.copy_(staged(torch.from_numpy(source), target.device), non_blocking=True)
