"""Turns a pattern into a finite automaton, and an automaton back into a pattern.

A look-ahead does not survive the round trip, which is the purpose: llguidance has none.
"""

import itertools
from collections import defaultdict
from typing import NamedTuple

from deployments.model.output.grammar.checker import GrammarError
from deployments.model.output.rewriting.regex_syntax import (
    ANY_CHARACTER,
    LAST_CODE_POINT,
    SURROGATES,
    Anchor,
    Characters,
    Either,
    LookAhead,
    Node,
    Ranges,
    Repeat,
    Sequence,
    complement,
    merged,
    write,
)

_MAX_STEPS = 300_000
_MAX_STATES = 600
_MAX_PATTERN_CHARACTERS = 100_000
_TOO_COMPLEX = "a pattern that looks ahead, or that is negated or combined, is too complex"

_MATCHED = 0
"""The place after the end of a pattern, where any text may follow."""


class _Place(NamedTuple):
    """A place in a pattern: what must hold here, if anything, and the places that come next."""

    test: Characters | Anchor | None
    following: list[int]
    look_ahead: tuple[int, bool] | None = None
    """Where a look-ahead's own pattern starts, and whether that has to match."""


class _Thread(NamedTuple):
    """One way to match the text so far, with the look-aheads that are still undecided."""

    place: int
    pending: frozenset[tuple["_Threads", bool]]


_Threads = frozenset[_Thread]
_CERTAIN = _Thread(_MATCHED, frozenset())


class _Search:
    """Looks for a pattern anywhere in a text, by following all the ways to match at once."""

    def __init__(self, pattern: Node) -> None:
        self._steps = 0
        self._places = [_Place(ANY_CHARACTER, [_MATCHED])]
        anywhere = Sequence((Repeat(ANY_CHARACTER, 0, None), pattern))
        self.start = self._spread(self._add(anywhere, _MATCHED), frozenset(), at_start=True)

    def alphabet(self) -> list[Ranges]:
        """Divides all characters into groups that the pattern does not tell apart."""
        sets = {place.test for place in self._places if isinstance(place.test, Characters)}
        edges = {0, SURROGATES[0], SURROGATES[1] + 1, LAST_CODE_POINT + 1}
        for characters in sets:
            for first, last in characters.ranges:
                edges |= {first, last + 1}
        groups = defaultdict(list)
        for first, end in itertools.pairwise(sorted(edges)):
            if not SURROGATES[0] <= first <= SURROGATES[1]:
                groups[tuple(self._has(each, first) for each in sets)].append((first, end - 1))
        return [merged(group) for group in groups.values()]

    def after(self, threads: _Threads, code: int) -> _Threads:
        """The threads that are left after one more character."""
        moved: set[_Thread] = set()
        for thread in threads:
            test, (following,), _ = self._places[thread.place]
            assert isinstance(test, Characters)
            if self._has(test, code):
                pending = [(self.after(each, code), wanted) for each, wanted in thread.pending]
                undecided = _undecided(pending)
                if undecided is not None:
                    moved |= self._spread(following, undecided, at_start=False)
        return frozenset([_CERTAIN] if _CERTAIN in moved else moved)

    def matches(self, threads: _Threads) -> bool:
        """Whether the pattern matches, if the text ends here."""
        return any(
            thread.place == _MATCHED
            and all(self.matches(each) == wanted for each, wanted in thread.pending)
            for thread in threads
        )

    def _add(self, node: Node, following: int) -> int:
        """Adds the places of a node, and returns the first."""
        self._spend(1)
        if isinstance(node, Sequence):
            for part in reversed(node.parts):
                following = self._add(part, following)
            return following
        if isinstance(node, Repeat):
            return self._add_repeat(node, following)
        if isinstance(node, Either):
            return self._new(_Place(None, [self._add(each, following) for each in node.options]))
        if isinstance(node, LookAhead):
            look_ahead = (self._add(node.body, _MATCHED), node.positive)
            return self._new(_Place(None, [following], look_ahead))
        if isinstance(node, Anchor) and node.sign == "$":
            return self._add(LookAhead(ANY_CHARACTER, positive=False), following)
        if isinstance(node, Characters) and node.properties:
            raise GrammarError(f"{node.properties} cannot be negated or combined in a pattern")
        return self._new(_Place(node, [following]))

    def _add_repeat(self, repeat: Repeat, following: int) -> int:
        first = following
        if repeat.most is None:
            first = self._new(_Place(None, [following]))
            self._places[first].following.append(self._add(repeat.body, first))
        else:
            for _ in range(repeat.most - repeat.least):
                first = self._new(_Place(None, [following, self._add(repeat.body, first)]))
        for _ in range(repeat.least):
            first = self._add(repeat.body, first)
        return first

    def _new(self, place: _Place) -> int:
        self._places.append(place)
        return len(self._places) - 1

    def _spread(
        self, start: int, pending: frozenset[tuple[_Threads, bool]], at_start: bool
    ) -> _Threads:
        """Goes on from a place to all those that wait for a character."""
        waiting = set()
        seen = set()
        unvisited = [_Thread(start, pending)]
        while unvisited:
            self._spend(1)
            thread = unvisited.pop()
            if thread in seen:
                continue
            seen.add(thread)
            test, following, look_ahead = self._places[thread.place]
            if isinstance(test, Characters):
                waiting.add(thread)
                continue
            conditions = list(thread.pending)
            if look_ahead:
                place, wanted = look_ahead
                conditions.append((self._spread(place, frozenset(), at_start), wanted))
            undecided = _undecided(conditions)
            if undecided is not None and (test is None or at_start):
                unvisited += [_Thread(place, undecided) for place in following]
        return frozenset(waiting)

    def _has(self, characters: Characters, code: int) -> bool:
        self._spend(1 + len(characters.ranges) // 8)
        return any(first <= code <= last for first, last in characters.ranges) != characters.negated

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _MAX_STEPS:
            raise GrammarError(_TOO_COMPLEX)


def _undecided(
    look_aheads: list[tuple[_Threads, bool]],
) -> frozenset[tuple[_Threads, bool]] | None:
    """The look-aheads that later text will decide, or None if one has failed."""
    undecided = set()
    for threads, wanted in look_aheads:
        if threads and _CERTAIN not in threads:
            undecided.add((threads, wanted))
        elif bool(threads) != wanted:
            return None
    return frozenset(undecided)


class Automaton:
    """The smallest deterministic automaton for the texts in which a pattern is found."""

    def __init__(self, pattern: Node) -> None:
        search = _Search(pattern)
        alphabet = search.alphabet()
        states = [search.start]
        numbers = {search.start: 0}
        table = []
        for threads in states:
            targets = [search.after(threads, group[0][0]) for group in alphabet]
            for target in targets:
                if numbers.setdefault(target, len(states)) == len(states):
                    states.append(target)
            if len(states) > _MAX_STATES:
                raise GrammarError(_TOO_COMPLEX)
            table.append([numbers[target] for target in targets])

        is_final = [search.matches(threads) for threads in states]
        same_as = _equivalent_states(table, is_final)
        self._final = {same_as[state] for state in range(len(states)) if is_final[state]}
        rows = {state: [same_as[target] for target in table[state]] for state in set(same_as)}
        # Of the states from which no text matches, only one is left, and it leads to itself.
        dead = {state for state, row in rows.items() if set(row) == {state}} - self._final
        self._moves: dict[int, dict[int, Ranges]] = {state: {} for state in sorted(rows)}
        for state, moves in self._moves.items():
            for group, number in zip(alphabet, rows[state], strict=True):
                if number not in dead:
                    moves[number] = merged(moves.get(number, ()) + group)

    def words(self, limit: int) -> list[str] | None:
        """All the texts that match, or None if they are more than `limit`."""
        words = []
        begun = [("", 0)]
        while begun:
            text, state = begun.pop()
            if state in self._final:
                words.append(text)
            for target, ranges in self._moves[state].items():
                for first, last in ranges:
                    # Every text that is begun leads to a word, and a long one has met a loop.
                    too_many = len(words) + len(begun) + last - first >= limit
                    if too_many or len(text) > len(self._moves):
                        return None
                    begun += [(text + chr(code), target) for code in range(first, last + 1)]
        return sorted(words) if len(words) <= limit else None

    def pattern(self) -> str:
        """Removes one state after another, and writes the ways through it on the moves left."""
        entrance, exit_ = -1, -2
        moves = {entrance: {0: ""}}
        for state, targets in self._moves.items():
            moves[state] = {target: _one_of(ranges) for target, ranges in targets.items()}
            if state in self._final:
                moves[state][exit_] = ""

        while len(moves) > 1:
            sources = defaultdict(list)
            for source, labels in moves.items():
                for target in labels.keys() - {source}:
                    sources[target].append(source)
            # The state with the fewest ways through it adds the least text.
            costs = [(len(sources[each]) * len(moves[each]), -each) for each in moves if each >= 0]
            state = -min(costs)[1]
            onward = moves.pop(state)
            loop = f"(?:{onward.pop(state)})*" if state in onward else ""
            for source in sources[state]:
                inward = moves[source].pop(state)
                for target, outward in onward.items():
                    way = inward + loop + outward
                    if target in moves[source]:
                        way = f"(?:{moves[source][target]}|{way})"
                    if len(way) > _MAX_PATTERN_CHARACTERS:
                        raise GrammarError(_TOO_COMPLEX)
                    moves[source][target] = way
        return "^" + moves[entrance].get(exit_, _one_of(())) + "$"


def _one_of(ranges: Ranges) -> str:
    others = complement(ranges)
    if len(others) < len(ranges):
        return write(Characters(others, negated=True))
    return write(Characters(ranges))


def _equivalent_states(table: list[list[int]], is_final: list[bool]) -> list[int]:
    """For each state, the first state that accepts the same texts. This is Moore's algorithm."""
    same_as = [is_final.index(final) for final in is_final]
    while True:
        first_with: dict[tuple[int, ...], int] = {}
        refined = []
        for state, row in enumerate(table):
            behaviour = (same_as[state], *map(same_as.__getitem__, row))
            refined.append(first_with.setdefault(behaviour, state))
        if refined == same_as:
            return same_as
        same_as = refined
