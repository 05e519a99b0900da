"""Parses tool calls while they are written, and streams their arguments as JSON."""

import re
from collections.abc import Iterable

from deployments.contracts.events import CallDelta, Delta
from deployments.contracts.requests import Tool
from deployments.model.output.formats import ToolCallFormat
from deployments.model.output.parsers.key_values import KeyValueReader
from deployments.model.output.parsers.literals import LiteralReader
from deployments.model.output.parsers.reading import Characters, Reader, any_spacing
from deployments.model.output.patterns import has_open_end
from deployments.model.output.schemas import SchemaDocument

_NAME_CHARACTERS = r"\w.:/-"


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
        self._characters = Characters()
        self._reader = self._read_calls(call_format.all_triggers[trigger])
        next(self._reader)

    def feed(self, text: str, delta: Delta) -> None:
        """Adds the names and pieces of arguments that this text completes to the delta."""
        self._delta = delta
        self._characters.feed(self._reader, text)

    def _emit(self, arguments: str) -> None:
        if arguments:
            self._delta.add_call(CallDelta(self._call_index, None, arguments))

    def _read_calls(self, before_name: str | None) -> Reader[None]:
        while before_name is not None:
            tool = yield from self._read_name(before_name)
            self._call_index += 1
            self._delta.add_call(CallDelta(self._call_index, tool.name, ""))
            if pairs := self._format.key_values:
                document = SchemaDocument(tool.parameters, strict=tool.strict)
                yield from KeyValueReader(pairs, self._characters, self._emit).read(document)
            else:
                yield from LiteralReader(self._characters, self._emit).read()
            before_name = self._format.between
        while True:
            yield

    def _read_name(self, before_name: str) -> Reader[Tool]:
        """Reads all that stands before a call's arguments."""
        after_name = self._format.after_name
        following = rf"\s*[^\s{_NAME_CHARACTERS}]" if has_open_end(after_name) else ""
        regex = re.compile(
            any_spacing(before_name)
            + rf"\s*(?P<name>[{_NAME_CHARACTERS}]+)"
            + any_spacing(after_name, name_regex="(?P=name)")
            + f"(?P<following>{following})"
        )
        text = ""
        while True:
            text += yield
            match = regex.fullmatch(text)
            if match and match["name"] in self._tools:
                self._characters.put_back(match["following"])
                return self._tools[match["name"]]
