"""Reads tool calls as they are written, turning their arguments into JSON on the way."""

import json
from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

from deployments.contracts.events import CallDelta, Delta
from deployments.contracts.requests import Tool
from deployments.model.output.markup.schemas import ToolSchema, properties_of, takes_extras
from deployments.model.output.markup.syntax import CallSyntax, Tagged
from deployments.model.output.stops import StopMatcher

_Result = TypeVar("_Result")
_Reading = Generator[None, str, _Result]
"""Is sent one character at a time, so how the text was split cannot matter."""
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}


class CallReader:
    """A grammar holds the text to the syntax, so this only has to find the pieces."""

    def __init__(self, syntax: CallSyntax, trigger: str, tools: Iterable[Tool]) -> None:
        self._syntax = syntax
        self._tools = {tool.name: tool for tool in tools}
        self._position = -1
        self._delta = Delta(0)
        self._unread = False
        self._reading = self._calls(syntax.openings[trigger])
        next(self._reading)

    def feed(self, text: str, delta: Delta) -> None:
        self._delta = delta
        for character in text:
            self._reading.send(character)
            while self._unread:
                self._unread = False
                self._reading.send(character)

    def _emit(self, arguments: str, name: str | None = None) -> None:
        if arguments or name is not None:
            self._delta.add_call(CallDelta(self._position, name, arguments))

    def _calls(self, lead: str) -> _Reading[None]:
        syntax = self._syntax
        while True:
            yield from _until(lead)
            name = (yield from _until(syntax.after_name))[0]
            self._position += 1
            self._emit("", name)
            if syntax.tagged:
                yield from self._tagged(
                    syntax.tagged, ToolSchema(self._tools.get(name, Tool(name, "", {})))
                )
            else:
                yield from self._json()
            lead = syntax.between

    def _json(self, opened: str = "") -> _Reading[None]:
        """One value. A number or a word ends at the character after it, which is left unread."""
        character = opened
        while not character.strip():
            character = yield
        if character not in '{["':
            word = ""
            while character.isalnum() or character in "+-.":
                word += character
                character = yield
            self._emit(_PYTHON_WORDS.get(word, word))
            self._unread = True
            return
        depth, in_string, escaped = 0, False, False
        while True:
            self._emit(character)
            if in_string:
                in_string, escaped = escaped or character != '"', not escaped and character == "\\"
            else:
                in_string, depth = (
                    character == '"',
                    depth + (character in "{[") - (character in "}]"),
                )
            if not depth and not in_string:
                return
            character = yield

    def _tagged(self, tags: Tagged, tool: ToolSchema | None) -> _Reading[None]:
        """`tool` is None for an object inside a value."""
        schemas = properties_of(tool.root) if tool else {}
        any_key = tool is None or takes_extras(tool.root)

        def key_in(text: str) -> str:
            return text.removeprefix(tags.separator.strip()).strip().removeprefix(tags.key_open)

        def is_whole(text: str, marker: str) -> bool:
            """A key may itself contain either marker."""
            return (
                not key_in(text)
                if marker == tags.close
                else key_in(text) in schemas or (any_key and bool(text))
            )

        comma = ""
        self._emit("{")
        while True:
            text, marker = yield from _until(tags.close, tags.key_close, accept=is_whole)
            if marker == tags.close:
                self._emit("}")
                return
            self._emit(f"{comma}{json.dumps(key_in(text), ensure_ascii=False)}: ")
            comma, schema = ", ", schemas.get(key_in(text), {"type": "string"})
            if tags.nests or tool is None:
                yield from self._nested(tags)
            elif tool.is_bare(schema):
                yield from self._bare_text(*tags.around_string, tool.takes_null(schema))
            else:
                yield from self._json()
                yield from _until(tags.around_json[1])

    def _nested(self, tags: Tagged) -> _Reading[None]:
        while (first := (yield)).isspace():
            pass
        if first == "[":
            self._emit("[")
            while (mark := (yield)) != "]":
                if mark in ", \n\t":
                    self._emit(mark)
                else:
                    self._unread = True
                    yield from self._nested(tags)
            self._emit("]")
        elif first == "{":
            while (inside := (yield)).isspace():
                pass
            self._unread = True
            yield from self._json(opened="{") if inside == '"' else self._tagged(tags, None)
        else:
            self._unread = True
            yield from (
                self._bare_text(*tags.around_string, False)
                if first == tags.around_string[0][0]
                else self._json()
            )

    def _bare_text(self, opener: str, closer: str, nullable: bool) -> _Reading[None]:
        for _ in opener:
            yield
        end, held, opened = StopMatcher((closer, closer.strip())), "", False
        while not end.matched:
            held += end.add((yield))
            if nullable and not opened and any(word.startswith(held) for word in ("null", "None")):
                continue
            self._emit(json.dumps(held, ensure_ascii=False)[opened:-1])
            held, opened = "", True
        self._emit('"' if opened else "null" if held in ("null", "None") else json.dumps(held))


def _until(
    *markers: str, accept: Callable[[str, str], bool] = lambda text, marker: True
) -> _Reading[tuple[str, str]]:
    """Reads to the end of a marker, whatever whitespace is in it. Returns the text before it, and the marker."""
    squeezed, text = {marker: "".join(marker.split()) for marker in markers}, ""
    while True:
        for marker, wanted in squeezed.items():
            before = _without_ending(text, wanted)
            if before is not None and accept(before.strip(), marker):
                return before.strip(), marker
        text += yield


def _without_ending(text: str, ending: str) -> str | None:
    for character in reversed(ending):
        text = text.rstrip()
        if not text.endswith(character):
            return None
        text = text[:-1]
    return text
