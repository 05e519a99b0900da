"""Writes the grammar of JSON values."""

import json
from typing import Any

from deployments.model.output.grammar.checker import GrammarError
from deployments.model.output.grammar.lexemes import JSON_SPACE
from deployments.model.output.schemas import (
    Schema,
    SchemaDocument,
    objects_in,
    pointer_steps,
    properties_of,
    required_of,
)

# llguidance tries each of these for every token, on the engine's thread.
_MAX_OPTIONAL_PROPERTIES = 1000
_MAX_STRUCTURED_ALTERNATIVES = 10_000


def json_directive(schema: Schema, *, strict: bool) -> str:
    """Has llguidance write the grammar of a schema: `%json {"type": "integer", ...}`.

    Unless the schema is `strict`, llguidance skips the keywords that it cannot enforce.
    """
    for part in objects_in(schema):
        _require_narrow(part)
    options = {
        "whitespace_pattern": JSON_SPACE,
        "lenient": not strict,
        "coerce_one_of": not strict,
        "json_allow_general_unicode_escapes": True,
    }
    return "%json " + json.dumps(schema | {"x-guidance": options})


def self_contained(schema: Any, document: SchemaDocument) -> Schema:
    """Makes a part of a document usable alone, by attaching what its `$ref`s point to."""
    if not isinstance(schema, dict):
        return document.resolve(schema)
    if '"$ref"' not in json.dumps(schema):
        return schema
    return {
        **_repointed(schema),
        "$defs": {"tool": _repointed(_referenced_parts(schema, document))},
    }


def _require_narrow(schema: Schema) -> None:
    """Refuses a schema with more alternatives at one place than llguidance can follow."""
    optional = len(properties_of(schema).keys() - required_of(schema))
    if optional > _MAX_OPTIONAL_PROPERTIES:
        raise GrammarError(
            f"an object has {optional} optional properties, but the limit is "
            f"{_MAX_OPTIONAL_PROPERTIES} for one that is recursive, or that has or lies within "
            "keywords such as allOf, anyOf, minItems or patternProperties"
        )
    for keyword in ("enum", "anyOf", "oneOf"):
        options = schema.get(keyword)
        if not isinstance(options, list):
            continue
        # Strings and numbers are not counted, because llguidance joins them into one pattern.
        if keyword == "enum":
            count = sum(isinstance(option, dict | list) for option in options)
        else:
            count = sum(map(_describes_structure, options))
        if count > _MAX_STRUCTURED_ALTERNATIVES:
            raise GrammarError(
                f"{keyword} lists {count} arrays or objects, "
                f"but the limit is {_MAX_STRUCTURED_ALTERNATIVES}"
            )


def _describes_structure(schema: Any) -> bool:
    return isinstance(schema, dict) and schema.get("type") in ("array", "object")


def _referenced_parts(schema: Schema, document: SchemaDocument) -> Schema:
    """The document with only what the schema refers to, directly or through other references.

    Attaching the whole document to each of many properties would take quadratic space.
    """
    parts: Schema = {}
    seen = set()
    unread = [schema]
    while unread:
        for node in objects_in(unread.pop()):
            reference = node.get("$ref")
            if not isinstance(reference, str) or reference in seen:
                continue
            seen.add(reference)
            target = document.look_up(reference)
            if target is None or target is document.source:
                return document.source
            _, *path, name = pointer_steps(reference)
            parent = parts
            for step in path:
                parent = parent.setdefault(step, {})
            parent[name] = target
            unread.append(target)
    return parts


def _repointed(node: Any) -> Any:
    """Copies a schema, with its local references adjusted to a document at `#/$defs/tool`."""
    if isinstance(node, list):
        return [_repointed(item) for item in node]
    if not isinstance(node, dict):
        return node
    copy = {key: _repointed(value) for key, value in node.items()}
    if isinstance(node.get("$id"), str):
        # An `$id` would change what the `#` in the references below it stands for.
        del copy["$id"]
    reference = node.get("$ref")
    if isinstance(reference, str) and reference.partition("/")[0] == "#":
        copy["$ref"] = "#/$defs/tool" + reference.removeprefix("#")
    return copy
