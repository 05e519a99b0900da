"""Writes the grammar of JSON values."""

import json
from typing import Any

from deployments.model.output.grammar.lexemes import JSON_SPACE
from deployments.model.output.schemas import Schema, SchemaDocument


def json_directive(schema: Schema, *, strict: bool) -> str:
    """Has llguidance write the grammar of a schema: `%json {"type": "integer", ...}`.

    Unless the schema is `strict`, llguidance skips the keywords that it cannot enforce.
    """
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
    return {**_repointed(schema), "$defs": {"tool": _repointed(document.source)}}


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
