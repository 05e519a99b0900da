"""Reads what a schema asks of a string, for formats that write strings without JSON's quotes.

llguidance enforces `pattern` and `format` only in JSON. Elsewhere they must be regexes of our own.
"""

import functools
from collections.abc import Collection
from typing import Any, NamedTuple

from deployments.model.output.grammar.checker import GrammarError
from deployments.model.output.rewriting.formats import FORMAT_PATTERNS
from deployments.model.output.rewriting.regex_syntax import (
    ANY_CHARACTER,
    Anchor,
    Characters,
    Either,
    LookAhead,
    Node,
    Repeat,
    Sequence,
    parse,
)
from deployments.model.output.schemas import Schema, enum_values, keywords_of

_TEXT_KEYWORDS = {"pattern", "format", "minLength", "maxLength", "allOf"}
_ANY_TEXT = Repeat(ANY_CHARACTER, 0, None)
# The parser of a call reads patterns too, on the engine's thread.
_LONGEST_PATTERN = 5000
_CACHED_PATTERNS = 1024


class StringRules(NamedTuple):
    """A string has to meet all of these."""

    listed: list[str] | None = None
    """The only texts that are allowed, if the schema lists any."""
    shortest: int = 0
    longest: int | None = None
    patterns: tuple[Node, ...] = ()
    """Each has to match the whole text."""

    @property
    def allow_any_text(self) -> bool:
        return self == StringRules()


def string_rules(schema: Schema) -> StringRules | None:
    """Returns None if the schema is not a string's, or if only JSON's grammar can enforce it."""
    is_plain = restricts_only_text(schema, beside={"type", "enum", "const", "nullable"})
    if schema.get("type") != "string" or not is_plain:
        return None
    parts = _with_members(schema)
    sources = [part["pattern"] for part in parts if "pattern" in part]
    formats = [str(part.get("format")) for part in parts]
    sources += [FORMAT_PATTERNS[name] for name in formats if name in FORMAT_PATTERNS]
    patterns = tuple(filter(None, map(_for_whole_text, map(str, sources))))
    shortest = [part["minLength"] for part in parts if "minLength" in part]
    longest = [part["maxLength"] for part in parts if "maxLength" in part]
    lengths_are_counts = all(type(each) is int and each >= 0 for each in shortest + longest)
    if len(patterns) < len(sources) or not lengths_are_counts:
        return None
    rules = StringRules(None, max(shortest, default=0), min(longest, default=None), patterns)
    if rules.longest is not None and rules.longest < rules.shortest:
        return None
    values = enum_values(schema)
    if values is None:
        return rules
    listed = [each for each in values if isinstance(each, str) and _has_length(each, rules)]
    return StringRules(listed) if listed and not patterns else None


def may_hold(pattern: Node, character: str) -> bool:
    """Whether a text that the pattern matches might have this character."""
    if isinstance(pattern, Characters):
        is_in_ranges = any(first <= ord(character) <= last for first, last in pattern.ranges)
        return bool(pattern.properties) or is_in_ranges != pattern.negated
    return any(may_hold(part, character) for part in _children(pattern))


def restricts_only_text(schema: Any, beside: Collection[str] = ()) -> bool:
    """Whether all keywords, but those `beside`, are lengths, patterns and formats of strings."""
    if not isinstance(schema, dict):
        return False
    members = schema.get("allOf", [])
    if keywords_of(schema).difference(_TEXT_KEYWORDS, beside) or not isinstance(members, list):
        return False
    return all(_narrows_text(member, schema.get("type")) for member in members)


def _narrows_text(member: Any, outer_type: Any) -> bool:
    """A member of an `allOf` may repeat the type of the schema around it."""
    repeats_type = isinstance(member, dict) and member.get("type") == outer_type
    return restricts_only_text(member, beside={"type"} if repeats_type else ())


def _with_members(schema: Schema) -> list[Schema]:
    """The schema and all that its `allOf` holds, at any depth."""
    return [schema, *(part for member in schema.get("allOf", ()) for part in _with_members(member))]


def _has_length(text: str, rules: StringRules) -> bool:
    return rules.shortest <= len(text) and (rules.longest is None or len(text) <= rules.longest)


@functools.lru_cache(_CACHED_PATTERNS)
def _for_whole_text(pattern: str) -> Node | None:
    """A schema's pattern may match anywhere, so `^a` becomes `a.*`. None if that cannot be done."""
    if len(pattern) > _LONGEST_PATTERN:
        return None
    try:
        whole = _reaching_end(_reaching_start(parse(pattern)))
        return whole if _only_consumes(whole) else None
    except (GrammarError, RecursionError):
        return None


def _reaching_start(node: Node) -> Node:
    if isinstance(node, Anchor) and node.sign == "^":
        return Sequence(())
    if isinstance(node, Either):
        return Either(tuple(map(_reaching_start, node.options)))
    if isinstance(node, Sequence) and node.parts:
        return Sequence((_reaching_start(node.parts[0]), *node.parts[1:]))
    return Sequence((_ANY_TEXT, node))


def _reaching_end(node: Node) -> Node:
    if isinstance(node, Anchor) and node.sign == "$":
        return Sequence(())
    if isinstance(node, Either):
        return Either(tuple(map(_reaching_end, node.options)))
    if isinstance(node, Sequence) and node.parts:
        return Sequence((*node.parts[:-1], _reaching_end(node.parts[-1])))
    return Sequence((node, _ANY_TEXT))


def _only_consumes(node: Node) -> bool:
    """False if an anchor or a look-ahead is left, which a grammar's regex cannot have."""
    return not isinstance(node, Anchor | LookAhead) and all(map(_only_consumes, _children(node)))


def _children(node: Node) -> tuple[Node, ...]:
    if isinstance(node, Sequence):
        return node.parts
    if isinstance(node, Either):
        return node.options
    return (node.body,) if isinstance(node, Repeat) else ()
