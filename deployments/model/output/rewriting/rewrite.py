"""Rewrites the schema of a reply, or of a tool's arguments, before a grammar is written for it."""

import json
from collections.abc import Callable
from typing import Any

from deployments.model.output.grammar.checker import GrammarError, require_short
from deployments.model.output.rewriting import keys, negation, scalars, unions, unique_items
from deployments.model.output.rewriting.document import ROOT, Document, map_children
from deployments.model.output.rewriting.recursion import endless_references
from deployments.model.output.rewriting.references import read_into
from deployments.model.output.schemas import (
    Schema,
    allows_extra_arguments,
    objects_in,
    properties_of,
    required_of,
    without,
)
from deployments.model.output.sets import SET_MARK, has_sets

_Step = Callable[[Schema, Document], Schema]

# Each step runs on the schemas that have one of its keywords.
_STEPS: list[tuple[set[str], _Step]] = [
    ({"oneOf"}, unions.rewrite_one_of),
    ({"not"}, negation.rewrite_not),
    ({"if", "then", "else"}, negation.rewrite_if),
    ({"propertyNames"}, keys.rewrite_property_names),
    ({"patternProperties"}, keys.rewrite_pattern_properties),
    ({"minProperties"}, keys.require_countable_keys),
    ({"pattern"}, scalars.rewrite_pattern),
    ({"format"}, scalars.rewrite_format),
    ({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}, scalars.rewrite_bounds),
    ({"enum", "const"}, scalars.require_exact_values),
    ({"uniqueItems"}, unique_items.rewrite_unique_items),
]


def rewrite_schema(source: Schema, *, strict: bool, limit_s: float) -> Schema:
    """Returns a schema for llguidance, all of whose values fit `source`, or raises GrammarError.

    Unless the schema is `strict`, a keyword that cannot be rewritten stays, for llguidance to skip.
    """
    require_short(len(json.dumps(source, ensure_ascii=False)))
    document = Document(strict=strict, limit_s=limit_s)
    try:
        read_into(document, source)
        _rewrite_keywords(document)
        _remove_dead_ends(document)
        return _with_safe_sets(document)
    except TimeoutError as error:
        raise GrammarError(str(error)) from None
    except RecursionError:
        raise GrammarError("it is too large or too deep") from None


def rewrite_parameters(source: Schema, *, strict: bool, limit_s: float) -> Schema:
    """Like `rewrite_schema`, for a tool, whose plain list of properties forbids all others."""
    schema = rewrite_schema(source, strict=strict, limit_s=limit_s)
    if allows_extra_arguments(schema) or "properties" not in schema:
        return schema
    return _without_forbidden_properties(schema)


def _rewrite_keywords(document: Document) -> None:
    def rewrite(schema: Any) -> Any:
        if not isinstance(schema, dict):
            return schema
        document.check_time()
        for keywords, step in _STEPS:
            if keywords.isdisjoint(schema):
                continue
            try:
                schema = step(schema, document)
            except GrammarError:
                if document.strict:
                    raise
        return map_children(without(schema, "discriminator"), rewrite)

    # The steps read the parts as the client wrote them, and may add more.
    rewritten: dict[str, Any] = {}
    while waiting := [reference for reference in document.parts if reference not in rewritten]:
        rewritten |= {reference: rewrite(document.parts[reference]) for reference in waiting}
    document.parts = rewritten


def _remove_dead_ends(document: Document) -> None:
    endless = endless_references(document)
    if ROOT in endless:
        raise GrammarError("no text can match it")
    names: set[str] = set()
    for schema in objects_in(list(document.parts.values())):
        names.update(properties_of(schema), required_of(schema))

    def prune(schema: Any) -> Any:
        if not isinstance(schema, dict):
            return schema
        document.check_time()
        if schema.get("$ref") in endless:
            return False
        schema = keys.without_spent_patterns(schema, names)
        return _without_impossible_parts(map_children(schema, prune))

    document.parts = {
        reference: prune(part)
        for reference, part in document.parts.items()
        if reference not in endless
    }


def _without_impossible_parts(schema: Schema) -> Any:
    """The grammar of a tool's arguments is written part by part, and each part must be possible."""
    if False in schema.get("allOf", ()):
        return False
    if "anyOf" in schema:
        schema["anyOf"] = [option for option in schema["anyOf"] if option is not False]
        if not schema["anyOf"]:
            return False
    is_closed = schema.get("additionalProperties") is False and "patternProperties" not in schema
    if is_closed and "properties" in schema:
        return _without_forbidden_properties(schema)
    return schema


def _without_forbidden_properties(closed: Schema) -> Schema:
    listed = closed["properties"].items()
    return closed | {"properties": {name: value for name, value in listed if value is not False}}


def _with_safe_sets(document: Document) -> Schema:
    schema = document.as_schema()
    if not has_sets(schema):
        return schema
    try:
        unique_items.require_sets_can_shrink(schema, document)
    except GrammarError:
        if document.strict:
            raise
        for part in objects_in(schema):
            part.pop(SET_MARK, None)
    return schema
