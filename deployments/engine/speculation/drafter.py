"""Decides how many guesses a step carries: those that raise the tokens expected for its time."""

import heapq
from collections import Counter
from collections.abc import Callable
from weakref import WeakKeyDictionary

from deployments.engine.sequence import Sequence
from deployments.engine.speculation.draft_model import DraftModel
from deployments.engine.speculation.lookup import Lookup

LONGEST_DRAFT = 11
# Time is counted in rows of arithmetic. A step of few rows waits for memory, so up to here a row costs little.
_CHEAP_ROWS = {"cpu": 4, "cuda": 64}
_CHEAP_ROW_TIME = 0.25
_TIME_BETWEEN_STEPS = 1.0


class Drafter:
    def __init__(self, device_type: str, model: DraftModel | None = None) -> None:
        self.model = model
        self._cheap_rows = _CHEAP_ROWS[device_type]
        self._lookups: WeakKeyDictionary[Sequence, Lookup] = WeakKeyDictionary()

    def draft(
        self,
        sequences: list[Sequence],
        rows: int,
        most_rows: int,
        reserve: Callable[[Sequence, int], int],
    ) -> dict[Sequence, list[int]]:
        """Guesses for some of `sequences`, whose step has `rows` already.

        `reserve` makes room in the cache for so many guesses, and says how many fit.
        """
        chances = self._chances_by_model(sequences)
        counts = self._choose(sequences, chances, rows, most_rows)
        counts = {
            sequence: fits
            for sequence, count in counts.items()
            if (fits := reserve(sequence, count))
        }
        drafts = {
            each: self._lookups[each].guess(count)
            for each, count in counts.items()
            if each not in chances
        }
        if self.model:
            drafts |= self.model.guess(
                {each: count for each, count in counts.items() if each in chances}
            )
        return drafts

    def _chances_by_model(self, sequences: list[Sequence]) -> dict[Sequence, float]:
        """Of the sequences for which the draft model is the better guesser."""
        chances = {}
        for sequence in sequences:
            if (lookup := self._lookups.get(sequence)) is None:
                lookup = self._lookups[sequence] = Lookup(sequence.tokens)
            lookup.catch_up()
            if self.model and (chance := self.model.chance(sequence)) > lookup.chance(0):
                chances[sequence] = chance
        return chances

    def _choose(
        self, sequences: list[Sequence], by_model: dict[Sequence, float], rows: int, most_rows: int
    ) -> dict[Sequence, int]:
        def chance(sequence: Sequence, ahead: int) -> float:
            return by_model.get(sequence) or self._lookups[sequence].chance(ahead)

        counts: Counter[Sequence] = Counter()
        expected, time = float(rows), self._step_time(rows)
        model_time = self.model.relative_cost * self._step_time(len(by_model)) if self.model else 0
        likeliest = sorted(
            (-chance(sequence, 0), index) for index, sequence in enumerate(sequences)
        )
        while likeliest and rows < most_rows:
            negated, index = heapq.heappop(likeliest)
            sequence, extra_time = (
                sequences[index],
                self._step_time(rows + 1) - self._step_time(rows),
            )
            extra_time += model_time / len(by_model) if sequence in by_model else 0
            left = sequence.params.max_tokens - sequence.output_length - 1
            if (
                counts[sequence] < min(LONGEST_DRAFT, left)
                and -negated / extra_time > expected / time
            ):
                counts[sequence] += 1
                rows, expected, time = rows + 1, expected - negated, time + extra_time
                heapq.heappush(likeliest, (negated * chance(sequence, counts[sequence]), index))
        return counts

    def _step_time(self, rows: int) -> float:
        return _TIME_BETWEEN_STEPS + max(
            rows, self._cheap_rows + (rows - self._cheap_rows) * _CHEAP_ROW_TIME
        )
