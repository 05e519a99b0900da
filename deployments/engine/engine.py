"""The engine's loop: plan a step, launch it on the model, sample, and collect the outputs."""

import logging
import time
from collections.abc import Callable

import torch

from deployments.engine.cache.manager import CacheManager
from deployments.engine.drawing import Drawing
from deployments.engine.images.encoder import ImageEncoder
from deployments.engine.images.jobs import advance_image_jobs
from deployments.engine.output import Output, describe_error
from deployments.engine.runners.base import Runner
from deployments.engine.scheduling.chunking import Chunking
from deployments.engine.scheduling.scheduler import Scheduler
from deployments.engine.sequence import Sequence
from deployments.engine.speculation.drafter import Drafter
from deployments.engine.step import Step
from deployments.kernels.cache import CacheSizes

logger = logging.getLogger(__name__)
# With nothing to compute but an image, a step waits this long for it. New requests wait as long.
_IMAGE_WAIT_S = 0.02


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
        """Gets a step's counts: sequences, preemptions for room, and preemptions for fairness."""
        self.guessed = 0
        """How many tokens speculation has guessed so far."""
        self.confirmed = 0
        """How many of the guessed tokens were right."""
        self.fatal_error: str | None = None
        """Why the device is beyond use, if it is. Only a new process can recover the device."""
        self._threads = torch.get_num_threads()
        self._drawing = Drawing(runner, self.scheduler, max_sequences)
        self._launched: Step | None = None
        """The step whose logits have not all been sampled and collected yet."""
        self._following: Step | None = None
        """The step that was planned while the launched one ran."""

    @property
    def idle(self) -> bool:
        if self.image_encoder and not self.image_encoder.idle:
            return False
        return self.scheduler.idle and self._launched is None

    @property
    def has_planned_step(self) -> bool:
        """Whether a step waits for its launch, as it does while guesses are being checked.

        That step runs all of its sequences, even those that are removed meanwhile.
        """
        return self._following is not None

    @torch.inference_mode()
    def step(self) -> list[Output]:
        """Advances the sequences, and removes those that end.

        A call draws at most one token for each sequence. So a step with right guesses takes several
        calls, and only the last of them launches the following step.

        If the step as a whole fails, every running sequence ends with the error.
        """
        outputs: list[Output] = []
        try:
            if self._launched is None:
                self._launch(self._plan(outputs), outputs)
            if self._launched is None and self._drawing.holds_logits:
                # There is nothing to compute, so an empty step takes the logits that were held.
                self._launched = Step()
            if step := self._launched:
                # A step that the previous call launched is sampled only now, because the caller
                # sets each sequence's grammar mask from the outputs which that call returned.
                self._finish(step, outputs)
        except Exception as error:
            logger.exception("A step failed, and so do its requests")
            outputs += self._fail_running(describe_error(error))
        return outputs

    def remove(self, sequence: Sequence) -> None:
        """Ends a sequence at any stage. Removing the sequence again does nothing."""
        self._drawing.remove(sequence)

    def use_threads(self, count: int) -> None:
        """Computes on this many cores from now on."""
        self._threads = count
        self.runner.use_threads(count)

    def forget_prefixes(self) -> None:
        """Empties the prefix cache, and the cache of encoded images."""
        self.scheduler.cache.forget_prefixes()
        if self.image_encoder:
            self.image_encoder.forget()

    def _finish(self, step: Step, outputs: list[Output]) -> None:
        """Samples the launched step, and launches the following one if that is planned."""
        has_draws = self._drawing.sample(step)
        # While the device works, the host has time to plan the step that follows.
        if self.runner.abilities.asynchronous and self._following is None:
            self._following = self._plan(outputs)
        if has_draws:
            outputs += self._drawing.collect(step)
        if self._accept_right_guesses(step):
            return
        following = self._following
        self._launched = None
        self._following = None
        self._launch(following, outputs)

    def _plan(self, outputs: list[Output]) -> Step | None:
        """Does the host's share of the next step. Returns None if there is nothing to run.

        A sequence that fails meanwhile gets its error in `outputs`.
        """
        scheduler = self.scheduler
        encoder = self.image_encoder
        if encoder and (failure := advance_image_jobs(encoder, scheduler, self._threads)):
            outputs.append(failure)
            self._check_device()
        preemptions_before = scheduler.preemptions
        fairness_preemptions_before = scheduler.fairness_preemptions
        plan = scheduler.schedule()
        if not plan.decodes and not plan.chunks:
            if encoder and self._launched is None:
                encoder.wait(_IMAGE_WAIT_S)
            return None
        self.on_step(
            len(plan.decodes) + len(plan.chunks),
            scheduler.preemptions - preemptions_before,
            scheduler.fairness_preemptions - fairness_preemptions_before,
        )
        for sequence, _, _ in plan.chunks:
            if sequence.scheduled_at is None:
                sequence.scheduled_at = time.monotonic()
        step = Step()
        step.add(plan, scheduler.cache.placements)
        # New guesses follow from the newest tokens, and the running step's right guesses move their
        # sequences on. A step that either may change is completed only at its launch.
        may_guess = self.drafter and self.drafter.may_guess(len(step.decodes))
        may_be_overtaken = self._launched and self._launched.drafts
        if not may_guess and not may_be_overtaken:
            step.complete(drafts={})
            step.run = self.runner.prepare(step.batch)
        return step

    def _draft(self, step: Step) -> dict[Sequence, list[int]]:
        """Brings a planned step up to date with the right guesses, and guesses further tokens."""
        # A sequence that has ended since the planning still writes to its blocks in this step.
        # They are free, so no other sequence may take a block now.
        has_ended = any(not each.blocks for each in (*step.sequences, *step.decodes))
        if self.drafter is None or has_ended:
            return {}
        scheduler = self.scheduler
        step.add(scheduler.schedule_late(step.overtaken), scheduler.cache.placements)
        if not self.drafter.may_guess(len(step.decodes)):
            return {}
        decoding = list(step.decodes)
        drafts = self.drafter.draft(decoding, step.rows, scheduler.step_tokens, scheduler.reserve)
        self.guessed += sum(map(len, drafts.values()))
        return drafts

    def _launch(self, step: Step | None, outputs: list[Output]) -> None:
        """Runs the model. On a GPU, this returns before the logits are ready."""
        if step is None:
            return
        if step.run is None:
            step.complete(self._draft(step))
            if not step.sequences:
                return
            step.run = self.runner.prepare(step.batch)
        step.fill_in_tokens()
        step.logits = step.run()
        self._launched = step
        outputs += self._end_failed_chunks(step)

    def _end_failed_chunks(self, step: Step) -> list[Output]:
        """Ends the sequences whose own forwards failed, and leaves the rest of the step alone."""
        outputs = []
        for index, reason in step.batch.errors.items():
            logger.error("A sequence failed, and so does its request: %s", reason)
            sequence = step.sequences[index]
            step.ignore_logits_of(sequence)
            # The sequence may have ended since this step was planned ahead.
            if sequence.blocks:
                self.remove(sequence)
                outputs.append(Output(sequence, error=reason))
        if step.batch.errors:
            self._check_device()
        return outputs

    def _accept_right_guesses(self, step: Step) -> bool:
        """Returns whether any guess matched its sampled token, which keeps the step launched.

        Each call of `step` samples just one more row for such a sequence, so that grammar masks
        and penalties see every token exactly as they do without speculation.
        """
        rows = step.right_guesses()
        if not rows:
            return False
        for sequence in rows:
            self.scheduler.confirm(sequence)
            if self._following:
                self._following.drop_overtaken(sequence)
        self.confirmed += len(rows)
        step.sample_next(rows)
        return True

    def _fail_running(self, reason: str) -> list[Output]:
        """Ends every sequence that a failed step may have left with a broken cache."""
        failed = self.scheduler.abandon_step()
        if self._launched:
            # The launched step may still owe a last token to a sequence that has left the batch.
            failed += [*self._launched.sequences, *self._launched.next_rows]
        self._launched = None
        self._following = None
        for sequence in failed:
            self.remove(sequence)
        self._check_device()
        return [Output(sequence, error=reason) for sequence in dict.fromkeys(failed)]

    def _check_device(self) -> None:
        try:
            probe_device(self.runner.device)
        except Exception as error:
            self.fatal_error = describe_error(error)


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
