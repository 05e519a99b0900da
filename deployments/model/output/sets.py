"""Keeps the items of a set unique, by dropping from a reply each item that repeats an earlier one.

No grammar can remember what was written. So an item of a set is held back until it is complete:
of `["a", "b", "a"]`, the client gets `["a", "b"]`.
"""

import json
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from deployments.contracts.events import CallDelta, Delta
from deployments.contracts.requests import Constraint, Tool
from deployments.model.output.schemas import (
    Schema,
    SchemaDocument,
    enum_values,
    objects_in,
    properties_of,
)

SET_MARK = "x-rayloom-set"
"""Stands for `uniqueItems` in a rewritten schema. llguidance ignores it."""


def has_sets(schema: Schema) -> bool:
    return any(part.get(SET_MARK) is True for part in objects_in(schema))


def comparable(value: Any) -> Hashable:
    """Equal for values that JSON Schema calls equal: 1 and 1.0 are, and 1 and true are not."""
    if isinstance(value, dict):
        return frozenset((name, comparable(item)) for name, item in value.items())
    if isinstance(value, list):
        return tuple(map(comparable, value))
    return (bool, value) if isinstance(value, bool) else value


class Position:
    """The schemas that may describe the value at one place of a reply, from all branches."""

    def __init__(self, document: SchemaDocument, schemas: Iterable[Any]) -> None:
        self._document = document
        found: dict[int, Schema] = {}
        unread = list(schemas)
        while unread:
            schema = unread.pop()
            if isinstance(schema, dict) and id(schema) not in found:
                found[id(schema)] = schema
                unread += [*schema.get("allOf", ()), *schema.get("anyOf", ())]
                unread += schema.get("oneOf", ())
                if "$ref" in schema:
                    unread.append(document.look_up(schema["$ref"]))
        self.schemas = list(found.values())

    @classmethod
    def at_root(cls, document: SchemaDocument) -> "Position":
        return cls(document, [document.source])

    @property
    def is_set(self) -> bool:
        return any(SET_MARK in schema for schema in self.schemas)

    def of_property(self, name: str | None) -> "Position":
        """None stands for a name that no schema lists."""
        children = []
        for schema in self.schemas:
            listed = properties_of(schema)
            children.append(listed[name] if name in listed else schema.get("additionalProperties"))
            children += schema.get("patternProperties", {}).values()
        return Position(self._document, children)

    def of_item(self, index: int) -> "Position":
        children = []
        for schema in self.schemas:
            first_items = schema.get("prefixItems", ())
            children.append(first_items[index] if index < len(first_items) else schema.get("items"))
        return Position(self._document, children)

    def learn_property(self, name: str, value: Hashable) -> None:
        """Forgets the branches that a tag rules out, whose sets may be another's lists."""

        def allows(schema: Schema) -> bool:
            values = enum_values(self._document.resolve(properties_of(schema).get(name, True)))
            return values is None or value in map(comparable, values)

        self.schemas = list(filter(allows, self.schemas))


@dataclass
class _Container:
    """An array or object that is open."""

    position: Position
    is_array: bool
    is_set: bool
    index: int = 0
    name: str = ""
    scalar: str = ""
    """The text of an object's current key or value, without the containers in it."""
    held: str = ""
    """The text of a set's current item, with the comma before it."""
    sent: int = 0
    """How much of `held` the client has already."""
    items: set[Hashable] = field(default_factory=set)


class SetFilter:
    """Passes on the text of one JSON value, without the repeated items of its sets."""

    def __init__(self, schema: Schema) -> None:
        self._root = Position.at_root(SchemaDocument(schema, strict=True))
        self._open: list[_Container] = []
        self._open_sets: list[_Container] = []
        self._released = ""
        self._in_string = False
        self._escaped = False

    def feed(self, text: str) -> str:
        for character in text:
            self._read(character)
        released, self._released = self._released, ""
        return released

    def skip(self, text: str) -> None:
        """Reads text that the client has already. The item in which it ends cannot be dropped."""
        self.feed(text)
        for container in self._open_sets:
            container.sent = len(container.held)

    def finish(self) -> str:
        """The unfinished items of a reply that was cut short."""
        held = "".join(each.held[each.sent :] for each in self._open_sets)
        self._open_sets = []
        return held

    def _read(self, character: str) -> None:
        if self._in_string or character not in "[]{},:":
            self._read_scalar(character)
        elif character in "[{":
            self._write(character)
            self._begin(is_array=character == "[")
        elif self._open:
            self._read_delimiter(self._open[-1], character)
            self._write(character)

    def _read_scalar(self, character: str) -> None:
        if character == '"' and not self._escaped:
            self._in_string = not self._in_string
        self._escaped = character == "\\" and not self._escaped
        if self._open and not self._open[-1].is_array:
            self._open[-1].scalar += character
        self._write(character)

    def _begin(self, is_array: bool) -> None:
        position = self._root
        if self._open:
            parent = self._open[-1]
            if parent.is_array:
                position = parent.position.of_item(parent.index)
            else:
                position = parent.position.of_property(parent.name)
        container = _Container(position, is_array, is_set=is_array and position.is_set)
        self._open.append(container)
        if container.is_set:
            self._open_sets.append(container)

    def _read_delimiter(self, container: _Container, delimiter: str) -> None:
        if container.is_set:
            self._open_sets.pop()
            self._write(_unless_repeated(container))
            if delimiter == ",":
                self._open_sets.append(container)
        elif delimiter == ":":
            container.name = str(_value_of(container.scalar))
        elif container.scalar.strip():
            container.position.learn_property(container.name, _value_of(container.scalar))
        container.scalar = ""
        container.index += 1
        if delimiter in "]}":
            self._open.pop()

    def _write(self, text: str) -> None:
        if self._open_sets:
            self._open_sets[-1].held += text
        else:
            self._released += text


def _unless_repeated(container: _Container) -> str:
    held, container.held = container.held, ""
    sent, container.sent = container.sent, 0
    item = _value_of(held.removeprefix(","))
    if item in container.items and not sent:
        return held[len(held.rstrip()) :]
    container.items.add(item)
    return held[sent:]


def _value_of(text: str) -> Hashable:
    try:
        # Python refuses to read a very long `int`, and a Decimal compares alike.
        return comparable(json.loads(text, parse_int=Decimal, strict=False))
    except (ValueError, RecursionError):
        return text.strip()


class ReplySets:
    """Filters the content and the tool calls of one reply."""

    def __init__(self, constraint: Constraint | None, tools: Sequence[Tool]) -> None:
        """The schemas must be rewritten ones."""
        self._tools = tools
        self._content: SetFilter | None = None
        if constraint and constraint.kind == "json_schema" and has_sets(constraint.value):
            self._content = SetFilter(constraint.value)
        self._calls: dict[int, SetFilter] = {}

    def continue_after(self, content: str) -> None:
        """Reads the start of the content, which the client wrote itself and has already."""
        if self._content:
            self._content.skip(content)

    def drop_repeats(self, delta: Delta) -> None:
        """Call this once for each delta, when all its text and calls are in it."""
        if self._content:
            delta.text = self._content.feed(delta.text)
        for index, call in enumerate(delta.calls):
            if call.name is not None:
                self._begin_call(call.position, call.name)
            if arguments := self._calls.get(call.position):
                delta.calls[index] = call._replace(arguments=arguments.feed(call.arguments))
        if delta.finish_reason:
            self._finish(delta)

    def _begin_call(self, position: int, name: str) -> None:
        for tool in self._tools:
            if tool.name == name and has_sets(tool.parameters):
                self._calls[position] = SetFilter(tool.parameters)

    def _finish(self, delta: Delta) -> None:
        if self._content:
            delta.text += self._content.finish()
        for position, arguments in self._calls.items():
            if held := arguments.finish():
                delta.add_call(CallDelta(position, None, held))
