"""A schema that is being rewritten, and the ways to walk through it."""

import time
from collections.abc import Callable, Iterable
from typing import Any

from deployments.model.output.grammar.checker import GrammarError
from deployments.model.output.schemas import Schema

ROOT = "#"
DEFINITIONS = "#/$defs/"

ONE_SCHEMA = {
    *("items", "additionalItems", "contains", "unevaluatedItems"),
    *("additionalProperties", "propertyNames", "unevaluatedProperties"),
    *("not", "if", "then", "else"),
}
LISTS_OF_SCHEMAS = {"allOf", "anyOf", "oneOf", "prefixItems", "items"}
MAPS_OF_SCHEMAS = {"properties", "patternProperties", "dependentSchemas", "dependencies"}


class Document:
    """The root of a schema and its definitions, each under the `$ref` that names it."""

    def __init__(self, *, strict: bool, limit_s: float) -> None:
        self.parts: dict[str, Any] = {}
        self.strict = strict
        """Whether every keyword has to be enforced."""
        self._deadline = time.monotonic() + limit_s

    def check_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise TimeoutError("it takes too long to compile")

    def target(self, schema: Schema) -> Any:
        """What the schema's `$ref` points to."""
        reference = schema["$ref"]
        if reference not in self.parts:
            raise GrammarError(f"$ref {reference!r} is not in the schema, and is never fetched")
        return self.parts[reference]

    def flattened(self, schemas: Iterable[Any], through: tuple[str, ...]) -> list[Any]:
        """The schemas, with all that `$ref` and the keywords in `through` apply to their value."""
        found = {}
        unread = list(schemas)
        while unread:
            schema = unread.pop()
            if id(schema) in found:
                continue
            found[id(schema)] = schema
            if isinstance(schema, dict):
                unread.append(self.parts.get(schema.get("$ref", ""), True))
                for keyword in through:
                    unread += schema.get(keyword, ())
        return list(found.values())

    def as_schema(self) -> Schema:
        definitions = {
            reference.removeprefix(DEFINITIONS): _as_dict(part)
            for reference, part in self.parts.items()
            if reference != ROOT
        }
        root = _as_dict(self.parts[ROOT])
        return root | {"$defs": definitions} if definitions else root


def map_children(schema: Schema, change: Callable[[Any], Any]) -> Schema:
    """Copies a schema, with `change` applied to each schema directly inside it."""
    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in LISTS_OF_SCHEMAS and isinstance(value, list):
            copy[keyword] = [change(child) for child in value]
        elif keyword in MAPS_OF_SCHEMAS:
            copy[keyword] = {name: change(child) for name, child in value.items()}
        elif keyword in ONE_SCHEMA:
            copy[keyword] = change(value)
    return copy


def also(schema: Schema, *conditions: Any) -> Schema:
    """A schema whose values fit the conditions too."""
    if not conditions:
        return schema
    return schema | {"allOf": [*schema.get("allOf", ()), *conditions]}


def _as_dict(schema: Any) -> Schema:
    if isinstance(schema, dict):
        return schema
    return {} if schema else {"enum": []}
