"""Guesses with a smaller model that has the same vocabulary."""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from deployments.engine.runners.base import Runner
from deployments.engine.sampler import draw_for
from deployments.engine.sequence import Sequence
from deployments.kernels.types import BLOCK_TOKENS, Batch, Draw

_PRIOR, _PRIOR_WEIGHT = 0.6, 3
# Applied at every step, so that a sequence that was given up on is tried again.
_MEMORY = 0.97


@dataclass
class _State:
    blocks: list[int]
    computed: int = 0
    guessed_at: int = 0
    guesses: list[int] = field(default_factory=list)
    hits: float = 0
    tries: float = 0


class DraftModel:
    """Its cache has the same block numbers as the model's, and is filled only when it is asked to guess."""

    def __init__(self, runner: Runner, served: Runner, cache_blocks: int, step_tokens: int) -> None:
        runner.allocate_cache(cache_blocks)
        self.runner = runner
        self.relative_cost = runner.weight_bytes / served.weight_bytes
        self._last_token = (
            min(runner.vocab_size, served.vocab_size) - 1
        )  # they may be padded differently
        self._step_tokens = step_tokens
        self._states: WeakKeyDictionary[Sequence, _State] = WeakKeyDictionary()
        self._hash_of_block: dict[int, bytes] = {}

    def chance(self, sequence: Sequence) -> float:
        """That a guess is right. Call it once a step, before `guess`."""
        state = self._states.get(sequence)
        if state is None or state.blocks is not sequence.blocks:  # it is new, or was preempted
            state = self._states[sequence] = _State(sequence.blocks)
        state.hits, state.tries = state.hits * _MEMORY, state.tries * _MEMORY
        for position, guess in enumerate(state.guesses, state.guessed_at):
            state.tries += 1
            if sequence.tokens[position] != guess:
                state.computed = min(state.computed, position)
                break
            state.hits += 1
        state.guesses = []
        return (state.hits + _PRIOR_WEIGHT * _PRIOR) / (state.tries + _PRIOR_WEIGHT)

    def guess(self, counts: dict[Sequence, int]) -> dict[Sequence, list[int]]:
        """A sequence gets no guess while this model is still reading its prompt."""
        active = {sequence: self._states[sequence] for sequence in counts}
        while active:
            batch, draws, drawing, budget = Batch(), list[Draw](), {}, self._step_tokens
            for sequence, state in active.items():
                start, known = self._skip_cached(sequence, state), len(sequence.tokens)
                tokens = state.guesses[-1:] or sequence.tokens[start : start + max(1, budget)]
                state.computed, state.guessed_at, budget = (
                    start + len(tokens),
                    known,
                    budget - len(tokens),
                )
                self._note_filled(sequence, start, state.computed)
                caught_up = state.computed >= known
                logits_at = range(state.computed - caught_up, state.computed)
                batch.add(
                    [min(token, self._last_token) for token in tokens],
                    start,
                    sequence.blocks,
                    logits_at,
                )
                if caught_up:
                    # The sampler's own random number makes the two models agree more often.
                    draws.append(
                        draw_for(
                            sequence, len(draws), self._last_token + 1, ahead=len(state.guesses)
                        )
                    )
                    drawing[sequence] = state
            logits = self.runner.prepare(batch)()[:, : self._last_token + 1]
            for state, token in zip(
                drawing.values(), self.runner.draw_tokens(logits, draws).tolist(), strict=True
            ):
                state.guesses.append(max(0, token))
            active = {
                sequence: state
                for sequence, state in drawing.items()
                if len(state.guesses) < counts[sequence]
            }
        return {sequence: list(self._states[sequence].guesses) for sequence in counts}

    def _skip_cached(self, sequence: Sequence, state: _State) -> int:
        index = state.computed // BLOCK_TOKENS
        hashed = min(sequence.published_blocks, (len(sequence.tokens) - 1) // BLOCK_TOKENS)
        while (
            index < hashed
            and self._hash_of_block.get(sequence.blocks[index]) == sequence.block_hashes[index]
        ):
            index += 1
        return max(state.computed, index * BLOCK_TOKENS)

    def _note_filled(self, sequence: Sequence, start: int, end: int) -> None:
        for index in range(start // BLOCK_TOKENS, -(-end // BLOCK_TOKENS)):
            if index < min(end // BLOCK_TOKENS, sequence.published_blocks):
                self._hash_of_block[sequence.blocks[index]] = sequence.block_hashes[index]
            else:
                self._hash_of_block.pop(sequence.blocks[index], None)
