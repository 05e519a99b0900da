"""One step: schedule, run the model, sample."""

import time
from collections.abc import Callable
from typing import NamedTuple

import torch

from deployments.engine.block_pool import BlockPool
from deployments.engine.runners.base import Runner
from deployments.engine.sampler import sample, score
from deployments.engine.scheduler import Chunk, Scheduler
from deployments.engine.sequence import Score, Sequence
from deployments.generation import FinishReason
from deployments.kernels.types import BLOCK_TOKENS, NO_TOKEN, Batch


class Output(NamedTuple):
    """What a step gave one sequence. There is no token if none was asked for, or on an error."""

    sequence: Sequence
    token: int | None = None
    score: Score | None = None
    finish_reason: FinishReason | None = None
    error: str | None = None


class Engine:
    def __init__(self, runner: Runner, cache_blocks: int, max_sequences: int, step_tokens: int) -> None:
        runner.allocate_cache(cache_blocks)
        self.runner = runner
        self.scheduler = Scheduler(BlockPool(cache_blocks), BLOCK_TOKENS, max_sequences, step_tokens)
        self.on_step: Callable[[int, int], None] = lambda sequences, preemptions: None

    @torch.inference_mode()
    def step(self) -> list[Output]:
        """Advances the scheduled sequences, and removes those that end."""
        preempted = self.scheduler.preemptions
        chunks = self.scheduler.schedule()
        if not chunks:
            return []
        self.on_step(len(chunks), self.scheduler.preemptions - preempted)
        batch = Batch()
        prompt_rows: list[tuple[Sequence, int]] = []
        next_rows: dict[Sequence, int] = {}
        outputs = []
        for chunk in chunks:
            sequence, first_row = chunk.sequence, len(batch.logit_rows)
            sequence.scheduled_at = sequence.scheduled_at or time.monotonic()
            to_score, caught_up = _positions_to_score(chunk), chunk.end == len(sequence.tokens)
            prompt_rows += [(sequence, first_row + offset) for offset in range(len(to_score))]
            # Prompt positions to score end where the one to sample from begins.
            logits_at = range(to_score.start if to_score else chunk.end - 1, chunk.end) if caught_up else to_score
            batch.add(sequence.tokens[chunk.start : chunk.end], chunk.start, sequence.blocks, logits_at)
            if caught_up and sequence.params.max_tokens == 0:
                outputs.append(Output(sequence, finish_reason="length"))
            elif caught_up:
                next_rows[sequence] = len(batch.logit_rows) - 1

        logits = self.runner.forward(batch)

        for sequence, row in prompt_rows:
            token = sequence.tokens[len(sequence.prompt_scores) + 1]
            sequence.prompt_scores.append(score(logits[row].log_softmax(dim=0), token, sequence.params.logprobs or 0))
        drawn = sample(logits, next_rows, self.runner.draw_tokens)
        for sequence, (token, token_score) in zip(next_rows, drawn, strict=True):
            if token == NO_TOKEN:
                outputs.append(Output(sequence, error="the model's logits are not finite"))
            else:
                outputs.append(Output(sequence, token, token_score, sequence.append(token)))
        for output in outputs:
            if output.finish_reason or output.error:
                self.scheduler.remove(output.sequence)
        return outputs


def _positions_to_score(chunk: Chunk) -> range:
    unscored = chunk.sequence.unscored
    return range(max(chunk.start, unscored.start), min(chunk.end, unscored.stop))
