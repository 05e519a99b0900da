"""Follows block tables from step to step, so that a copy of them needs only what changed.

A table is the same list object for as long as it is used, and it only grows. So its identity and
its length tell all that happened to it, and the cost does not depend on how long it is.
"""

from collections.abc import Sequence
from itertools import compress
from operator import ne
from typing import NamedTuple


class Growth(NamedTuple):
    """The entries that a table has gained. A table that is new has `start` 0."""

    number: int
    start: int
    entries: Sequence[int]


class TableChanges(NamedTuple):
    """A copy first drops the tables that are gone, since a new table may take such a number."""

    numbers: list[int]
    """The number of each table that was shown. Do not change this list."""
    gone: list[int]
    grown: list[Growth]


class TableTracker:
    """Numbers the tables that it is shown, from 0 up. A table that is not shown again is gone."""

    def __init__(self) -> None:
        # Holding the tables keeps Python from giving their ids to other objects.
        self._tables: Sequence[Sequence[int]] = ()
        self._ids: list[int] = []
        self._numbers: list[int] = []
        self._lengths: list[int] = []
        self._free_numbers: list[int] = []

    def update(self, tables: Sequence[Sequence[int]]) -> TableChanges:
        """Tells what changed since the last call. `tables` is kept, so do not reuse it."""
        ids = list(map(id, tables))
        gone = [] if ids == self._ids else self._follow(ids)
        lengths = list(map(len, tables))
        # A table that is shown twice is reported once.
        grown = {}
        for index in compress(range(len(tables)), map(ne, lengths, self._lengths)):
            number = self._numbers[index]
            start = max(0, self._lengths[index])
            grown[number] = Growth(number, start, tables[index][start:])
        self._tables = tables
        self._lengths = lengths
        return TableChanges(self._numbers, gone, list(grown.values()))

    def _follow(self, ids: list[int]) -> list[int]:
        """Puts the numbers and lengths in the order of `ids`. Returns the numbers that are gone."""
        numbers = dict(zip(self._ids, self._numbers, strict=True))
        lengths = dict(zip(self._ids, self._lengths, strict=True))
        shown = dict.fromkeys(ids)
        gone = [numbers.pop(each) for each in numbers.keys() - shown.keys()]
        self._free_numbers += gone
        if len(shown) > len(numbers):
            for each in shown:
                if each not in numbers:
                    numbers[each] = self._free_numbers.pop() if self._free_numbers else len(numbers)
                    lengths[each] = -1  # Even an empty table is then reported as new.
        self._ids = ids
        self._numbers = list(map(numbers.__getitem__, ids))
        self._lengths = list(map(lengths.__getitem__, ids))
        return gone
