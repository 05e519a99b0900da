"""Turns a step's logits into tokens and logprobs.

What stays the same for a sequence lives on the device, in its slot. A step sends only a few numbers
for each sequence, and the runner's kernel does all the arithmetic. No row's arithmetic involves
another row, so batching never changes a result.
"""

from typing import Protocol

import numpy as np
import torch

from deployments.engine.sampler_slots import SamplerSlots, settings_of
from deployments.engine.scores import PromptRow, ScoredDraw, Scores
from deployments.engine.sequence import Score, Sequence
from deployments.engine.uniforms import uniform
from deployments.kernels.draws import DRAW, NO_MASK, Draw, Draws, SampleTokens, upload_draws
from deployments.kernels.sampler_tables import SamplerTables
from deployments.kernels.transfer import Download

__all__ = ["PromptRow", "Sampler", "Samples", "draw_for"]


class SampledModel(Protocol):
    """What the sampler needs of a runner."""

    device: torch.device
    vocab_size: int
    sample_tokens: SampleTokens


class Samples:
    """The tokens and logprobs of one step, which may still be on their way from the device."""

    def __init__(self, tokens: torch.Tensor, scores: Scores | None) -> None:
        # The tokens go first, because the next step waits for them and not for the scores.
        self._tokens = Download(tokens)
        self._scores = scores
        if scores:
            scores.start_download(tokens)

    def tokens(self) -> list[int]:
        """Waits for each sequence's token, which is NO_TOKEN if its draw failed."""
        tokens: list[int] = self._tokens.result()
        return tokens

    def scores(self) -> tuple[dict[int, Score], list[Score]]:
        """The drawn tokens' scores by their sequences' indexes, and each prompt row's score."""
        return self._scores.result() if self._scores else ({}, [])


class Sampler:
    """Samples every step of one engine."""

    def __init__(self, runner: SampledModel, max_sequences: int) -> None:
        self._runner = runner
        self._tables = SamplerTables(max_sequences, runner.vocab_size, runner.device)
        self._slots = SamplerSlots(self._tables)

    def sample(
        self,
        logits: torch.Tensor,
        sequences: list[Sequence],
        rows: list[int],
        prompt_rows: list[PromptRow],
    ) -> Samples:
        """Queues a draw for each sequence from its row of `logits`, and may change those rows.

        The device counts each token as it draws it. So before a sequence is sampled again, it must
        gain either that token or none.
        """
        if not sequences:
            scores = Scores(logits, [], prompt_rows) if prompt_rows else None
            return Samples(logits.new_empty(0, dtype=torch.int32), scores)
        draws = self._draws_for(sequences, rows)
        numbers = self._slots.wants_logprobs[draws.slots].nonzero()[0].tolist()
        scored = [ScoredDraw(number, sequences[number], rows[number]) for number in numbers]
        scores = Scores(logits, scored, prompt_rows) if scored or prompt_rows else None
        return Samples(self._runner.sample_tokens(logits, draws, self._tables), scores)

    def forget(self, sequence: Sequence) -> None:
        """Frees the slot of a sequence that has ended, if it has one."""
        self._slots.release(sequence)

    def _draws_for(self, sequences: list[Sequence], rows: list[int]) -> Draws:
        slots, output_lengths = self._slots.take(sequences)
        draws = np.empty(len(sequences), dtype=DRAW)
        draws["uniform"] = self._slots.uniforms.at(slots.tolist(), output_lengths.tolist())
        draws["row"] = rows
        draws["slot"] = slots
        draws["output_length"] = output_lengths
        draws["mask"] = NO_MASK
        masks = [each.allowed for each in sequences if each.allowed is not None]
        if masks:
            is_masked = [each.allowed is not None for each in sequences]
            draws["mask"][is_masked] = np.arange(len(masks))
        return upload_draws(draws, masks, self._runner.vocab_size, self._runner.device)


def draw_for(sequence: Sequence, row: int, vocabulary: int, ahead: int = 0) -> Draw:
    """Says how to draw the sequence's next token from `row`, or the token `ahead` places later."""
    settings = settings_of(sequence.params, vocabulary)
    random = uniform(sequence.params.seed, sequence.choice, sequence.output_length + ahead)
    return Draw(random, settings.temperature, settings.top_p, settings.min_p, settings.top_k, row)
