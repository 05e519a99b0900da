"""Takes out the values that a reply could begin and never finish.

A list that must hold at least one list of its own kind is such a value.
"""

from typing import Any

from deployments.model.output.rewriting.document import Document
from deployments.model.output.rewriting.negation import kinds_of
from deployments.model.output.schemas import Schema, properties_of, required_of


def endless_references(document: Document) -> set[str]:
    """The parts of the document that no finite value fits."""
    endless = set(document.parts)
    while True:
        count = len(endless)
        # A part mostly refers to later ones, so going backwards needs the fewest rounds.
        for reference, part in reversed(document.parts.items()):
            document.check_time()
            if reference in endless and _can_finish(part, endless):
                endless.remove(reference)
        if len(endless) == count:
            return endless


def _can_finish(schema: Any, endless: set[str]) -> bool:
    if not isinstance(schema, dict):
        return bool(schema)
    if schema.get("$ref") in endless:
        return False
    if not all(_can_finish(part, endless) for part in schema.get("allOf", ())):
        return False
    if not any(_can_finish(option, endless) for option in schema.get("anyOf", [True])):
        return False
    return any(
        all(_can_finish(part, endless) for part in _needed_inside(schema, kind))
        for kind in kinds_of(schema)
    )


def _needed_inside(schema: Schema, kind: str) -> list[Any]:
    """The schemas of what even the smallest value of this JSON type holds."""
    if kind == "array":
        items = [*schema.get("prefixItems", ()), schema.get("items", True)]
        return items[: schema.get("minItems", 0)]
    if kind != "object":
        return []
    listed = properties_of(schema)
    others = [schema.get("additionalProperties", True)]
    others += schema.get("patternProperties", {}).values()
    needed = [listed.get(name, {"anyOf": others}) for name in required_of(schema)]
    if schema.get("minProperties", 0) > 0:
        needed.append({"anyOf": [*listed.values(), *others]})
    return needed
