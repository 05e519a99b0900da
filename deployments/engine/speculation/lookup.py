"""Guesses that a sequence goes on as it did the last time that it ended like this."""

import sys

_LONGEST_MATCH = 8
# The chance that a match of each length goes on, until the sequence's own record outweighs it.
_PRIORS = (0.0, 0.15, 0.3, 0.45, 0.55, 0.65, 0.7, 0.75, 0.85)
_PRIOR_WEIGHT = 2
_MEMORY = 0.97


class Lookup:
    """Scores every guess that it could have made, so it knows when drafting would pay without trying it."""

    def __init__(self, tokens: list[int]) -> None:
        self._tokens = tokens
        self._text = "".join(map(_letter, tokens))  # a string, for its fast search
        self._hits = [0.0] * len(_PRIORS)
        self._tries = [0.0] * len(_PRIORS)
        self._length = self._source = 0
        self._search()

    def catch_up(self) -> None:
        for token in self._tokens[len(self._text) :]:
            self._text += _letter(token)
            length, hit = self._length, self._length > 0 and self._tokens[self._source] == token
            self._hits[length] = self._hits[length] * _MEMORY + hit
            self._tries[length] = self._tries[length] * _MEMORY + 1
            if hit and length >= _LONGEST_MATCH - 1:
                self._source, self._length = self._source + 1, _LONGEST_MATCH
            else:
                self._search()

    def chance(self, ahead: int) -> float:
        """That the guess this far ahead is right, if those before it were."""
        if not self._length:
            return 0
        length = min(self._length + ahead, _LONGEST_MATCH)
        return (self._hits[length] + _PRIOR_WEIGHT * _PRIORS[length]) / (
            self._tries[length] + _PRIOR_WEIGHT
        )

    def guess(self, count: int) -> list[int]:
        # A match that reaches the end is a loop, which goes round again.
        return (self._tokens[self._source : self._source + count] * count)[:count]

    def _search(self) -> None:
        """Finds the latest of the longest matches. `_source` is the position after it."""
        text, self._length, self._source = self._text, 0, len(self._text) - 1
        while (
            self._length < _LONGEST_MATCH
            and (start := text.rfind(text[-self._length - 1 :], 0, self._source)) >= 0
        ):
            self._length += 1
            self._source = start + self._length


def _letter(token: int) -> str:
    return chr(token % sys.maxunicode)
