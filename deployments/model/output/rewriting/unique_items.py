"""Rewrites `uniqueItems`, which no grammar can express.

The array is marked as a set, and `output/sets.py` drops an item that repeats an earlier one. This
module makes sure that the shorter array still fits the schema.
"""

import itertools
import math
from typing import Any

from deployments.model.output.grammar.checker import GrammarError
from deployments.model.output.rewriting.document import Document
from deployments.model.output.schemas import (
    Schema,
    SchemaDocument,
    enum_values,
    keywords_of,
    properties_of,
    without,
)
from deployments.model.output.sets import SET_MARK, Position, comparable

_MAX_BEGINNINGS = 500


def rewrite_unique_items(schema: Schema, document: Document) -> Schema:
    array = without(schema, "uniqueItems")
    if not schema["uniqueItems"] or schema.get("maxItems", 2) < 2:
        return array
    if len(schema.get("prefixItems", ())) > 1:
        raise GrammarError("uniqueItems cannot be combined with prefixItems")
    array[SET_MARK] = True
    least = schema.get("minItems", 0)
    if least < 2:
        return array
    # The grammar itself has to make the first items differ, so that enough of them are kept.
    items = schema.get("items", {})
    if isinstance(items, dict) and keywords_of(items) == {"$ref"}:
        items = document.target(items)
    values = _few_values(items)
    if values is None or "prefixItems" in schema or math.comb(len(values), least) > _MAX_BEGINNINGS:
        raise GrammarError("uniqueItems with minItems above 1 needs items from a short enum")
    if least > len(values):
        return {"anyOf": []}
    in_any_order = math.perm(len(values), least) <= _MAX_BEGINNINGS
    choose = itertools.permutations if in_any_order else itertools.combinations
    options = []
    for beginning in choose(values, least):
        first_items = [without(items, "enum") | {"const": value} for value in beginning]
        options.append(array | {"prefixItems": first_items})
    return {"anyOf": options}


def require_sets_can_shrink(schema: Schema, document: Document) -> None:
    """Refuses a set where another part of the schema, such as a union's branch, counts items."""
    seen = set()
    unvisited = [Position.at_root(SchemaDocument(schema, strict=document.strict))]
    while unvisited:
        document.check_time()
        position = unvisited.pop()
        identity = frozenset(map(id, position.schemas))
        if identity in seen:
            continue
        seen.add(identity)
        if position.is_set and any(map(_counts_items, position.schemas)):
            raise GrammarError("uniqueItems cannot share a place with a tuple or with minItems")
        names = {name for each in position.schemas for name in properties_of(each)}
        longest = max((len(each.get("prefixItems", ())) for each in position.schemas), default=0)
        unvisited += [position.of_property(name) for name in (*names, None)]
        unvisited += [position.of_item(index) for index in range(longest + 1)]


def _counts_items(schema: Schema) -> bool:
    for value in enum_values(schema) or ():
        if isinstance(value, list) and len(set(map(comparable, value))) < len(value):
            return True
    if SET_MARK in schema:
        return False
    return bool(schema.get("minItems", 0) > 1 or len(schema.get("prefixItems", ())) > 1)


def _few_values(items: Any) -> list[Any] | None:
    """The different values of an enum, or of a short range of integers."""
    if not isinstance(items, dict):
        return None
    values = enum_values(items)
    if values is None and items.get("type") == "integer":
        low, high = items.get("minimum"), items.get("maximum")
        if low is not None and high is not None and high < low + _MAX_BEGINNINGS:
            values = list(range(math.ceil(low), math.floor(high) + 1))
    return values and list({comparable(value): value for value in values}.values())
