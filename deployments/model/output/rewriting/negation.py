"""Describes values that do not fit a schema, and with that rewrites `not` and `if`.

Some ways to break a schema have no keyword, such as being no multiple of 3. Those are left out, so
a negation may lack values that it could have, but never has one that fits the schema.
"""

import itertools
from collections.abc import Collection, Iterator
from typing import Any

from deployments.model.output.grammar.checker import GrammarError
from deployments.model.output.rewriting.document import Document, also
from deployments.model.output.rewriting.patterns import exactly, opposite
from deployments.model.output.schemas import (
    Schema,
    enum_values,
    keywords_of,
    properties_of,
    without,
)

KINDS = ("object", "array", "string", "number", "boolean", "null")

_MAX_DEPTH = 6
# For each bound: the type that it applies to, the opposite bound, and the step across.
_OPPOSITE_BOUNDS = {
    "minimum": ("number", "exclusiveMaximum", 0),
    "maximum": ("number", "exclusiveMinimum", 0),
    "exclusiveMinimum": ("number", "maximum", 0),
    "exclusiveMaximum": ("number", "minimum", 0),
    "minLength": ("string", "maxLength", -1),
    "maxLength": ("string", "minLength", 1),
    "minItems": ("array", "maxItems", -1),
    "maxItems": ("array", "minItems", 1),
}
_NOT_NEGATED = {"multipleOf", "format", "uniqueItems", "contains", "propertyNames"}


def rewrite_not(schema: Schema, document: Document) -> Schema:
    excluded = schema["not"]
    # With these, most of the values that the client wants would be missing from the negation.
    if isinstance(excluded, dict) and (keywords := keywords_of(excluded) & _NOT_NEGATED):
        raise GrammarError(f"not cannot have {min(keywords)}")
    return also(without(schema, "not"), negated(excluded, document, properties_of(schema)))


def rewrite_if(schema: Schema, document: Document) -> Schema:
    rest = without(schema, "if", "then", "else")
    if "if" not in schema or schema.keys().isdisjoint({"then", "else"}):
        return rest
    met = {"allOf": [schema["if"], schema.get("then", True)]}
    unmet = {"allOf": [negated(schema["if"], document), schema.get("else", True)]}
    return also(rest, {"anyOf": [met, unmet]})


def negated(schema: Any, document: Document, names: Collection[str] = (), depth: int = 0) -> Any:
    """`names` are keys that the value may have, and that a closed object might not allow."""
    if not isinstance(schema, dict):
        return not schema
    document.check_time()
    if depth > _MAX_DEPTH:
        return False
    ways = [way for way in _ways_to_break(schema, document, names, depth + 1) if way is not False]
    if len(ways) > 1:
        return {"anyOf": ways}
    return ways[0] if ways else False


def kind_of(value: Any) -> str:
    """The JSON type of a value. An integer's is `number`."""
    kinds = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}
    return kinds.get(type(value), "number")


def kinds_of(schema: Schema) -> set[str]:
    """The JSON types that a schema's `type`, `enum` and `const` allow."""
    types = schema.get("type", KINDS)
    names = [types] if isinstance(types, str) else types
    kinds = {"number" if name == "integer" else name for name in names}
    values = enum_values(schema)
    return kinds if values is None else kinds.intersection(map(kind_of, values))


def _ways_to_break(
    schema: Schema, document: Document, names: Collection[str], depth: int
) -> Iterator[Any]:
    def breaking(part: Any) -> Any:
        return negated(part, document, names, depth)

    kinds = kinds_of(schema)
    if other_kinds := [kind for kind in KINDS if kind not in kinds]:
        yield {"type": other_kinds}
    yield from _other_values(enum_values(schema) or [])
    for keyword, (kind, opposite_bound, step) in _OPPOSITE_BOUNDS.items():
        if keyword in schema and (step == 0 or schema[keyword] + step >= 0):
            yield {"type": kind, opposite_bound: schema[keyword] + step}
    if "pattern" in schema:
        yield {"type": "string", "pattern": opposite(schema["pattern"])}
    yield from _broken_objects(schema, document, names, depth)
    yield from _broken_arrays(schema, document, depth)

    if "$ref" in schema:
        yield breaking(document.target(schema))
    if "not" in schema:
        yield schema["not"]
    yield from map(breaking, schema.get("allOf", ()))
    for keyword in ("anyOf", "oneOf"):
        if keyword in schema:
            yield {"allOf": [breaking(option) for option in schema[keyword]]}


def _other_values(values: list[Any]) -> Iterator[Schema]:
    """The strings, numbers and booleans that an enum of some of them does not list."""
    if strings := [value for value in values if kind_of(value) == "string"]:
        yield {"type": "string", "pattern": opposite(exactly(strings))}
    if numbers := sorted({value for value in values if kind_of(value) == "number"}):
        yield {"type": "number", "exclusiveMaximum": numbers[0]}
        for low, high in itertools.pairwise(numbers):
            yield {"type": "number", "exclusiveMinimum": low, "exclusiveMaximum": high}
        yield {"type": "number", "exclusiveMinimum": numbers[-1]}
    booleans = {value for value in values if kind_of(value) == "boolean"}
    if len(booleans) == 1:
        yield {"const": not booleans.pop()}


def _broken_objects(
    schema: Schema, document: Document, names: Collection[str], depth: int
) -> Iterator[Schema]:
    for name in schema.get("required", ()):
        yield {"type": "object", "properties": {name: False}}
    values = properties_of(schema)
    if "additionalProperties" in schema and "patternProperties" not in schema:
        values = dict.fromkeys(names, schema["additionalProperties"]) | values
    for name, value in values.items():
        wrong = negated(value, document, depth=depth)
        if wrong is not False:
            yield {"type": "object", "properties": {name: wrong}, "required": [name]}


def _broken_arrays(schema: Schema, document: Document, depth: int) -> Iterator[Schema]:
    """Of the items that `items` describes, only the first is tried."""
    for index, item in enumerate([*schema.get("prefixItems", ()), schema.get("items", True)]):
        wrong = negated(item, document, depth=depth)
        if wrong is not False:
            yield {"type": "array", "prefixItems": [*[True] * index, wrong], "minItems": index + 1}
