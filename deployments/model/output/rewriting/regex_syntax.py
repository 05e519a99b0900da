"""Reads a JSON schema's `pattern`, which is in JavaScript's syntax, and writes it in Rust's."""

import re
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from deployments.model.output.grammar.checker import GrammarError

Ranges = tuple[tuple[int, int], ...]
"""Sorted runs of code points, each with its first and its last."""

LAST_CODE_POINT = 0x10FFFF
SURROGATES = (0xD800, 0xDFFF)


class Characters(NamedTuple):
    """One character of a set."""

    ranges: Ranges
    negated: bool = False
    properties: str = ""
    r"""Unicode properties that are in the set too, as written: `\p{L}\p{N}`."""


class Sequence(NamedTuple):
    parts: tuple["Node", ...]


class Either(NamedTuple):
    options: tuple["Node", ...]


class Repeat(NamedTuple):
    body: "Node"
    least: int
    most: int | None


class LookAhead(NamedTuple):
    body: "Node"
    positive: bool


class Anchor(NamedTuple):
    sign: str


Node: TypeAlias = Characters | Sequence | Either | Repeat | LookAhead | Anchor


def merged(ranges: Iterable[tuple[int, int]]) -> Ranges:
    runs: list[tuple[int, int]] = []
    for first, last in sorted(ranges):
        if runs and first <= runs[-1][1] + 1:
            runs[-1] = (runs[-1][0], max(last, runs[-1][1]))
        else:
            runs.append((first, last))
    return tuple(runs)


def complement(ranges: Ranges) -> Ranges:
    """All other characters. A surrogate is not a character, and is in no complement."""
    gaps = []
    start = 0
    for first, last in merged([*ranges, SURROGATES]):
        if start < first:
            gaps.append((start, first - 1))
        start = last + 1
    if start <= LAST_CODE_POINT:
        gaps.append((start, LAST_CODE_POINT))
    return tuple(gaps)


def _ranges(*runs: str) -> Ranges:
    return merged((ord(run[0]), ord(run[-1])) for run in runs)


ANY_CHARACTER = Characters((), negated=True)
_DOT = Characters(_ranges("\n", "\r", "\u2028\u2029"), negated=True)
_CLASSES = {
    "d": _ranges("09"),
    "w": _ranges("09", "AZ", "_", "az"),
    "s": _ranges("\t\r", "\u2000\u200a", *" \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff"),
}
_CONTROLS = {"t": "\t", "n": "\n", "v": "\v", "f": "\f", "r": "\r", "0": "\0"}
_SHORT_REPEATS = {"*": (0, None), "+": (1, None), "?": (0, 1)}


def parse(pattern: str) -> Node:
    """Raises GrammarError for what it does not know, such as flags or a back-reference."""
    return _Parser(pattern).whole()


def write(node: Node) -> str:
    """The text of a pattern that does not look ahead."""
    if isinstance(node, Characters):
        return _write_characters(node)
    if isinstance(node, Sequence):
        return "".join(map(write, node.parts))
    if isinstance(node, Either):
        return "(?:" + "|".join(map(write, node.options)) + ")"
    if isinstance(node, Repeat):
        most = "" if node.most is None else node.most
        return f"(?:{write(node.body)}){{{node.least},{most}}}"
    assert isinstance(node, Anchor)
    return node.sign


def looks_ahead(node: Node) -> bool:
    if isinstance(node, Sequence):
        return any(map(looks_ahead, node.parts))
    if isinstance(node, Either):
        return any(map(looks_ahead, node.options))
    if isinstance(node, Repeat):
        return looks_ahead(node.body)
    return isinstance(node, LookAhead)


def literal_pattern(text: str) -> str:
    """Matches the text, in the syntax of both JavaScript and Rust."""
    return "".join(_write_code_point(ord(character)) for character in text)


def _write_characters(node: Characters) -> str:
    ranges = complement(complement(node.ranges))
    if not ranges and not node.properties:
        return r"[\s\S]" if node.negated else r"[^\s\S]"
    runs = ""
    for first, last in ranges:
        runs += _write_code_point(first)
        if last > first:
            runs += "-" + _write_code_point(last)
    return f"[{'^' if node.negated else ''}{runs}{node.properties}]"


def _write_code_point(code: int) -> str:
    is_letter_or_digit = code < 128 and chr(code).isalnum()
    return chr(code) if is_letter_or_digit else f"\\u{{{code:x}}}"


class _Parser:
    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._position = 0

    def whole(self) -> Node:
        node = self._options()
        if self._position < len(self._pattern):
            raise self._unreadable()
        return node

    def _take(self, syntax: str) -> re.Match[str] | None:
        match = re.compile(syntax, re.DOTALL).match(self._pattern, self._position)
        if match:
            self._position = match.end()
        return match

    def _unreadable(self) -> GrammarError:
        rest = self._pattern[self._position :][:20]
        return GrammarError(f"the pattern {self._pattern[:100]!r} is not understood at {rest!r}")

    def _options(self) -> Node:
        options = [self._sequence()]
        while self._take(r"\|"):
            options.append(self._sequence())
        return options[0] if len(options) == 1 else Either(tuple(options))

    def _sequence(self) -> Node:
        parts = []
        while not self._take(r"(?=[|)])|\Z"):
            parts.append(self._repeated(self._atom()))
        return Sequence(tuple(parts))

    def _repeated(self, atom: Node) -> Node:
        """A lazy repeat, which ends in `?`, matches the same texts as a greedy one."""
        if sign := self._take(r"([*+?])\??"):
            return Repeat(atom, *_SHORT_REPEATS[sign[1]])
        if counts := self._take(r"\{([0-9]{1,9})(,?)([0-9]{0,9})\}\??"):
            least, comma, most = counts.groups()
            if not comma:
                most = least
            return Repeat(atom, int(least), int(most) if most else None)
        return atom

    def _atom(self) -> Node:
        if opening := self._take(r"\((?:\?([=!])|\?:|\?P?<\w+>|(?!\?))"):
            body = self._options()
            if not self._take(r"\)"):
                raise self._unreadable()
            return LookAhead(body, opening[1] == "=") if opening[1] else body
        if anchor := self._take(r"[$^]"):
            return Anchor(anchor[0])
        if opening := self._take(r"\[(\^?)"):
            return self._class(negated=bool(opening[1]))
        if self._take(r"\."):
            return _DOT
        if self._take(r"(?=[(*+?])"):
            raise self._unreadable()
        return self._member()

    def _class(self, negated: bool) -> Characters:
        ranges: list[tuple[int, int]] = []
        properties = ""
        while not self._take(r"\]"):
            members = [self._member()]
            if self._take(r"-(?!\])"):
                members += [Characters(_ranges("-")), self._member()]
            first, last = _only_code_point(members[0]), _only_code_point(members[-1])
            if first is not None and last is not None:
                if first > last:
                    raise self._unreadable()
                ranges.append((first, last))
                continue
            # In `[\w-.]`, the hyphen stands for itself.
            for member in members:
                ranges += member.ranges
                properties += member.properties
        return Characters(merged(ranges), negated, properties)

    def _member(self) -> Characters:
        if name := self._take(r"\\([dwsDWS])"):
            ranges = _CLASSES[name[1].lower()]
            return Characters(complement(ranges) if name[1].isupper() else ranges)
        if name := self._take(r"\\[pP]\{[^}]*\}"):
            return Characters((), properties=name[0])
        code = self._code_point()
        return Characters(((code, code),))

    def _code_point(self) -> int:
        if pair := self._take(r"\\u(?i:(d[89ab][0-9a-f]{2}))\\u(?i:(d[c-f][0-9a-f]{2}))"):
            return ord(bytes.fromhex(pair[1] + pair[2]).decode("utf-16-be"))
        if number := self._take(r"\\(?:x|u)\{((?:10|0)?[0-9a-fA-F]{1,4}|[0-9a-fA-F]{5})\}"):
            return int(number[1], 16)
        if number := self._take(r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4})"):
            return int(number[1][1:], 16)
        if control := self._take(r"\\([tnvfr]|0(?![0-9]))"):
            return ord(_CONTROLS[control[1]])
        # `[:alpha:]` is Rust's syntax, and an escaped letter or digit has a meaning of its own.
        if character := self._take(r"(?!\[:\^?[a-z]+:\])[^\\]|\\[^0-9A-Za-z]"):
            return ord(character[0][-1])
        raise self._unreadable()


def _only_code_point(member: Characters) -> int | None:
    if len(member.ranges) != 1:
        return None
    first, last = member.ranges[0]
    return first if first == last else None
