"""One step: plan it, launch it on the model, and collect what it sampled."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from deployments.contracts.events import FinishReason
from deployments.engine.cache.block_pool import BlockPool
from deployments.engine.runners.base import Runner
from deployments.engine.runners.plain import PlainRunner
from deployments.engine.sampler import PromptRow, Samples
from deployments.engine.scheduling.scheduler import Chunk, Scheduler
from deployments.engine.sequence import Score, Sequence
from deployments.engine.speculation.drafter import Drafter
from deployments.kernels.types import BLOCK_TOKENS, NO_TOKEN, Batch

logger = logging.getLogger(__name__)


class Output(NamedTuple):
    """What a step gave one sequence. There is no token if none was asked for, or on an error."""

    sequence: Sequence
    token: int | None = None
    score: Score | None = None
    finish_reason: FinishReason | None = None
    error: str | None = None


@dataclass
class _Step:
    chunks: list[Chunk]
    batch: Batch = field(default_factory=Batch)
    prompt_rows: list[PromptRow] = field(default_factory=list)
    next_rows: dict[Sequence, int] = field(default_factory=dict)
    wordless: list[Sequence] = field(default_factory=list)
    """Sequences that end with their prompt."""
    drafts: dict[Sequence, list[int]] = field(default_factory=dict)
    """Guessed tokens, in the rows that follow each of `next_rows`."""
    run: Callable[[], torch.Tensor] = field(init=False)
    logits: torch.Tensor = field(init=False)
    samples: Samples = field(init=False)


class Engine:
    def __init__(
        self,
        runner: Runner,
        cache_blocks: int,
        max_sequences: int,
        step_tokens: int,
        overlap: bool | None = None,
        drafter: Drafter | None = None,
    ) -> None:
        """With `overlap`, the default on a GPU, a step is planned while the one before it still runs.

        A `drafter` turns that off, as it needs each step's tokens to plan the next.
        """
        runner.allocate_cache(cache_blocks)
        runner.warm_up(max_sequences)
        self.runner = runner
        own_caches, splits = (
            isinstance(runner, PlainRunner),
            not isinstance(runner, PlainRunner) or runner.chunks,
        )
        self.scheduler = Scheduler(
            BlockPool(cache_blocks),
            BLOCK_TOKENS,
            max_sequences,
            step_tokens,
            not own_caches,
            splits,
        )
        self.on_step: Callable[[int, int], None] = lambda sequences, preemptions: None
        self.drafter = drafter
        self.guessed = self.confirmed = 0
        self.fatal_error: str | None = None
        """Set once the device is beyond use. Only a new process can recover it."""
        self._overlap = not drafter and (
            runner.device.type == "cuda" if overlap is None else overlap
        )
        self._running: _Step | None = None

    @property
    def idle(self) -> bool:
        return self.scheduler.idle and self._running is None

    @torch.inference_mode()
    def step(self) -> list[Output]:
        """Advances the sequences, and removes those that end. A failure fails those that were running."""
        outputs: list[Output] = []
        try:
            if (
                self._running
            ):  # only now, as its masks depend on the outputs that the last call returned
                self._sample(self._running)
                if not self._overlap:  # the rows after right guesses, which need no new run
                    return self._collect()
            planned = self._plan()
            outputs += self._collect()
            if planned:
                self._launch(planned)
            if planned and not self._overlap:
                self._sample(planned)
                outputs += self._collect()
        except Exception as error:
            logger.exception("A step failed, and so do its requests")
            outputs += self._abandon(f"{type(error).__name__}: {error}")
        return outputs

    def _plan(self) -> _Step | None:
        preempted = self.scheduler.preemptions
        step = _Step(self.scheduler.schedule())
        if not step.chunks:
            return None
        self.on_step(len(step.chunks), self.scheduler.preemptions - preempted)
        step.drafts = self._draft(step.chunks)
        for sequence, start, end in step.chunks:
            draft = step.drafts.get(sequence, [])
            sequence.scheduled_at = sequence.scheduled_at or time.monotonic()
            to_score = range(max(start, sequence.unscored.start), min(end, sequence.unscored.stop))
            step.prompt_rows += [
                PromptRow(sequence, at, row)
                for row, at in enumerate(to_score, len(step.batch.logit_rows))
            ]
            caught_up = end == len(sequence.tokens)
            # Prompt positions to score end where the one to sample from begins.
            logits_at = (
                range(to_score.start if to_score else end - 1, end + len(draft))
                if caught_up
                else to_score
            )
            step.batch.add(
                sequence.tokens[start:end] + draft,
                start,
                sequence.blocks,
                logits_at,
                sequence.own_state,
            )
            if caught_up and sequence.params.max_tokens == 0:
                step.wordless.append(sequence)
            elif caught_up:
                step.next_rows[sequence] = len(step.batch.logit_rows) - 1 - len(draft)
        step.run = self.runner.prepare(step.batch)
        return step

    def _draft(self, chunks: list[Chunk]) -> dict[Sequence, list[int]]:
        if self.drafter is None:
            return {}
        replying = [
            sequence for sequence, _, _ in chunks if sequence.output_length and not sequence.behind
        ]
        rows = sum(end - start for _, start, end in chunks)
        drafts = self.drafter.draft(
            replying, rows, self.scheduler.step_tokens, self.scheduler.reserve
        )
        self.guessed += sum(map(len, drafts.values()))
        return drafts

    def _launch(self, step: _Step) -> None:
        if (
            self._overlap
        ):  # the last step has been collected since this one was planned, so its tokens are known
            for (sequence, _, end), row_after in zip(
                step.chunks, step.batch.row_starts[1:], strict=True
            ):
                step.batch.tokens[row_after - 1] = sequence.tokens[end - 1]
        step.logits = step.run()
        self._running = step

    def _sample(self, step: _Step) -> None:
        step.next_rows = {
            sequence: row for sequence, row in step.next_rows.items() if sequence.blocks
        }
        step.samples = Samples(
            step.logits, step.next_rows, step.prompt_rows, self.runner.draw_tokens
        )
        for sequence in step.next_rows:
            sequence.expect_token()
        # The device runs steps in order, so the next one may already reuse these sequences' blocks.
        for sequence in (*step.wordless, *step.next_rows):
            if sequence.output_length >= sequence.params.max_tokens:
                self.scheduler.remove(sequence)

    def _collect(self) -> list[Output]:
        if (step := self._running) is None:
            return []
        drawn, prompt_scores = step.samples.result()
        self._running = None
        for (sequence, position, _), score in zip(step.prompt_rows, prompt_scores, strict=True):
            if position == len(
                sequence.prompt_scores
            ):  # a preemption can make a position come twice
                sequence.prompt_scores.append(score)
        outputs = [Output(sequence, finish_reason="length") for sequence in step.wordless]
        for sequence, (token, token_score) in zip(step.next_rows, drawn, strict=True):
            if token == NO_TOKEN:
                output = Output(sequence, error="the model's logits are not finite")
            else:
                output = Output(sequence, token, token_score, sequence.append(token))
            if output.finish_reason or output.error:
                self.scheduler.remove(sequence)
            outputs.append(output)
        self._keep_right_guesses(step)
        return outputs

    def _keep_right_guesses(self, step: _Step) -> None:
        """Their rows are sampled one a call, so that masks and penalties see each token as they always do."""
        step.next_rows = {
            sequence: row + 1
            for sequence, row in step.next_rows.items()
            if (draft := step.drafts.get(sequence))
            and draft.pop(0) == sequence.tokens[-1]
            and sequence.blocks
        }
        for sequence in step.next_rows:
            self.scheduler.confirm(sequence)
        if step.next_rows:
            self.confirmed += len(step.next_rows)
            step.prompt_rows, step.wordless, self._running = [], [], step

    def _abandon(self, reason: str) -> list[Output]:
        lost, self._running = self._running, None
        failed = dict.fromkeys(
            [
                *self.scheduler.abandon_step(),
                *(chunk.sequence for chunk in (lost.chunks if lost else ())),
            ]
        )
        for sequence in failed:
            self.scheduler.remove(sequence)
        try:
            probe_device(self.runner.device)
        except Exception as error:
            self.fatal_error = f"{type(error).__name__}: {error}"
        return [Output(sequence, error=reason) for sequence in failed]


def probe_device(device: torch.device) -> None:
    """Raises if the device is lost. After running out of memory it is not, and gets the cached memory back."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
        torch.cuda.empty_cache()
