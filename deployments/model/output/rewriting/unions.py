"""Rewrites `oneOf` as an `anyOf` whose branches do not overlap."""

import hashlib
import json
from typing import Any

from deployments.model.output.grammar.checker import GrammarError
from deployments.model.output.rewriting.document import DEFINITIONS, Document, also
from deployments.model.output.rewriting.negation import KINDS, kinds_of, negated
from deployments.model.output.schemas import (
    Schema,
    enum_values,
    keywords_of,
    properties_of,
    required_of,
    without,
)
from deployments.model.output.sets import comparable

_MAX_DEPTH = 3


class _Shape:
    """What is easy to tell about the values that fit all of some schemas."""

    def __init__(self, schemas: list[Any], document: Document) -> None:
        self._document = document
        parts = document.flattened(schemas, ("allOf",))
        self._parts = [part for part in parts if isinstance(part, dict)]
        self.kinds = set() if False in parts else set(KINDS)
        self.required: list[str] = []
        self.names: list[str] = []
        self.values: set[Any] | None = None
        for part in self._parts:
            self.kinds &= kinds_of(part)
            self.required += required_of(part)
            self.names += properties_of(part)
            if (values := enum_values(part)) is not None:
                self.values = set(map(comparable, values))

    def has_type(self, name: str) -> bool:
        return any(part.get("type") == name for part in self._parts)

    def of_property(self, name: str) -> "_Shape":
        schemas = []
        for part in self._parts:
            if name in properties_of(part):
                schemas.append(part["properties"][name])
            elif "patternProperties" not in part:
                schemas.append(part.get("additionalProperties", True))
        return _Shape(schemas, self._document)

    def excludes(self, other: "_Shape", depth: int = 0) -> bool:
        """Whether it is certain that no value has both shapes."""
        self._document.check_time()
        common = self.kinds & other.kinds
        if not common:
            return True
        if self.values is not None and other.values is not None:
            return self.values.isdisjoint(other.values)
        if depth >= _MAX_DEPTH:
            return False
        if common == {"object"} and self.excludes_as_object(other, depth):
            return True
        return self._branches_exclude(other, depth) or other._branches_exclude(self, depth)

    def excludes_as_object(self, other: "_Shape", depth: int = 0) -> bool:
        return any(
            self.of_property(name).excludes(other.of_property(name), depth + 1)
            for name in self.required + other.required
        )

    def _branches_exclude(self, other: "_Shape", depth: int) -> bool:
        for part in self._parts:
            branches = part.get("anyOf") or part.get("oneOf") or []
            shapes = (_Shape([branch], self._document) for branch in branches)
            if branches and all(shape.excludes(other, depth + 1) for shape in shapes):
                return True
        return False


def rewrite_one_of(schema: Schema, document: Document) -> Schema:
    rest = without(schema, "oneOf", "discriminator")
    branches = schema["oneOf"]
    discriminator = schema.get("discriminator")
    tag = discriminator.get("propertyName") if isinstance(discriminator, dict) else None
    if isinstance(tag, str):
        # pydantic does not require a tag that has a default, but cannot read a value without it.
        branches = [_requiring(tag, branch, document) for branch in branches]

    shapes = [_Shape([rest, branch], document) for branch in branches]
    if not _are_all_tagged(shapes):
        branches = [_alone(index, branches, shapes, document) for index in range(len(branches))]
    if "anyOf" in rest:
        return also(rest, {"anyOf": branches})
    # The union keeps its place among the keywords, which decides the order of the properties.
    renamed = {"anyOf" if key == "oneOf" else key: value for key, value in schema.items()}
    return without(renamed, "discriminator") | {"anyOf": branches}


def _are_all_tagged(shapes: list[_Shape]) -> bool:
    """Whether each branch has values of its own, or a tag. This spares comparing every pair."""
    if _have_own_values(shapes):
        return True
    if any(shape.kinds != {"object"} for shape in shapes):
        return False
    tags = set.intersection(*(set(shape.required) for shape in shapes))
    return any(_have_own_values([shape.of_property(tag) for shape in shapes]) for tag in tags)


def _have_own_values(shapes: list[_Shape]) -> bool:
    values = [value for shape in shapes for value in shape.values or ()]
    return all(shape.values for shape in shapes) and len(values) == len(set(values))


def _alone(index: int, branches: list[Any], shapes: list[_Shape], document: Document) -> Any:
    """Narrows a branch to the values that fit no other."""
    shape = shapes[index]
    conditions: list[Any] = []
    for other_branch, other in zip(branches, shapes, strict=True):
        if other is shape or shape.excludes(other):
            continue
        if shape.has_type("number") and other.has_type("integer"):
            raise GrammarError("oneOf cannot tell a number from an integer")
        unlisted = [name for name in other.required if name not in shape.names + shape.required]
        is_object = shape.kinds == {"object"} or ("object" in shape.kinds and shape.required)
        if is_object and shape.excludes_as_object(other):
            condition: Any = {"type": "object"}
        elif is_object and unlisted:
            condition = {"type": "object", "properties": {unlisted[0]: False}}
        else:
            condition = negated(other_branch, document, shape.names)
        if condition not in conditions:
            conditions.append(condition)
    if not conditions:
        return branches[index]
    body = _body(branches[index], document)
    return _in_place_of(branches[index], {"allOf": [body, *conditions]}, document)


def _requiring(name: str, branch: Any, document: Document) -> Any:
    body = _body(branch, document)
    if name not in properties_of(body if isinstance(body, dict) else {}):
        return branch
    if name in required_of(body):
        return branch
    return _in_place_of(branch, body | {"required": [name, *required_of(body)]}, document)


def _body(branch: Any, document: Document) -> Any:
    """llguidance cannot add a condition to a recursive `$ref`, so it is added to the target."""
    return document.target(branch) if _is_reference(branch) else branch


def _in_place_of(branch: Any, narrowed: Schema, document: Document) -> Schema:
    """A narrowed definition is a definition too, because it may hold this very union."""
    if not _is_reference(branch):
        return narrowed
    digest = hashlib.sha256(json.dumps(narrowed).encode()).hexdigest()[:16]
    reference = f"{DEFINITIONS}branch+{digest}"
    document.parts.setdefault(reference, narrowed)
    return {"$ref": reference}


def _is_reference(branch: Any) -> bool:
    return isinstance(branch, dict) and keywords_of(branch) == {"$ref"}
