"""Keeps the logits of sequences whose grammar masks are late, so that no step waits for a mask."""

from typing import NamedTuple

import torch

from deployments.engine.sequence import Sequence
from deployments.engine.step import Step


class _Held(NamedTuple):
    logits: torch.Tensor
    blocks: list[int]
    """The sequence's block table. A preemption replaces it, and the logits are computed anew."""


class HeldLogits:
    """A sequence whose logits are held has no token to compute, so the scheduler passes it over."""

    def __init__(self) -> None:
        self._held: dict[Sequence, _Held] = {}

    def __bool__(self) -> bool:
        return bool(self._held)

    def exchange(self, step: Step) -> None:
        """Takes the step's rows that have no mask yet, and adds the held ones that now have one."""
        late = [sequence for sequence in step.next_rows if sequence.awaits_mask]
        ready = self._take_ready()
        for sequence in late:
            row = step.next_rows.pop(sequence)
            # The runner's next step overwrites the logits.
            self._held[sequence] = _Held(step.logits[row : row + 1].clone(), sequence.blocks)
        if not ready:
            return
        own_logits = [step.logits] if step.sequences else []
        for row, sequence in enumerate(ready, start=sum(map(len, own_logits))):
            step.next_rows[sequence] = row
        step.logits = torch.cat([*own_logits, *ready.values()])

    def forget(self, sequence: Sequence) -> None:
        self._held.pop(sequence, None)

    def _take_ready(self) -> dict[Sequence, torch.Tensor]:
        ready = {}
        for sequence, held in list(self._held.items()):
            if sequence.blocks is not held.blocks:
                del self._held[sequence]
            elif not sequence.awaits_mask:
                ready[sequence] = self._held.pop(sequence).logits
        return ready
