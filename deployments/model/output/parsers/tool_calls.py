"""Parses tool calls while they are written, and streams their arguments as JSON.

The `_read` functions are generators that are sent one character at a time: `character = yield`
waits for the next. They therefore read like a parser of a whole string, and how the text was split
into tokens cannot affect them.
"""

import json
from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

from deployments.contracts.events import CallDelta, Delta
from deployments.contracts.requests import Tool
from deployments.model.output.formats import Delimiters, KeyValueFormat, ToolCallFormat
from deployments.model.output.schemas import SchemaDocument, allows_extra_arguments, properties_of
from deployments.model.output.stops import StopMatcher

_Result = TypeVar("_Result")
_Reader = Generator[None, str, _Result]

# Chat templates print values as Python does, so models learn these spellings.
_JSON_FOR_PYTHON_WORD = {"True": "true", "False": "false", "None": "null"}
_NULL_WORDS = ("null", "None")


class ToolCallParser:
    """Parses the text that follows the trigger of a reply's first call.

    In Gemma's format, `call:weather{city:<|"|>Oslo<|"|>}` gives the name "weather" and then the
    arguments `{"city": "Oslo"}` in pieces. The parser checks nothing, because a grammar has already
    held the text to the format.
    """

    def __init__(self, call_format: ToolCallFormat, trigger: str, tools: Iterable[Tool]) -> None:
        self._format = call_format
        self._tools = {tool.name: tool for tool in tools}
        self._call_index = -1
        self._delta = Delta(0)
        # A reader that has looked one character too far sets this, to pass that character on.
        self._resend_character = False
        self._reader = self._read_calls(call_format.triggers[trigger])
        next(self._reader)

    def feed(self, text: str, delta: Delta) -> None:
        """Adds the names and pieces of arguments that this text completes to the delta."""
        self._delta = delta
        for character in text:
            self._reader.send(character)
            while self._resend_character:
                self._resend_character = False
                self._reader.send(character)

    def _emit(self, arguments: str) -> None:
        if arguments:
            self._delta.add_call(CallDelta(self._call_index, None, arguments))

    def _read_calls(self, before_name: str) -> _Reader[None]:
        while True:
            yield from _read_until(before_name)
            name, _ = yield from _read_until(self._format.after_name)
            self._call_index += 1
            self._delta.add_call(CallDelta(self._call_index, name, ""))
            if self._format.key_values:
                tool = self._tools.get(name, Tool(name, "", {}))
                document = SchemaDocument(tool.parameters, strict=tool.strict)
                yield from self._read_key_values(self._format.key_values, document)
            else:
                yield from self._read_json()
            before_name = self._format.between

    def _read_json(self) -> _Reader[None]:
        """Reads one JSON value of any type."""
        first = yield from _read_past_whitespace()
        if first in '{["':
            yield from self._read_enclosed_json(first)
        else:
            yield from self._read_number_or_word(first)

    def _read_number_or_word(self, character: str) -> _Reader[None]:
        """Reads a value such as `-1.5` or `True`, given its first character."""
        word = ""
        while character.isalnum() or character in "+-.":
            word += character
            character = yield
        self._emit(_JSON_FOR_PYTHON_WORD.get(word, word))
        self._resend_character = True

    def _read_enclosed_json(self, character: str) -> _Reader[None]:
        """Copies a JSON object, array or string, given its first character."""
        depth = 0
        while True:
            self._emit(character)
            if character == '"':
                yield from self._read_rest_of_json_string()
            elif character in "{[":
                depth += 1
            elif character in "}]":
                depth -= 1
            if depth == 0:
                return
            character = yield

    def _read_rest_of_json_string(self) -> _Reader[None]:
        while True:
            character = yield
            self._emit(character)
            if character == '"':
                return
            if character == "\\":
                escaped = yield
                self._emit(escaped)

    def _read_key_values(
        self, pairs: KeyValueFormat, document: SchemaDocument | None
    ) -> _Reader[None]:
        """Reads pairs such as `days:3,hot:true}` and emits them as a JSON object.

        `document` is the tool's schema, or None for an object that is nested in an argument.
        """
        properties = properties_of(document.root) if document else {}
        allows_any_key = document is None or allows_extra_arguments(document.root)

        def key_in(text: str) -> str:
            after_separator = text.removeprefix(pairs.separator.strip()).strip()
            return after_separator.removeprefix(pairs.around_key.open)

        def is_real_marker(text: str, marker: str) -> bool:
            """Tells a marker from the same characters inside a key, as in the key `xml:lang`."""
            if marker == pairs.close:
                return not key_in(text)
            return key_in(text) in properties or (allows_any_key and bool(text))

        self._emit("{")
        comma = ""
        while True:
            text, marker = yield from _read_until(
                pairs.close, pairs.around_key.close, accept=is_real_marker
            )
            if marker == pairs.close:
                self._emit("}")
                return
            key = key_in(text)
            self._emit(f"{comma}{json.dumps(key, ensure_ascii=False)}: ")
            comma = ", "
            schema = properties.get(key, {"type": "string"})
            if pairs.recursive or document is None:
                yield from self._read_recursive_value(pairs)
            elif document.is_raw_text(schema):
                nullable = document.allows_null(schema)
                yield from self._read_raw_text(pairs.around_string, nullable=nullable)
            else:
                yield from self._read_json()
                yield from _read_until(pairs.around_json.close)

    def _read_recursive_value(self, pairs: KeyValueFormat) -> _Reader[None]:
        """Reads a value such as `[{city:<|"|>Oslo<|"|>}]`, whose first character shows its type."""
        first = yield from _read_past_whitespace()
        if first == "[":
            yield from self._read_rest_of_list(pairs)
        elif first == "{":
            second = yield from _read_past_whitespace()
            self._resend_character = True
            # The grammar falls back to JSON for an object whose schema the format cannot enforce.
            if second == '"':
                yield from self._read_enclosed_json("{")
            else:
                yield from self._read_key_values(pairs, document=None)
        else:
            self._resend_character = True
            if first == pairs.around_string.open[0]:
                yield from self._read_raw_text(pairs.around_string, nullable=False)
            else:
                yield from self._read_json()

    def _read_rest_of_list(self, pairs: KeyValueFormat) -> _Reader[None]:
        self._emit("[")
        while True:
            character = yield
            if character == "]":
                self._emit("]")
                return
            if character in ", \n\t":
                self._emit(character)
            else:
                self._resend_character = True
                yield from self._read_recursive_value(pairs)

    def _read_raw_text(self, delimiters: Delimiters, *, nullable: bool) -> _Reader[None]:
        """Reads unescaped text between delimiters, and emits it as a JSON string.

        If the value is `nullable`, the texts `null` and `None` become JSON's null. Nothing is
        emitted while the text may still turn out to be one of them.
        """
        for _ in delimiters.open:
            yield
        end = StopMatcher((delimiters.close, delimiters.close.strip()))
        text = ""
        while True:
            text += end.add((yield))
            may_be_null = nullable and any(word.startswith(text) for word in _NULL_WORDS)
            if end.matched or not may_be_null:
                break
        if nullable and text in _NULL_WORDS:
            self._emit("null")
            return
        self._emit('"' + _json_escaped(text))
        while not end.matched:
            text = end.add((yield))
            self._emit(_json_escaped(text))
        self._emit('"')


def without_whitespace(text: str) -> str:
    return "".join(text.split())


def _json_escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _read_past_whitespace() -> _Reader[str]:
    """Returns the next character that is not whitespace."""
    while True:
        character = yield
        if not character.isspace():
            return character


def _read_until(
    *markers: str, accept: Callable[[str, str], bool] = lambda text, marker: True
) -> _Reader[tuple[str, str]]:
    """Reads to the end of any marker, however the model spaced it.

    Returns the text before the marker, and the marker. `accept` gets the same two, and can have the
    reader go on past that marker.
    """
    endings = {marker: without_whitespace(marker) for marker in markers}
    text = ""
    while True:
        for marker, ending in endings.items():
            before = _without_ending(text, ending)
            if before is not None and accept(before.strip(), marker):
                return before.strip(), marker
        text += yield


def _without_ending(text: str, ending: str) -> str | None:
    """Removes the ending and any whitespace within it. Returns None if the text ends otherwise."""
    for character in reversed(ending):
        text = text.rstrip()
        if not text.endswith(character):
            return None
        text = text[:-1]
    return text
