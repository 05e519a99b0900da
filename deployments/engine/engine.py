"""The engine's loop: plan a step, launch it on the model, sample, and collect the outputs."""

import logging
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch

from deployments.contracts.events import FinishReason
from deployments.engine.cache.block_pool import BlockPool
from deployments.engine.runners.base import Runner
from deployments.engine.runners.plain import PlainRunner
from deployments.engine.sampler import Samples
from deployments.engine.scheduling.chunking import Chunking
from deployments.engine.scheduling.scheduler import Chunk, Scheduler
from deployments.engine.sequence import Score, Sequence
from deployments.engine.speculation.drafter import Drafter
from deployments.engine.step import Step
from deployments.kernels.types import BLOCK_TOKENS, NO_TOKEN

logger = logging.getLogger(__name__)


class Output(NamedTuple):
    """What a step gave one sequence. There is no token if none was asked for, or on an error."""

    sequence: Sequence
    token: int | None = None
    score: Score | None = None
    finish_reason: FinishReason | None = None
    error: str | None = None


class Engine:
    """Generates tokens for many sequences at once, by continuous batching.

    Add sequences to `scheduler`, then call `step` until `idle`. Only one thread may do so.
    """

    def __init__(
        self,
        runner: Runner,
        cache_blocks: int,
        max_sequences: int,
        step_tokens: int,
        overlap: bool | None = None,
        drafter: Drafter | None = None,
    ) -> None:
        """With `overlap`, the default on a GPU, a step is planned while the previous one runs.

        A `drafter` turns overlap off, because it needs each step's tokens to guess the next ones.
        """
        runner.allocate_cache(cache_blocks)
        runner.warm_up(max_sequences)
        self.runner = runner
        self.drafter = drafter
        self.scheduler = Scheduler(
            BlockPool(cache_blocks),
            BLOCK_TOKENS,
            max_sequences,
            step_tokens,
            # The plain runner keeps a separate cache for each sequence, so nothing can be shared.
            shares_prefixes=not isinstance(runner, PlainRunner),
            chunking=_chunking_for(runner, step_tokens),
            vocab_size=runner.vocab_size,
        )
        self.on_step: Callable[[int, int, int], None] = lambda *counts: None
        """Is given each step's numbers of sequences, of KV cache preemptions and fairness ones."""
        self.guessed = 0
        """How many tokens speculation has guessed so far."""
        self.confirmed = 0
        """How many of the guessed tokens were right."""
        self.fatal_error: str | None = None
        """Why the device is beyond use, if it is. Only a new process can recover the device."""
        if overlap is None:
            overlap = runner.device.type == "cuda"
        self._overlap = overlap and drafter is None
        self._launched: Step | None = None
        """The step whose logits have not all been sampled and collected yet."""

    @property
    def idle(self) -> bool:
        return self.scheduler.idle and self._launched is None

    @torch.inference_mode()
    def step(self) -> list[Output]:
        """Advances the sequences, and removes those that end.

        If the step as a whole fails, every running sequence ends with the error.
        """
        outputs: list[Output] = []
        try:
            if self._launched:
                # Sampling had to wait for this call, because the caller sets each sequence's
                # grammar mask from the outputs that the previous call returned.
                self._sample(self._launched)
                if not self._overlap:
                    # Without overlap, a step stays launched only when its guesses were right.
                    # The logits after those guesses exist already, so the model need not run.
                    return self._collect()
            planned = self._plan()
            outputs += self._collect()
            if planned:
                self._launch(planned)
                outputs += self._end_failed_chunks(planned)
                if not self._overlap:
                    self._sample(planned)
                    outputs += self._collect()
        except Exception as error:
            logger.exception("A step failed, and so do its requests")
            outputs += self._fail_running(_describe(error))
        return outputs

    def _plan(self) -> Step | None:
        """Does the host's share of the next step. Returns None if there is nothing to run."""
        scheduler = self.scheduler
        preemptions_before = scheduler.preemptions
        fairness_preemptions_before = scheduler.fairness_preemptions
        chunks = scheduler.schedule()
        if not chunks:
            return None
        self.on_step(
            len(chunks),
            scheduler.preemptions - preemptions_before,
            scheduler.fairness_preemptions - fairness_preemptions_before,
        )
        for chunk in chunks:
            if chunk.sequence.scheduled_at is None:
                chunk.sequence.scheduled_at = time.monotonic()
        step = Step(chunks, self._draft(chunks))
        if isinstance(self.runner, PlainRunner):
            # This runner has a forward and a cache for each sequence, so one can fail alone.
            # The callback must not refer to `step`: that cycle would keep old logits in memory.
            on_error = partial(_note_chunk_error, step.chunk_errors)
            step.run = self.runner.prepare(step.batch, on_error)
        else:
            step.run = self.runner.prepare(step.batch)
        return step

    def _draft(self, chunks: list[Chunk]) -> dict[Sequence, list[int]]:
        """Guesses further tokens for the sequences that are decoding."""
        if self.drafter is None:
            return {}
        sequences = [chunk.sequence for chunk in chunks]
        decoding = [each for each in sequences if each.output_length and not each.behind]
        rows = sum(chunk.end - chunk.start for chunk in chunks)
        scheduler = self.scheduler
        drafts = self.drafter.draft(decoding, rows, scheduler.step_tokens, scheduler.reserve)
        self.guessed += sum(map(len, drafts.values()))
        return drafts

    def _launch(self, step: Step) -> None:
        """Runs the model. On a GPU, this returns before the logits are ready."""
        if self._overlap:
            # The previous step's tokens were collected after this step was planned.
            step.fill_placeholders()
        step.logits = step.run()
        self._launched = step

    def _end_failed_chunks(self, step: Step) -> list[Output]:
        """Ends the sequences whose own forwards failed, and leaves the rest of the step alone."""
        outputs = []
        for index, reason in step.chunk_errors.items():
            sequence = step.chunks[index].sequence
            step.ignore_logits_of(sequence)
            # With overlap, the sequence may have ended since this step was planned.
            if sequence.blocks:
                self.scheduler.remove(sequence)
                outputs.append(Output(sequence, error=reason))
        if step.chunk_errors:
            self._check_device()
        return outputs

    def _sample(self, step: Step) -> None:
        """Queues the sampling of a launched step, without waiting for the tokens."""
        # A sequence that has ended or been cancelled since the step was planned holds no blocks.
        step.next_rows = {each: row for each, row in step.next_rows.items() if each.blocks}
        draw_tokens = self.runner.draw_tokens
        step.samples = Samples(step.logits, step.next_rows, step.prompt_rows, draw_tokens)
        for sequence in step.next_rows:
            sequence.expect_token()
        # A sequence that reaches max_tokens frees its blocks before its last token is read.
        # The next step can safely reuse those blocks, because the device runs steps in order.
        for sequence in (*step.prompt_only, *step.next_rows):
            if sequence.output_length >= sequence.params.max_tokens:
                self.scheduler.remove(sequence)

    def _collect(self) -> list[Output]:
        """Waits for the launched step's tokens, and adds them to their sequences."""
        step = self._launched
        if step is None:
            return []
        drawn, prompt_scores = step.samples.result()
        self._launched = None
        for (sequence, position, _), score in zip(step.prompt_rows, prompt_scores, strict=True):
            # A preempted sequence can compute a position twice. Only the first score is kept.
            if position == len(sequence.prompt_scores):
                sequence.prompt_scores.append(score)
        outputs = [Output(sequence, finish_reason="length") for sequence in step.prompt_only]
        for sequence, (token, token_score) in zip(step.next_rows, drawn, strict=True):
            if token == NO_TOKEN:
                output = Output(sequence, error="the model's logits are not finite")
            else:
                finish_reason = sequence.append(token)
                output = Output(sequence, token, token_score, finish_reason)
            if output.finish_reason or output.error:
                self.scheduler.remove(sequence)
            outputs.append(output)
        self._accept_right_guesses(step)
        return outputs

    def _accept_right_guesses(self, step: Step) -> None:
        """Keeps the step launched for the sequences whose guess matched the sampled token.

        Each call of `step` samples just one more row for such a sequence, so that grammar masks
        and penalties see every token exactly as they do without speculation.
        """
        following_rows = {}
        for sequence, row in step.next_rows.items():
            draft = step.drafts.get(sequence)
            if not draft or not sequence.blocks:
                continue
            guess = draft.pop(0)
            if guess == sequence.tokens[-1]:
                self.scheduler.confirm(sequence)
                following_rows[sequence] = row + 1
        if following_rows:
            self.confirmed += len(following_rows)
            step.next_rows = following_rows
            step.prompt_rows = []
            step.prompt_only = []
            self._launched = step

    def _fail_running(self, reason: str) -> list[Output]:
        """Ends every sequence that a failed step may have left with a broken cache."""
        failed = self.scheduler.abandon_step()
        if self._launched:
            # The launched step may still owe a last token to a sequence that has left the batch.
            failed += [chunk.sequence for chunk in self._launched.chunks]
            self._launched = None
        for sequence in failed:
            self.scheduler.remove(sequence)
        self._check_device()
        return [Output(sequence, error=reason) for sequence in dict.fromkeys(failed)]

    def _check_device(self) -> None:
        try:
            probe_device(self.runner.device)
        except Exception as error:
            self.fatal_error = _describe(error)


def _chunking_for(runner: Runner, step_tokens: int) -> Chunking:
    if not isinstance(runner, PlainRunner):
        return Chunking(step_tokens)

    def indivisible_around(sequence: Sequence, cut: int) -> range:
        return runner.indivisible_around(sequence.tokens, sequence.own_state.media_tokens, cut)

    return Chunking(step_tokens, runner.chunks, indivisible_around)


def probe_device(device: torch.device) -> None:
    """Raises if the device is lost.

    A GPU that only ran out of memory is not lost, and gets back the memory that torch had cached.
    """
    if device.type == "cuda":
        torch.cuda.synchronize(device)
        torch.cuda.empty_cache()


def _note_chunk_error(errors: dict[int, str], index: int, error: Exception) -> None:
    logger.error("A sequence failed, and so does its request", exc_info=error)
    errors[index] = _describe(error)


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
