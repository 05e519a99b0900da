"""What a tool's schema says of arguments that are written one by one, and not as a JSON object.

In `<parameter=count>5</parameter>`, only the schema says whether 5 is a number or a string.
"""

import itertools
from typing import Any

from deployments.model.output.schemas import (
    ALL_TYPES,
    TYPES_OF_VALUE,
    Schema,
    SchemaDocument,
    enum_values,
    keywords_of,
    properties_of,
    required_of,
    without,
)
from deployments.model.output.string_rules import StringRules, string_rules

UNLISTED_ARGUMENT = {"type": "string"}
"""An argument of which the schema says nothing is taken as the text that it is."""

_CONTAINER_OPENERS = {"array": "[", "object": "{"}
_MAX_BRANCHES = 64
_MAX_COMBINATOR_DEPTH = 3
_NUMBER_BOUNDS = {
    "minimum": lambda value, bound: value >= bound,
    "maximum": lambda value, bound: value <= bound,
    "exclusiveMinimum": lambda value, bound: value > bound,
    "exclusiveMaximum": lambda value, bound: value < bound,
}


def object_branches(document: SchemaDocument, schema: Any, depth: int = 0) -> list[Schema]:
    """Splits an object's `anyOf`, `oneOf` and `allOf` into a plain object for each possibility.

    A combinator that is too deep or too wide stays where it is.
    """
    whole = document.resolve(schema)
    branches = [whole]
    for keyword in ("allOf", "anyOf", "oneOf"):
        members = whole.get(keyword)
        if not isinstance(members, list) or depth >= _MAX_COMBINATOR_DEPTH:
            continue
        if not 0 < len(members) <= _MAX_BRANCHES:
            return [whole]
        factors = [object_branches(document, member, depth + 1) for member in members]
        if keyword != "allOf":
            factors = [list(itertools.chain(*factors))]
        branches = [without(branch, keyword) for branch in branches]
        for options in factors:
            if len(branches) * len(options) > _MAX_BRANCHES:
                return [whole]
            branches = [_merged(branch, option) for branch in branches for option in options]
    return branches


def schema_of_argument(branch: Schema, key: str) -> Any:
    if key in properties_of(branch):
        return properties_of(branch)[key]
    extra = branch.get("additionalProperties")
    return extra if isinstance(extra, dict) else UNLISTED_ARGUMENT


class ValueTypes:
    """The alternatives of one value's schema, sorted by how they are written."""

    def __init__(self, document: SchemaDocument, schema: Any, *, quoted: bool = False) -> None:
        """`quoted` says that the format writes this value's strings as Python does."""
        if not keywords_of(document.resolve(schema)):
            schema = {"type": ALL_TYPES}
        read = [(each, string_rules(each)) for each in document.alternatives(schema)]
        # Python reads JSON's strings too. And beside those, bare text could not be told from them.
        patterns_need_json = quoted or any(
            rules is None and each.get("type", "string") == "string" for each, rules in read
        )
        self.strings: list[StringRules] = []
        """The strings that a grammar can enforce without JSON's quotes."""
        self.others: list[Schema] = []
        for alternative, rules in read:
            if rules is None or (rules.patterns and patterns_need_json):
                self.others.append(alternative)
            else:
                self.strings.append(rules)

    @property
    def has_free_text(self) -> bool:
        """Whether a string may be one that the schema does not list."""
        return any(each.listed is None for each in self.strings)

    @property
    def allows_null(self) -> bool:
        return any(each.get("type") == "null" for each in self.others)

    @property
    def is_text_or_null(self) -> bool:
        return bool(self.strings) and all(each.get("type") == "null" for each in self.others)

    @property
    def containers(self) -> list[Schema]:
        return [each for each in self.others if each.get("type") in ("array", "object")]

    @property
    def numbers(self) -> list[Schema]:
        return [each for each in self.others if each.get("type") in ("integer", "number")]

    @property
    def container_openers(self) -> list[str]:
        """A value that starts with one of these is a list or an object, and never text."""
        return sorted({_CONTAINER_OPENERS[each["type"]] for each in self.containers})

    def lists_text(self, text: str) -> bool:
        return any(text in (each.listed or ()) for each in self.strings)

    def may_be(self, value: Any) -> bool:
        """Whether the type, the listed values and the bounds of any non-string allow the value."""
        return any(_allows(each, value) for each in self.others)


def _allows(schema: Schema, value: Any) -> bool:
    listed = enum_values(schema)
    if listed is not None and value not in listed:
        return False
    if "type" in schema and schema["type"] not in TYPES_OF_VALUE[type(value)]:
        return False
    if type(value) not in (int, float):
        return True
    bounds = {key: schema[key] for key in _NUMBER_BOUNDS if type(schema.get(key)) in (int, float)}
    if not all(_NUMBER_BOUNDS[key](value, bound) for key, bound in bounds.items()):
        return False
    step = schema.get("multipleOf")
    return not (type(step) is int and step and value % step)


def _merged(first: Schema, second: Schema) -> Schema:
    """An object that obeys both schemas."""
    merged = first | second
    properties = properties_of(first) | properties_of(second)
    for name in properties_of(first).keys() & properties_of(second).keys():
        properties[name] = _both(properties_of(first)[name], properties_of(second)[name])
    if "properties" in merged:
        merged["properties"] = properties
    merged["required"] = list(dict.fromkeys(required_of(first) + required_of(second)))
    return merged


def _both(first: Any, second: Any) -> Any:
    """Joins two schemas in a plain one if it can, as `{"type": "string"}` and `{"const": "a"}`."""
    if first is False or second is False:
        return False
    if isinstance(first, dict) and isinstance(second, dict):
        shared = keywords_of(first) & keywords_of(second)
        if all(first[keyword] == second[keyword] for keyword in shared):
            return first | second
    return {"allOf": [first, second]}
