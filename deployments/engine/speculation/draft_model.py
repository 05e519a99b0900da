"""Guesses tokens with a smaller model that has the served model's vocabulary."""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from deployments.engine.runners.base import Runner
from deployments.engine.sampler import draw_for
from deployments.engine.sequence import Sequence
from deployments.kernels.batch import Batch, Placement
from deployments.kernels.cache import BLOCK_TOKENS, CacheSizes

# A new sequence's guesses are assumed right with the chance _PRIOR. That assumption counts as
# much as _PRIOR_WEIGHT observed guesses.
_PRIOR = 0.6
_PRIOR_WEIGHT = 3
# A sequence's record is multiplied by this factor at every step, even a step without guesses.
# Its chance then drifts back to the prior, so a sequence that guessed badly is tried again.
_DECAY = 0.97


@dataclass
class _DraftState:
    """The draft model's progress on one sequence, and its record of right guesses there."""

    blocks: list[int]
    """The sequence's block table. A preemption replaces the table, which makes this state stale."""
    computed: int = 0
    """How many leading tokens, guesses included, are in the draft model's KV cache."""
    guessed_at: int = 0
    """The position of the first of `guesses`."""
    guesses: list[int] = field(default_factory=list)
    hits: float = 0
    tries: float = 0


class DraftModel:
    """Runs the smaller model, which has a KV cache of its own.

    That cache uses the same block numbers as the served model's, so it needs no pool. A sequence's
    blocks are filled only when the draft model is asked to guess for the sequence.
    """

    def __init__(self, runner: Runner, served: Runner, cache_blocks: int, step_tokens: int) -> None:
        # Its sliding layers, if it has any, use those blocks too, and so keep the whole context.
        self.cache_sizes = CacheSizes(cache_blocks, window_blocks=cache_blocks)
        runner.allocate_cache(self.cache_sizes)
        self.runner = runner
        self.relative_cost = runner.weight_bytes / served.weight_bytes
        """The time of a draft model step, as a fraction of the time of a served model step."""
        # The two models may pad the same vocabulary to different sizes.
        self._vocab_size = min(runner.vocab_size, served.vocab_size)
        self._step_tokens = step_tokens
        self._states: WeakKeyDictionary[Sequence, _DraftState] = WeakKeyDictionary()
        self._hash_of_block: dict[int, bytes] = {}
        """Which prefix each full block of the draft model's cache holds."""

    def chance(self, sequence: Sequence) -> float:
        """The chance that a guess for the sequence is right.

        This call also checks the previous step's guesses, so make it once a step, before `guess`.
        """
        state = self._states.get(sequence)
        if state is None or state.blocks is not sequence.blocks:
            state = _DraftState(sequence.blocks)
            self._states[sequence] = state
        state.hits *= _DECAY
        state.tries *= _DECAY
        # A late grammar mask ends the checking of guesses, so some may have no token to match.
        checked = state.guesses[: len(sequence.tokens) - state.guessed_at]
        for position, guess in enumerate(checked, start=state.guessed_at):
            state.tries += 1
            if sequence.tokens[position] != guess:
                state.computed = min(state.computed, position)
                break
            state.hits += 1
        state.guesses = []
        # The newest token is computed even if it was a guess, as its logits give the next guess.
        state.computed = min(state.computed, len(sequence.tokens) - 1)
        return (state.hits + _PRIOR_WEIGHT * _PRIOR) / (state.tries + _PRIOR_WEIGHT)

    def guess(self, counts: dict[Sequence, int]) -> dict[Sequence, list[int]]:
        """Guesses the given number of tokens for each sequence.

        A sequence gets no guesses while the draft model is still prefilling its prompt.
        """
        states = {sequence: self._states[sequence] for sequence in counts}
        active = list(counts)
        while active:
            guessed = self._guess_one_token(active)
            active = [each for each in guessed if len(states[each].guesses) < counts[each]]
        return {sequence: list(state.guesses) for sequence, state in states.items()}

    def _guess_one_token(self, sequences: list[Sequence]) -> list[Sequence]:
        """Runs one step of the draft model. Returns the sequences that got a guess from it."""
        batch = Batch()
        guessing = []
        for sequence in sequences:
            budget = max(1, self._step_tokens - len(batch.tokens))
            if self._add_chunk(batch, sequence, budget):
                guessing.append(sequence)
        # Each guess is drawn with the random number that the sampler will use at that position,
        # which makes the two models agree more often.
        draws = []
        for row, sequence in enumerate(guessing):
            ahead = len(self._states[sequence].guesses)
            draws.append(draw_for(sequence, row, self._vocab_size, ahead))
        run = self.runner.prepare(batch)
        logits = run()[:, : self._vocab_size]
        tokens = self.runner.draw_tokens(logits, draws).tolist()
        for sequence, token in zip(guessing, tokens, strict=True):
            # A failed draw gives the negative NO_TOKEN. Any real token will do as a wrong guess.
            self._states[sequence].guesses.append(max(0, token))
        return guessing

    def _add_chunk(self, batch: Batch, sequence: Sequence, budget: int) -> bool:
        """Adds the sequence's next tokens to the batch. Returns whether a guess can follow them."""
        state = self._states[sequence]
        start = self._first_uncached(sequence, state)
        tokens = state.guesses[-1:] or sequence.tokens[start : start + budget]
        end = start + len(tokens)
        state.computed = end
        state.guessed_at = len(sequence.tokens)
        self._note_filled(sequence, start, end)
        can_guess = end >= len(sequence.tokens)
        logits_at = range(end - 1, end) if can_guess else range(0)
        known_tokens = [min(token, self._vocab_size - 1) for token in tokens]
        batch.add(known_tokens, start, Placement(sequence.blocks, sequence.blocks), logits_at)
        return can_guess

    def _first_uncached(self, sequence: Sequence, state: _DraftState) -> int:
        """The position to compute next, past any blocks that a shared prefix has filled."""
        # The last token is always computed, because its logits give the first guess.
        before_last_token = (len(sequence.tokens) - 1) // BLOCK_TOKENS
        reusable_blocks = min(sequence.published_blocks, before_last_token)
        index = state.computed // BLOCK_TOKENS
        while index < reusable_blocks:
            if self._hash_of_block.get(sequence.blocks[index]) != sequence.block_hashes[index]:
                break
            index += 1
        return max(state.computed, index * BLOCK_TOKENS)

    def _note_filled(self, sequence: Sequence, start: int, end: int) -> None:
        """Records what the blocks hold once the positions from `start` up to `end` are written."""
        hashed_blocks = min(end // BLOCK_TOKENS, sequence.published_blocks)
        last_index = (end - 1) // BLOCK_TOKENS
        for index in range(start // BLOCK_TOKENS, last_index + 1):
            block = sequence.blocks[index]
            if index < hashed_blocks:
                self._hash_of_block[block] = sequence.block_hashes[index]
            else:
                self._hash_of_block.pop(block, None)
