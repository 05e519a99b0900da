"""Decides how many guessed tokens a step carries, and which guesser supplies them.

A guess is added only if it raises the tokens that the step is expected to yield for its time.
Time is estimated in rows: one unit is the arithmetic for one token in a large batch.
"""

import heapq
from collections import Counter
from collections.abc import Callable
from weakref import WeakKeyDictionary

from deployments.engine.sequence import Sequence
from deployments.engine.speculation.draft_model import DraftModel
from deployments.engine.speculation.lookup import Lookup

LONGEST_DRAFT = 11
# A step with fewer rows than this mostly waits for the weights to be read from memory, so one
# more row adds only _CHEAP_ROW_TIME to it.
_CHEAP_ROWS = {"cpu": 4, "cuda": 64}
_CHEAP_ROW_TIME = 0.25
_TIME_BETWEEN_STEPS = 1.0
# Beside this many rows, guesses gain too little to pay for the search. Even a step of right ones
# would save only about one part in this number.
_TOO_MANY_ROWS = {"cpu": 32, "cuda": 128}
# Starting a lookup afresh costs less than catching up with more tokens than this.
_MOST_MISSED_TOKENS = 64


class Drafter:
    """Guesses by prompt lookup or with a draft model, whichever suits each sequence better."""

    def __init__(self, device_type: str, model: DraftModel | None = None) -> None:
        self.model = model
        self._cheap_rows = _CHEAP_ROWS[device_type]
        self._too_many_rows = _TOO_MANY_ROWS[device_type]
        self._lookups: WeakKeyDictionary[Sequence, Lookup] = WeakKeyDictionary()

    def may_guess(self, sequences: int) -> bool:
        """Whether `draft` is worth calling for a step in which this many sequences decode."""
        return 0 < sequences < self._too_many_rows

    def draft(
        self,
        sequences: list[Sequence],
        rows: int,
        most_rows: int,
        reserve: Callable[[Sequence, int], int],
    ) -> dict[Sequence, list[int]]:
        """Guesses tokens for some of `sequences`, in a step that has `rows` rows already.

        `reserve` makes room in the KV cache for a number of guesses, and returns how many fit.
        """
        if rows >= self._too_many_rows:
            return {}
        self._update_lookups(sequences)
        model_chances = self._model_chances(sequences)
        wanted = self._choose_counts(sequences, model_chances, rows, most_rows)
        drafts = {}
        counts_for_model = {}
        for sequence, wanted_count in wanted.items():
            count = reserve(sequence, wanted_count)
            if not count:
                continue
            if sequence in model_chances:
                counts_for_model[sequence] = count
            else:
                drafts[sequence] = self._lookups[sequence].guess(count)
        if self.model:
            drafts |= self.model.guess(counts_for_model)
        return drafts

    def _update_lookups(self, sequences: list[Sequence]) -> None:
        for sequence in sequences:
            lookup = self._lookups.get(sequence)
            if lookup is None or lookup.missed_tokens > _MOST_MISSED_TOKENS:
                self._lookups[sequence] = Lookup(sequence.tokens)
            else:
                lookup.catch_up()

    def _model_chances(self, sequences: list[Sequence]) -> dict[Sequence, float]:
        """The draft model's chance of a right guess, for the sequences where it beats lookup."""
        if self.model is None:
            return {}
        chances = {}
        for sequence in sequences:
            chance = self.model.chance(sequence)
            if chance > self._lookups[sequence].chance(ahead=0):
                chances[sequence] = chance
        return chances

    def _choose_counts(
        self,
        sequences: list[Sequence],
        model_chances: dict[Sequence, float],
        rows: int,
        most_rows: int,
    ) -> dict[Sequence, int]:
        """How many guesses each sequence gets. The likeliest guesses are considered first."""

        def next_chance(sequence: Sequence, ahead: int) -> float:
            return model_chances.get(sequence) or self._lookups[sequence].chance(ahead)

        counts: Counter[Sequence] = Counter()
        expected_tokens = float(rows)
        step_time = self._step_time(rows)
        model_guess_time = self._model_guess_time(len(model_chances))
        # The heap holds each sequence's next guess. heapq pops the smallest entry first, so the
        # chances are negated.
        candidates = [(-next_chance(each, 0), index) for index, each in enumerate(sequences)]
        heapq.heapify(candidates)
        while candidates and rows < most_rows:
            negated_chance, index = heapq.heappop(candidates)
            chance = -negated_chance
            sequence = sequences[index]
            extra_time = self._step_time(rows + 1) - self._step_time(rows)
            if sequence in model_chances:
                extra_time += model_guess_time
            pays_off = chance / extra_time > expected_tokens / step_time
            if not pays_off or counts[sequence] >= _most_guesses(sequence):
                continue
            counts[sequence] += 1
            rows += 1
            expected_tokens += chance
            step_time += extra_time
            # A further guess is of use only if all the guesses before it are right.
            further_chance = chance * next_chance(sequence, counts[sequence])
            heapq.heappush(candidates, (-further_chance, index))
        return counts

    def _model_guess_time(self, sequences: int) -> float:
        """One guess's share of the time of a draft model step over this many sequences."""
        if self.model is None or not sequences:
            return 0
        return self.model.relative_cost * self._step_time(sequences) / sequences

    def _step_time(self, rows: int) -> float:
        memory_bound_time = self._cheap_rows + (rows - self._cheap_rows) * _CHEAP_ROW_TIME
        return _TIME_BETWEEN_STEPS + max(rows, memory_bound_time)


def _most_guesses(sequence: Sequence) -> int:
    """A step yields one token besides its guesses, and all must fit within `max_tokens`."""
    tokens_left = sequence.params.max_tokens - sequence.output_length
    return min(LONGEST_DRAFT, tokens_left - 1)
