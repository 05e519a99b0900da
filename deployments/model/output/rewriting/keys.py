"""Rewrites the keywords that say which keys an object may have."""

from typing import Any

from deployments.model.output.grammar.checker import GrammarError
from deployments.model.output.rewriting.document import Document, also
from deployments.model.output.rewriting.formats import FORMAT_PATTERNS
from deployments.model.output.rewriting.patterns import exactly, one_plain_pattern, words_of
from deployments.model.output.schemas import (
    Schema,
    enum_values,
    keywords_of,
    properties_of,
    required_of,
    without,
)

_KEY_KEYWORDS = {"type", "anyOf", "enum", "const", "pattern", "format", "minLength", "maxLength"}


def rewrite_property_names(schema: Schema, document: Document) -> Schema:
    """Says which keys are allowed in a second object, which llguidance intersects with this one."""
    rest = without(schema, "propertyNames")
    rules = _key_rules(schema["propertyNames"], document)
    patterns = [pattern for rule in rules for pattern in _key_patterns(rule, document)]
    if not patterns:
        return rest
    listed = next((values for values in map(enum_values, rules) if values is not None), None)
    if listed is not None and len(patterns) == 1:
        keys = {"properties": {name: True for name in listed if isinstance(name, str)}}
    else:
        keys = {"patternProperties": {one_plain_pattern(patterns): True}}
    return also(rest, keys | {"additionalProperties": False})


def rewrite_pattern_properties(schema: Schema, document: Document) -> Schema:
    patterns: dict[str, Any] = {}
    for pattern, value in schema["patternProperties"].items():
        _add(patterns, one_plain_pattern([pattern]), value)
    return schema | {"patternProperties": patterns}


def require_countable_keys(schema: Schema, document: Document) -> Schema:
    """A grammar cannot keep an unlisted key from repeating, so only the first is sure to count."""
    is_closed = schema.get("additionalProperties") is False and "patternProperties" not in schema
    if not is_closed and schema["minProperties"] > len(required_of(schema)) + 1:
        raise GrammarError("minProperties can ask for only one key beyond the required ones")
    return schema


def without_spent_patterns(schema: Schema, names: set[str]) -> Schema:
    """Lists the keys of each pattern that matches only `names`, which the document lists too.

    llguidance would allow a comma for one more key of the pattern, and then find none left.
    """
    for pattern, value in schema.get("patternProperties", {}).items():
        words = words_of(pattern, len(names))
        if words is None or not names.issuperset(words):
            continue
        properties = dict(properties_of(schema))
        for word in words:
            _add(properties, word, value)
        others = without(schema["patternProperties"], pattern)
        schema = without(schema, "patternProperties") | {"properties": properties}
        if others:
            schema["patternProperties"] = others
    return schema


def _key_patterns(rule: Schema, document: Document) -> list[str]:
    """The patterns that a key must all match to obey a rule of `propertyNames`."""
    patterns = []
    if unknown := keywords_of(rule) - _KEY_KEYWORDS:
        raise GrammarError(f"propertyNames cannot have {min(unknown)}")
    if "anyOf" in rule:
        patterns.append("|".join(_key_pattern(option, document) for option in rule["anyOf"]))
    if (values := enum_values(rule)) is not None:
        patterns.append(exactly(value for value in values if isinstance(value, str)))
    if "pattern" in rule:
        patterns.append(rule["pattern"])
    if rule.get("format") in FORMAT_PATTERNS:
        patterns.append(FORMAT_PATTERNS[rule["format"]])
    if rule.get("minLength") or "maxLength" in rule:
        patterns.append(rf"^[\s\S]{{{rule.get('minLength', 0)},{rule.get('maxLength', '')}}}$")
    return patterns


def _key_pattern(schema: Any, document: Document) -> str:
    document.check_time()
    rules = _key_rules(schema, document)
    return one_plain_pattern([each for rule in rules for each in _key_patterns(rule, document)])


def _key_rules(schema: Any, document: Document) -> list[Schema]:
    """The parts of a schema for keys that must all hold."""
    parts = document.flattened([schema], ("allOf",))
    if False in parts:
        return [{"enum": []}]
    return [without(part, "$ref", "allOf") for part in parts if part is not True]


def _add(schemas: dict[str, Any], key: str, schema: Any) -> None:
    schemas[key] = {"allOf": [schemas[key], schema]} if key in schemas else schema
