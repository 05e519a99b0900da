"""What the grammar and the parser both need to know about a tool's schema."""

from typing import Any
from urllib.parse import unquote

from deployments.contracts.requests import Tool

Schema = dict[str, Any]

ANNOTATIONS = {
    "title",
    "description",
    "default",
    "examples",
    "deprecated",
    "$schema",
    "$id",
    "$defs",
    "definitions",
}
_OBJECT_KEYWORDS = {"type", "properties", "required", "additionalProperties"}
_TEXT_KEYWORDS = {"type", "enum", "const", "minLength", "maxLength"}
_LONGEST_CHAIN = 8


class ToolSchema:
    def __init__(self, tool: Tool) -> None:
        self.tool = tool
        self.root = self.resolved(tool.parameters)

    def resolved(self, schema: Any) -> Schema:
        """Follows local references that stand alone. Any other is left for llguidance."""
        for _ in range(_LONGEST_CHAIN):
            if not isinstance(schema, dict) or schema.keys() - ANNOTATIONS != {"$ref"}:
                break
            head, *steps = unquote(str(schema["$ref"])).split("/")
            target: Any = self.tool.parameters if head == "#" else None
            for step in steps:
                target = (
                    target.get(step.replace("~1", "/").replace("~0", "~"))
                    if isinstance(target, dict)
                    else None
                )
            if not isinstance(target, dict):
                break
            schema = target
        return schema if isinstance(schema, dict) else {} if schema else {"enum": []}

    def options(self, schema: Any, depth: int = 0) -> list[Schema]:
        """A schema for each branch of a plain `anyOf` or list of types."""
        schema = self.resolved(schema)
        if (
            schema.keys() - ANNOTATIONS == {"anyOf"}
            and isinstance(schema["anyOf"], list)
            and depth < 2
        ):
            return [
                option for branch in schema["anyOf"] for option in self.options(branch, depth + 1)
            ]
        if isinstance(types := schema.get("type"), list):
            return [schema | {"type": kind} for kind in types]
        listed = values_of(schema)
        return [
            {"type": "string"} | schema
            if listed and all(isinstance(each, str) for each in listed)
            else schema
        ]

    def is_text(self, option: Schema) -> bool:
        """Whether it is a string that can be held to its schema without JSON's quotes."""
        ignorable = ANNOTATIONS if self.tool.strict else ANNOTATIONS | {"format", "nullable"}
        return option.get("type") == "string" and option.keys() - ignorable <= _TEXT_KEYWORDS

    def is_bare(self, schema: Any) -> bool:
        """Whether a value that has no quotes to tell by is read as text."""
        options = self.options(schema)
        return any(map(self.is_text, options)) and all(
            self.is_text(o) or o.get("type") == "null" for o in options
        )

    def takes_null(self, schema: Any) -> bool:
        return any(option.get("type") == "null" for option in self.options(schema))


def values_of(schema: Schema) -> list[Any] | None:
    listed = [schema["const"]] if "const" in schema else schema.get("enum")
    return listed if isinstance(listed, list) else None


def properties_of(schema: Schema) -> Schema:
    properties = schema.get("properties")
    return properties if isinstance(properties, dict) else {}


def required_of(schema: Schema) -> list[str]:
    names = schema.get("required")
    return (
        list(dict.fromkeys(name for name in names if isinstance(name, str)))
        if isinstance(names, list)
        else []
    )


def beyond_members(schema: Schema) -> list[str]:
    """The keywords of an object that a list of its members cannot express."""
    unknown = ["required"] if set(required_of(schema)) - properties_of(schema).keys() else []
    typed_extras = (
        ["additionalProperties"] if isinstance(schema.get("additionalProperties"), dict) else []
    )
    return sorted(schema.keys() - ANNOTATIONS - _OBJECT_KEYWORDS) + unknown + typed_extras


def takes_extras(schema: Schema) -> bool:
    """Unlike in JSON Schema, listing the properties closes an object, or small models would invent more."""
    return (
        schema.get(
            "additionalProperties", "properties" not in schema or bool(beyond_members(schema))
        )
        is not False
    )
