"""The engine's loop: plan a step, launch it on the model, sample, and collect the outputs."""

import logging
import time
from collections.abc import Callable
from typing import NamedTuple

import torch

from deployments.contracts.events import FinishReason
from deployments.engine.cache.manager import CacheManager
from deployments.engine.images.encoder import ImageEncoder, Job
from deployments.engine.runners.base import Runner
from deployments.engine.sampler import Sampler
from deployments.engine.scheduling.chunking import IMAGE_TOKEN_COST, Chunking
from deployments.engine.scheduling.scheduler import Chunk, Scheduler
from deployments.engine.sequence import Score, Sequence
from deployments.engine.speculation.drafter import Drafter
from deployments.engine.step import Step
from deployments.kernels.cache import CacheSizes
from deployments.kernels.draws import NO_TOKEN

logger = logging.getLogger(__name__)
# With nothing to compute but an image, a step waits this long for it. New requests wait as long.
_IMAGE_WAIT_S = 0.02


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
        cache_sizes: CacheSizes,
        max_sequences: int,
        step_tokens: int,
        drafter: Drafter | None = None,
        image_encoder: ImageEncoder | None = None,
    ) -> None:
        runner.allocate_cache(cache_sizes)
        runner.warm_up(max_sequences)
        self.runner = runner
        self.sampler = Sampler(runner, max_sequences)
        self.drafter = drafter
        self.image_encoder = image_encoder
        abilities = runner.abilities
        longest = longest_chunk(step_tokens, image_encoder)
        self.scheduler = Scheduler(
            CacheManager(runner.cache_needs, cache_sizes, longest, abilities.shares_prefixes),
            max_sequences,
            step_tokens,
            Chunking(step_tokens, abilities.resumes_in_chunks, abilities.indivisible_around),
            runner.vocab_size,
        )
        self.on_step: Callable[[int, int, int], None] = lambda *counts: None
        """Is given each step's numbers of sequences, of KV cache preemptions and fairness ones."""
        self.guessed = 0
        """How many tokens speculation has guessed so far."""
        self.confirmed = 0
        """How many of the guessed tokens were right."""
        self.fatal_error: str | None = None
        """Why the device is beyond use, if it is. Only a new process can recover the device."""
        # A drafter needs each step's tokens before it can guess those of the next step.
        self._plans_ahead = abilities.asynchronous and drafter is None
        self._threads = torch.get_num_threads()
        self._launched: Step | None = None
        """The step whose logits have not all been sampled and collected yet."""

    @property
    def idle(self) -> bool:
        if self.image_encoder and not self.image_encoder.idle:
            return False
        return self.scheduler.idle and self._launched is None

    @torch.inference_mode()
    def step(self) -> list[Output]:
        """Advances the sequences, and removes those that end.

        If the step as a whole fails, every running sequence ends with the error.
        """
        outputs: list[Output] = []
        try:
            if self._launched is None:
                self._launch(self._plan(outputs), outputs)
            if step := self._launched:
                # A step that the previous call launched is sampled only now, because the caller
                # sets each sequence's grammar mask from the outputs which that call returned.
                self._sample(step)
                # While the device works, the host has time to plan the step that follows.
                following = self._plan(outputs) if self._plans_ahead else None
                outputs += self._collect(step)
                self._launch(following, outputs)
        except Exception as error:
            logger.exception("A step failed, and so do its requests")
            outputs += self._fail_running(_describe(error))
        return outputs

    def use_threads(self, count: int) -> None:
        """Computes on this many cores from now on."""
        self._threads = count
        self.runner.use_threads(count)

    def forget_prefixes(self) -> None:
        """Empties the prefix cache, and the cache of encoded images."""
        self.scheduler.cache.forget_prefixes()
        if self.image_encoder:
            self.image_encoder.forget()

    def _plan(self, outputs: list[Output]) -> Step | None:
        """Does the host's share of the next step. Returns None if there is nothing to run.

        A sequence that fails meanwhile gets its error in `outputs`.
        """
        if self.image_encoder:
            outputs += self._encode_images(self.image_encoder)
        scheduler = self.scheduler
        preemptions_before = scheduler.preemptions
        fairness_preemptions_before = scheduler.fairness_preemptions
        chunks = scheduler.schedule()
        if not chunks:
            if self.image_encoder and self._launched is None:
                self.image_encoder.wait(_IMAGE_WAIT_S)
            return None
        self.on_step(
            len(chunks),
            scheduler.preemptions - preemptions_before,
            scheduler.fairness_preemptions - fairness_preemptions_before,
        )
        for chunk in chunks:
            if chunk.sequence.scheduled_at is None:
                chunk.sequence.scheduled_at = time.monotonic()
        step = Step(chunks, self._draft(chunks), scheduler.cache.placement_of)
        step.run = self.runner.prepare(step.batch)
        return step

    def _encode_images(self, encoder: ImageEncoder) -> list[Output]:
        """Looks after the encoder's job, and then gives the next to the least served tenant."""
        scheduler = self.scheduler
        outputs = self._finish_image_job(encoder, encoder.job) if encoder.job else []
        lacking = encoder.take_cached(scheduler.least_served_first(), scheduler.step_tokens)
        if lacking and encoder.job is None:
            piece = encoder.start(lacking[0], self._threads)
            scheduler.charge(lacking[0], IMAGE_TOKEN_COST * len(piece.positions))
        return outputs

    def _finish_image_job(self, encoder: ImageEncoder, job: Job) -> list[Output]:
        """Does nothing to a job that is still under way, unless its request has left."""
        if job.sequence not in self.scheduler:
            job.abandoned.set()
        if not job.result.done():
            return []
        try:
            encoder.finish()
        except Exception as error:
            logger.exception("An image could not be encoded, so its request fails")
            self.scheduler.remove(job.sequence)
            self._check_device()
            return [Output(job.sequence, error=_describe(error))]
        return []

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

    def _launch(self, step: Step | None, outputs: list[Output]) -> None:
        """Runs the model. On a GPU, this returns before the logits are ready."""
        if step is None:
            return
        step.fill_placeholders()
        step.logits = step.run()
        self._launched = step
        outputs += self._end_failed_chunks(step)

    def _end_failed_chunks(self, step: Step) -> list[Output]:
        """Ends the sequences whose own forwards failed, and leaves the rest of the step alone."""
        outputs = []
        for index, reason in step.batch.errors.items():
            logger.error("A sequence failed, and so does its request: %s", reason)
            sequence = step.chunks[index].sequence
            step.ignore_logits_of(sequence)
            # The sequence may have ended since this step was planned ahead.
            if sequence.blocks:
                self.scheduler.remove(sequence)
                outputs.append(Output(sequence, error=reason))
        if step.batch.errors:
            self._check_device()
        return outputs

    def _sample(self, step: Step) -> None:
        """Queues the sampling of a launched step, without waiting for the tokens."""
        # A sequence that has ended or been cancelled since the step was planned holds no blocks.
        step.next_rows = {each: row for each, row in step.next_rows.items() if each.blocks}
        sequences = list(step.next_rows)
        rows = list(step.next_rows.values())
        step.samples = self.sampler.sample(step.logits, sequences, rows, step.prompt_rows)
        for sequence in step.next_rows:
            sequence.expect_token()
        # A sequence that reaches max_tokens frees its blocks before its last token is read.
        # The next step can safely reuse those blocks, because the device runs steps in order.
        for sequence in (*step.prompt_only, *step.next_rows):
            if sequence.output_length >= sequence.params.max_tokens:
                self.scheduler.remove(sequence)

    def _collect(self, step: Step) -> list[Output]:
        """Waits for the launched step's tokens, and adds them to their sequences."""
        tokens = step.samples.tokens()
        token_scores, prompt_scores = step.samples.scores()
        self._launched = None
        for (sequence, position, _), score in zip(step.prompt_rows, prompt_scores, strict=True):
            # A preempted sequence can compute a position twice. Only the first score is kept.
            if position == len(sequence.prompt_scores):
                sequence.prompt_scores.append(score)
        outputs = [Output(sequence, finish_reason="length") for sequence in step.prompt_only]
        for index, (sequence, token) in enumerate(zip(step.next_rows, tokens, strict=True)):
            if token == NO_TOKEN:
                output = Output(sequence, error="the model's logits are not finite")
            else:
                finish_reason = sequence.append(token)
                output = Output(sequence, token, token_scores.get(index), finish_reason)
            if output.finish_reason or output.error:
                self.scheduler.remove(sequence)
                self.sampler.forget(sequence)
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


def longest_chunk(step_tokens: int, image_encoder: ImageEncoder | None) -> int:
    """The most tokens of one sequence in a step. An image that cannot be divided may be longer."""
    return max(step_tokens, image_encoder.tower.both_ways_tokens if image_encoder else 0)


def probe_device(device: torch.device) -> None:
    """Raises if the device is lost.

    A GPU that only ran out of memory is not lost, and gets back the memory that torch had cached.
    """
    if device.type == "cuda":
        torch.cuda.synchronize(device)
        torch.cuda.empty_cache()


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
