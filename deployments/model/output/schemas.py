"""Reads JSON schemas. A grammar and the parser of its output must read a schema alike."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from deployments.contracts.requests import Tool

Schema = dict[str, Any]

_ANNOTATIONS = {"title", "description", "default", "examples", "deprecated"}
_BOOKKEEPING = {"$schema", "$id", "$defs", "definitions"}
_PLAIN_OBJECT_KEYWORDS = {"type", "properties", "required", "additionalProperties"}
_MAX_REFERENCE_CHAIN = 8
_MAX_ANY_OF_DEPTH = 2

ALL_TYPES = ["string", "number", "boolean", "null", "array", "object"]
TYPES_OF_VALUE: dict[type, tuple[str, ...]] = {
    bool: ("boolean",),
    int: ("integer", "number"),
    float: ("number",),
    type(None): ("null",),
    list: ("array",),
    dict: ("object",),
    str: ("string",),
}


class SchemaDocument:
    """A whole schema, such as a tool's parameters, in which `$ref`s can be followed."""

    def __init__(self, source: Schema, *, strict: bool) -> None:
        self.source = source
        self.strict = strict
        """Whether every keyword has to be enforced."""
        self.root = self.resolve(source)

    def resolve(self, schema: Any) -> Schema:
        """Follows a local `$ref` that has no other keyword beside it, and always returns a dict.

        Any other reference is left in place, for llguidance to follow or refuse.
        """
        for _ in range(_MAX_REFERENCE_CHAIN):
            if not isinstance(schema, dict) or keywords_of(schema) != {"$ref"}:
                break
            target = self.look_up(str(schema["$ref"]))
            if target is None:
                break
            schema = target
        if isinstance(schema, dict):
            return schema
        # The schema `true` allows every value, and `false` allows none.
        return {} if schema else {"enum": []}

    def look_up(self, reference: str) -> Schema | None:
        """Finds the schema that a JSON pointer such as `#/$defs/place` names."""
        document, *steps = pointer_steps(reference)
        if document != "#":
            return None
        target = self.source
        for step in steps:
            child = target.get(step)
            if not isinstance(child, dict):
                return None
            target = child
        return target

    def alternatives(self, schema: Any, depth: int = 0) -> list[Schema]:
        """Splits a plain `anyOf`, a list of types or an `enum` into schemas of one type each."""
        schema = self.resolve(schema)
        branches = self._branches(schema) if depth < _MAX_ANY_OF_DEPTH else None
        if branches is not None:
            return [each for branch in branches for each in self.alternatives(branch, depth + 1)]
        if enum_values(schema):
            return _listed_by_type(schema) or [schema]
        if isinstance(schema.get("type"), list):
            return [schema | {"type": name} for name in schema["type"]]
        return [schema]

    def _branches(self, schema: Schema) -> list[Any] | None:
        """The members of a union that says no more than they do. None for any other schema."""
        keywords = keywords_of(schema)
        members = schema.get("anyOf", schema.get("allOf"))
        if not isinstance(members, list):
            return None
        # pydantic 1 wraps a `$ref` in an `allOf`, to give it a description.
        if keywords == {"anyOf"} or (keywords == {"allOf"} and len(members) == 1):
            return members
        if keywords != {"anyOf", "type"} or schema["type"] != "string":
            return None
        strings = [{"type": "string"} | self.resolve(member) for member in members]
        return strings if all(each["type"] == "string" for each in strings) else None


def _listed_by_type(schema: Schema) -> list[Schema]:
    """`{"enum": ["a", 1]}` gives a string that is "a", and a number that is 1."""
    stated = schema.get("type", ALL_TYPES)
    rest = {keyword: value for keyword, value in schema.items() if keyword != "const"}
    values = enum_values(schema) or []
    found = []
    for name in stated if isinstance(stated, list) else [stated]:
        if listed := [value for value in values if name in TYPES_OF_VALUE[type(value)]]:
            found.append(rest | {"type": name, "enum": listed})
    return found


def function_definition(tool: Tool) -> dict[str, Any]:
    """A tool in OpenAI's form, which chat templates and response templates expect."""
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def pointer_steps(reference: str) -> list[str]:
    """Splits a reference: `#/$defs/a~1b` becomes `["#", "$defs", "a/b"]`."""
    return [step.replace("~1", "/").replace("~0", "~") for step in unquote(reference).split("/")]


def objects_in(value: Any) -> Iterator[dict[str, Any]]:
    """Yields every JSON object in a value, at any depth."""
    unread = [value]
    while unread:
        node = unread.pop()
        if isinstance(node, dict):
            yield node
            unread += node.values()
        elif isinstance(node, list):
            unread += node


def without(schema: Schema, *keywords: str) -> Schema:
    return {keyword: value for keyword, value in schema.items() if keyword not in keywords}


def without_annotations(schema: Schema) -> Schema:
    return without(schema, *_ANNOTATIONS)


def keywords_of(schema: Schema) -> set[str]:
    """The keywords of a schema that restrict its values."""
    return schema.keys() - _ANNOTATIONS - _BOOKKEEPING


def enum_values(schema: Schema) -> list[Any] | None:
    """The values that `const` or `enum` allows, or None if the schema has neither."""
    if "const" in schema:
        return [schema["const"]]
    values = schema.get("enum")
    return values if isinstance(values, list) else None


def properties_of(schema: Schema) -> dict[str, Any]:
    properties = schema.get("properties")
    return properties if isinstance(properties, dict) else {}


def required_of(schema: Schema) -> list[str]:
    """The names of an object's required properties, each once."""
    names = schema.get("required")
    if not isinstance(names, list):
        return []
    return list(dict.fromkeys(name for name in names if isinstance(name, str)))


def advanced_keywords(schema: Schema) -> list[str]:
    """The keywords of an object that a list of required and optional properties cannot express."""
    advanced = sorted(keywords_of(schema) - _PLAIN_OBJECT_KEYWORDS)
    if set(required_of(schema)) - properties_of(schema).keys():
        advanced.append("required")
    if isinstance(schema.get("additionalProperties"), dict):
        advanced.append("additionalProperties")
    return advanced


def allows_extra_arguments(schema: Schema) -> bool:
    """Whether a tool call may have arguments that the schema does not list.

    JSON Schema allows them by default. Here a plain list of properties forbids them, because small
    models would otherwise invent arguments.
    """
    if "additionalProperties" in schema:
        return schema["additionalProperties"] is not False
    return "properties" not in schema or bool(advanced_keywords(schema))
