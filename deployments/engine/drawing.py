"""The second half of a step: from the launched step's logits to its sequences' outputs."""

from deployments.engine.gathering import Gathering
from deployments.engine.held_logits import HeldLogits
from deployments.engine.output import Output
from deployments.engine.runners.base import Runner
from deployments.engine.sampler import Sampler
from deployments.engine.scheduling.scheduler import Scheduler
from deployments.engine.sequence import Score, Sequence, expect_tokens, settle_tokens
from deployments.engine.step import Step
from deployments.kernels.draws import NO_TOKEN


class Drawing:
    """`sample` only queues work on the device, so the host is free until it calls `collect`."""

    def __init__(self, runner: Runner, scheduler: Scheduler, max_sequences: int) -> None:
        self._scheduler = scheduler
        self._sampler = Sampler(runner, max_sequences)
        self._held_logits = HeldLogits()
        self._gathering = Gathering(on_gpu=runner.abilities.asynchronous)

    @property
    def holds_logits(self) -> bool:
        """Whether a sequence of an earlier step still waits for its grammar's mask."""
        return bool(self._held_logits)

    def remove(self, sequence: Sequence) -> None:
        """Takes a sequence out of the scheduler, and drops what was kept for its draws."""
        self._scheduler.remove(sequence)
        self._sampler.forget(sequence)
        self._held_logits.forget(sequence)

    def sample(self, step: Step) -> bool:
        """Queues the sampling of a launched step. Returns False if it has no logits to sample."""
        # A sequence that has ended or been cancelled since the step was planned holds no blocks.
        for sequence in [each for each in step.next_rows if not each.blocks]:
            del step.next_rows[sequence]
        self._held_logits.exchange(step)
        if not step.sequences and not step.next_rows:
            return False
        sequences = list(step.next_rows)
        rows = list(step.next_rows.values())
        step.samples = self._sampler.sample(step.logits, sequences, rows, step.prompt_rows)
        expect_tokens(sequences)
        # A sequence that reaches max_tokens frees its blocks before its last token is read.
        # The next step can safely reuse those blocks, because the device runs steps in order.
        for sequence in step.prompt_only + sequences:
            if len(sequence.tokens) >= sequence.longest:
                self._scheduler.remove(sequence)
        return True

    def collect(self, step: Step) -> list[Output]:
        """Waits for the launched step's tokens, and adds them to their sequences."""
        tokens = step.samples.tokens()
        token_scores, prompt_scores = step.samples.scores()
        for (sequence, position, _), score in zip(step.prompt_rows, prompt_scores, strict=True):
            # A preempted sequence can compute a position twice. Only the first score is kept.
            if position == len(sequence.prompt_scores):
                sequence.prompt_scores.append(score)
        sequences = list(step.next_rows)
        settle_tokens(sequences, tokens)
        all_are_due = self._gathering.outputs_are_due(len(self._scheduler.running))
        outputs = [Output(sequence, finish_reason="length") for sequence in step.prompt_only]
        for index, (sequence, token) in enumerate(zip(sequences, tokens, strict=True)):
            if token == NO_TOKEN:
                self.remove(sequence)
                outputs.append(Output(sequence, error="the model's logits are not finite"))
                continue
            # A sequence that has reached max_tokens, or has just been preempted, has no blocks.
            goes_on = sequence.blocks and token not in sequence.stop_token_ids
            if all_are_due or not (goes_on and sequence.may_gather):
                outputs.append(self._output_of(sequence, token_scores.get(index)))
        if all_are_due:
            outputs += self._outputs_of_unsampled()
        return outputs

    def _outputs_of_unsampled(self) -> list[Output]:
        """Reports the gathered tokens of the running sequences that drew no token just now.

        With speculation, most calls draw only for the few sequences whose guesses were right.
        """
        gathering = [each for each in self._scheduler.running if each.may_gather]
        unreported = [each for each in gathering if each.reported < len(each.tokens)]
        return [self._output_of(sequence, score=None) for sequence in unreported]

    def _output_of(self, sequence: Sequence, score: Score | None) -> Output:
        """Reports the newest token and any gathered ones, and removes a sequence that has ended."""
        *gathered, token = sequence.tokens[sequence.reported :]
        sequence.reported = len(sequence.tokens)
        finish_reason = sequence.finish_reason()
        if finish_reason:
            self.remove(sequence)
        return Output(sequence, token, score, finish_reason, gathered=tuple(gathered))
