"""Follows block tables from step to step, so that a copy of them needs only what changed.

A table is the same list object for as long as it is used, and it only grows. So its identity and
its length tell all that happened to it, and the cost does not depend on how long it is.
"""

from collections.abc import Sequence
from itertools import compress, filterfalse
from operator import is_, ne
from typing import NamedTuple

_NEW = -1
"""No table has this length, so even an empty one is reported once."""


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
        self._numbers: list[int] = []
        """The number of each of `_tables`."""
        self._lengths: list[int] = []
        """The length that has been reported for each of `_tables`."""
        self._numbers_by_id: dict[int, int] = {}
        self._lengths_by_number: list[int] = []
        self._free_numbers: list[int] = []

    def update(self, tables: Sequence[Sequence[int]]) -> TableChanges:
        """Tells what changed since the last call. `tables` is kept, so do not reuse it."""
        are_same = len(tables) == len(self._tables) and all(map(is_, tables, self._tables))
        gone = [] if are_same else self._follow(tables)
        lengths = list(map(len, tables))
        grown = []
        for index in compress(range(len(tables)), map(ne, lengths, self._lengths)):
            number = self._numbers[index]
            start = self._lengths_by_number[number]
            if start != lengths[index]:  # A table that is shown twice is reported once.
                self._lengths_by_number[number] = lengths[index]
                start = 0 if start == _NEW else start
                grown.append(Growth(number, start, tables[index][start:]))
        self._tables = tables
        self._lengths = lengths
        return TableChanges(self._numbers, gone, grown)

    def _follow(self, tables: Sequence[Sequence[int]]) -> list[int]:
        """Puts the numbers and lengths in the order of `tables`. Returns the numbers that left."""
        ids = list(map(id, tables))
        by_id = self._numbers_by_id
        gone = [by_id.pop(each) for each in set(by_id).difference(ids)]
        self._free_numbers += gone
        for each in filterfalse(by_id.__contains__, ids):
            if not self._free_numbers:
                self._free_numbers.append(len(self._lengths_by_number))
                self._lengths_by_number.append(_NEW)
            by_id[each] = self._free_numbers.pop()
            self._lengths_by_number[by_id[each]] = _NEW
        self._numbers = [by_id[each] for each in ids]
        self._lengths = [self._lengths_by_number[number] for number in self._numbers]
        return gone
