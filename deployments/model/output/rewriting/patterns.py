"""Rewrites, combines and negates the patterns of a schema."""

import functools
import re
from collections.abc import Iterable

from deployments.model.output.grammar.checker import GrammarError
from deployments.model.output.rewriting.automata import Automaton
from deployments.model.output.rewriting.regex_syntax import (
    Anchor,
    LookAhead,
    Node,
    Sequence,
    literal_pattern,
    looks_ahead,
    parse,
    write,
)

_CACHED_PATTERNS = 256
_MAX_READ_CHARACTERS = 20_000
# What JavaScript may mean otherwise than Rust does. A false alarm only costs a little time.
_NOT_RUST = re.compile(
    r"\(\?[=!]"  # A look-ahead.
    r"|\[\^?\]|\[[^\]\[]*\[|&&|~~|--"  # Rust has nested classes, and no empty one.
    r"|\\[<>0]|\\u[dD][89a-fA-F]"
    r"|(?<![pPux\\])\{(?![0-9]+(,[0-9]*)?\})"  # A brace that stands for itself.
)


def plain_patterns(pattern: str) -> tuple[str, ...]:
    """Patterns for llguidance, which all match a text just if this pattern does."""
    if len(pattern) > _MAX_READ_CHARACTERS or not _NOT_RUST.search(pattern):
        return (pattern,)
    return _respelled(pattern)


def one_plain_pattern(patterns: list[str]) -> str:
    """One pattern for llguidance, which matches a text just if all of these do."""
    if len(patterns) == 1 and len(plain := plain_patterns(patterns[0])) == 1:
        return plain[0]
    return _through_automaton("^" + "".join(rf"(?=[\s\S]*(?:{each}))" for each in patterns))


def opposite(pattern: str) -> str:
    return rf"^(?![\s\S]*(?:{pattern}))"


def exactly(texts: Iterable[str]) -> str:
    options = [literal_pattern(text) for text in texts]
    return "^(?:" + "|".join(options) + ")$" if options else r"[^\s\S]"


def words_of(pattern: str, limit: int) -> list[str] | None:
    """All the texts that a pattern matches. None if they are over `limit`, or hard to tell."""
    if "$" not in pattern:
        return None
    automaton = _automaton_if_simple(pattern)
    return automaton.words(limit) if automaton else None


@functools.lru_cache(_CACHED_PATTERNS)
def _respelled(pattern: str) -> tuple[str, ...]:
    try:
        node = parse(pattern)
    except GrammarError:
        # It may be in Rust's own syntax. If not, llguidance will say what is wrong.
        return (pattern,)
    return tuple(
        Automaton(part).pattern() if looks_ahead(part) else write(part) for part in _split(node)
    )


def _split(node: Node) -> list[Node]:
    """Splits `^(?=a)(?!b)c` into `^a`, `^(?!b)` and `^c`, whose automata are far smaller."""
    if not isinstance(node, Sequence) or not node.parts:
        return [node]
    start, *rest = node.parts
    if not isinstance(start, Anchor) or start.sign != "^":
        return [node]
    parts: list[Node] = []
    while rest and isinstance(look_ahead := rest[0], LookAhead):
        parts.append(Sequence((start, look_ahead.body if look_ahead.positive else look_ahead)))
        del rest[0]
    if rest or not parts:
        parts.append(Sequence((start, *rest)))
    return parts


@functools.lru_cache(_CACHED_PATTERNS)
def _through_automaton(pattern: str) -> str:
    return _automaton(pattern).pattern()


@functools.lru_cache(_CACHED_PATTERNS)
def _automaton_if_simple(pattern: str) -> Automaton | None:
    try:
        return _automaton(pattern)
    except GrammarError:
        return None


def _automaton(pattern: str) -> Automaton:
    if len(pattern) > _MAX_READ_CHARACTERS:
        raise GrammarError("a pattern is too long to be combined with another keyword")
    return Automaton(parse(pattern))
