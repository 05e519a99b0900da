"""Prompt lookup: guesses that a sequence continues as it did after the same tokens earlier on."""

import sys

_LONGEST_MATCH = 8
# Entry n is the assumed chance that a match of n tokens predicts the next token. Each sequence's
# own record of hits and misses soon outweighs these priors.
_PRIORS = (0.0, 0.15, 0.3, 0.45, 0.55, 0.65, 0.7, 0.75, 0.85)
# A prior counts as much as this many observed guesses.
_PRIOR_WEIGHT = 2
# Each new observation multiplies the older ones by this factor, so recent tokens count most.
_DECAY = 0.97


class Lookup:
    """Finds the longest earlier match of one sequence's last tokens.

    Every guess that could have been made is checked against the token that followed. The chance
    of a right guess is therefore known without spending any of the model's time on wrong ones.
    """

    def __init__(self, tokens: list[int]) -> None:
        """`tokens` is the sequence's own list. Call `catch_up` after that list has grown."""
        self._tokens = tokens
        # The tokens are mirrored in a string, one character each, because str.rfind is fast.
        self._text = "".join(map(_as_character, tokens))
        self._hits = [0.0] * len(_PRIORS)
        self._tries = [0.0] * len(_PRIORS)
        self._match_length = 0
        self._match_end = 0
        """The position just after the match, which holds the token to guess next."""
        self._search()

    @property
    def missed_tokens(self) -> int:
        """How many tokens `catch_up` would read."""
        return len(self._tokens) - len(self._text)

    def catch_up(self) -> None:
        """Reads the new tokens, noting for each one whether the match predicted it."""
        for token in self._tokens[len(self._text) :]:
            self._text += _as_character(token)
            length = self._match_length
            hit = length > 0 and self._tokens[self._match_end] == token
            self._hits[length] = self._hits[length] * _DECAY + int(hit)
            self._tries[length] = self._tries[length] * _DECAY + 1
            if hit and length + 1 >= _LONGEST_MATCH:
                # The match has grown to the longest length sought, so no search could beat it.
                self._match_end += 1
                self._match_length = _LONGEST_MATCH
            else:
                self._search()

    def chance(self, ahead: int) -> float:
        """The chance that a guess is right, given `ahead` right guesses before it."""
        if not self._match_length:
            return 0
        length = min(self._match_length + ahead, _LONGEST_MATCH)
        hits = self._hits[length] + _PRIOR_WEIGHT * _PRIORS[length]
        tries = self._tries[length] + _PRIOR_WEIGHT
        return hits / tries

    def guess(self, count: int) -> list[int]:
        """The `count` tokens that followed the match."""
        continuation = self._tokens[self._match_end : self._match_end + count]
        # A continuation that runs into the end of the sequence is a loop, so it is repeated.
        repeated = continuation * count
        return repeated[:count]

    def _search(self) -> None:
        """Finds the latest of the longest earlier matches of the sequence's last tokens."""
        self._match_length = 0
        self._match_end = len(self._text) - 1
        for length in range(1, _LONGEST_MATCH + 1):
            start = self._text.rfind(self._text[-length:], 0, self._match_end)
            if start < 0:
                return
            self._match_length = length
            self._match_end = start + length


def _as_character(token: int) -> str:
    return chr(token % sys.maxunicode)
