"""Spells the keywords of older drafts, and of OpenAPI, as draft 2020-12 does."""

from types import UnionType
from typing import Any

from deployments.model.output.grammar.checker import GrammarError
from deployments.model.output.rewriting.document import (
    LISTS_OF_SCHEMAS,
    MAPS_OF_SCHEMAS,
    ONE_SCHEMA,
    also,
)
from deployments.model.output.schemas import Schema, without

_COUNTS = (
    *("minLength", "maxLength", "minItems", "maxItems"),
    *("minProperties", "maxProperties", "minContains", "maxContains"),
)
_NUMBERS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
# The keywords that are kept, and the type of each one's value. JSON Schema calls any other a note.
_KEYWORDS: dict[str, type | UnionType] = {
    **dict.fromkeys(("title", "description", "default", "examples", "deprecated"), object),
    **dict.fromkeys(("const", "nullable", "discriminator"), object),
    **dict.fromkeys(("$ref", "$dynamicRef", "$recursiveRef", "pattern", "format"), str),
    **dict.fromkeys((*_COUNTS, *_NUMBERS), int | float),
    **dict.fromkeys(ONE_SCHEMA, dict | bool),
    **dict.fromkeys((*LISTS_OF_SCHEMAS, "enum", "required"), list),
    **dict.fromkeys((*MAPS_OF_SCHEMAS, "dependentRequired"), dict),
    "type": str | list,
    "items": dict | bool | list,
    "uniqueItems": bool,
}
_NULL = {"type": "null"}


def known_keywords(schema: Schema, *, strict: bool) -> Schema:
    """Leaves out the notes. Later steps can rely on the type of each keyword that stays."""
    known = {}
    for keyword, value in schema.items():
        if keyword not in _KEYWORDS:
            continue
        if _is_well_formed(keyword, value):
            known[keyword] = int(value) if keyword in _COUNTS else value
        elif strict:
            raise GrammarError(f"{keyword} has a value of the wrong type")
    return known


def in_one_dialect(schema: Schema) -> Schema:
    schema = _with_prefix_items(schema)
    schema = _with_numeric_exclusive_bounds(schema)
    schema = _without_dependencies(schema)
    return _without_nullable(schema)


def _is_well_formed(keyword: str, value: Any) -> bool:
    has_right_type = isinstance(value, _KEYWORDS[keyword])
    if not has_right_type:
        return False
    if keyword in ("type", "required"):
        return all(isinstance(name, str) for name in value)
    if keyword == "dependentRequired":
        return all(_is_well_formed("required", names) for names in value.values())
    if keyword == "dependencies":
        lists = [each for each in value.values() if not isinstance(each, dict | bool)]
        return all(_is_well_formed("required", names) for names in lists)
    if keyword in MAPS_OF_SCHEMAS:
        return all(isinstance(child, dict | bool) for child in value.values())
    if keyword in LISTS_OF_SCHEMAS and isinstance(value, list):
        return all(isinstance(child, dict | bool) for child in value)
    return True


def _with_prefix_items(schema: Schema) -> Schema:
    """Until 2020, a tuple was a list in `items`, and `additionalItems` described the rest."""
    if not isinstance(schema.get("items"), list):
        return without(schema, "additionalItems")
    modern = without(schema, "items", "additionalItems") | {"prefixItems": schema["items"]}
    if "additionalItems" in schema:
        modern["items"] = schema["additionalItems"]
    return modern


def _with_numeric_exclusive_bounds(schema: Schema) -> Schema:
    """In draft 4, `exclusiveMinimum` is a boolean that changes what `minimum` means."""
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if schema.get(exclusive) is True and bound in schema:
            schema = without(schema, bound) | {exclusive: schema[bound]}
        elif isinstance(schema.get(exclusive), bool):
            schema = without(schema, exclusive)
    return schema


def _without_dependencies(schema: Schema) -> Schema:
    """A dependency says that an object either lacks a property, or meets a condition."""
    for keyword in ("dependencies", "dependentRequired", "dependentSchemas"):
        for name, condition in schema.get(keyword, {}).items():
            if isinstance(condition, list):
                condition = {"required": condition}
            schema = also(schema, {"anyOf": [{"properties": {name: False}}, condition]})
    return without(schema, "dependencies", "dependentRequired", "dependentSchemas")


def _without_nullable(schema: Schema) -> Schema:
    """OpenAPI 3.0 has no type for null, and says `nullable: true` instead."""
    rest = without(schema, "nullable")
    return {"anyOf": [rest, _NULL]} if schema.get("nullable") is True else rest
