"""Rewrites the keywords of strings and numbers."""

import math
from typing import Any

from deployments.model.output.grammar.checker import GrammarError
from deployments.model.output.rewriting.document import Document, also
from deployments.model.output.rewriting.patterns import plain_patterns
from deployments.model.output.schemas import Schema, enum_values, without

LLGUIDANCE_FORMATS = {
    *("date-time", "date", "time", "duration"),
    *("email", "hostname", "ipv4", "ipv6", "uri", "uuid"),
}

# pydantic's names for the versions of a UUID.
_VERSIONED_UUIDS = {f"uuid{version}": f"^.{{14}}{version}.{{4}}[89abAB]" for version in range(1, 9)}

_YEAR = r"(?:[1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])"
_DAY = (
    r"(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])"
    r"|(?:0[13-9]|1[0-2])-(?:29|30)"
    r"|(?:0[13578]|1[02])-31)"
)
_FOURTH = "(?:0[48]|[2468][048]|[13579][26])"
DATE = rf"(?:{_YEAR}-{_DAY}|(?:\d\d{_FOURTH}|{_FOURTH}00)-02-29)"
_TIME = r"\d\d:\d\d:[0-5]"
# llguidance allows the year 0, and leap days and leap seconds at any time. Parsers refuse those.
_REAL_MOMENTS = {"date": f"^{DATE}", "time": f"^{_TIME}", "date-time": f"^{DATE}.{_TIME}"}

_MARGIN_DIGITS = 8
_LARGEST_BOUND = 2**63 - 1024
"""The largest float below 2**63. llguidance reads a bound as a float, and then as 64 bits."""


def rewrite_format(schema: Schema, document: Document) -> Schema:
    name = schema.get("format")
    if name in _VERSIONED_UUIDS:
        return _with_patterns(schema | {"format": "uuid"}, _VERSIONED_UUIDS[name])
    if name not in LLGUIDANCE_FORMATS:
        return without(schema, "format")
    if name in _REAL_MOMENTS:
        return _with_patterns(schema, _REAL_MOMENTS[name])
    return schema


def rewrite_pattern(schema: Schema, document: Document) -> Schema:
    first, *others = plain_patterns(schema["pattern"])
    return _with_patterns(schema | {"pattern": first}, *others)


def rewrite_bounds(schema: Schema, document: Document) -> Schema:
    """Moves each bound inwards, to the nearest one that llguidance holds exactly."""
    schema = dict(schema)
    for keyword in schema.keys() & {"minimum", "exclusiveMinimum"}:
        schema[keyword] = -_upper_bound(-schema[keyword])
    for keyword in schema.keys() & {"maximum", "exclusiveMaximum"}:
        schema[keyword] = _upper_bound(schema[keyword])
    return _without_whole_exclusive_bounds(schema)


def require_exact_values(schema: Schema, document: Document) -> Schema:
    for value in enum_values(schema) or ():
        if isinstance(value, int) and (abs(value) > _LARGEST_BOUND or float(value) != value):
            raise GrammarError("an integer in enum or const is too large to be written exactly")
    return schema


def _upper_bound(bound: float) -> float:
    if bound < -_LARGEST_BOUND:
        raise GrammarError("minimum or maximum allows only numbers that need over 63 bits")
    bound = min(bound, _LARGEST_BOUND)
    if float(bound) == bound:
        return bound
    nearest = float(bound)
    return int(nearest if nearest < bound else math.nextafter(nearest, -math.inf))


def _without_whole_exclusive_bounds(schema: Schema) -> Schema:
    """In a range narrower than 1, llguidance allows a whole number that is an exclusive bound."""
    low: Any = schema.get("exclusiveMinimum", schema.get("minimum", -math.inf))
    high: Any = schema.get("exclusiveMaximum", schema.get("maximum", math.inf))
    if not 0 < high - low < 1:
        return schema
    margin = 10.0 ** (math.floor(math.log10(high - low)) - _MARGIN_DIGITS)
    for keyword, inwards in (("exclusiveMinimum", margin), ("exclusiveMaximum", -margin)):
        if keyword in schema and schema[keyword] % 1 == 0:
            schema = schema | {keyword: schema[keyword] + inwards}
    return schema


def _with_patterns(schema: Schema, *patterns: str) -> Schema:
    return also(schema, *({"pattern": pattern} for pattern in patterns))
