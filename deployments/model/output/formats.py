"""Describes how a model writes reasoning and tool calls.

The parsers and the grammars are both driven by these descriptions. A format's fixed texts are
patterns (see patterns.py). A model may leave out their whitespace, except around a string value.
"""

import json
from collections.abc import Iterable
from dataclasses import astuple, dataclass, field, replace
from typing import Any, Literal, NamedTuple

from deployments.model.output.patterns import filled

NamedCall = tuple[str, dict[str, Any]]
"""A tool's name, and the arguments that it is called with."""

_TYPE_NAMES = {bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}


class Delimiters(NamedTuple):
    """The texts that stand before and after something."""

    open: str
    close: str

    def wrap(self, text: str) -> str:
        return self.open + text + self.close


NO_DELIMITERS = Delimiters("", "")


@dataclass(frozen=True)
class KeyValueFormat:
    """Describes arguments that are not a JSON object, but a list of pairs.

    For example, Gemma 4 writes `city:<|"|>Oslo<|"|>,days:3}`.
    """

    around_key: Delimiters
    around_string: Delimiters | None
    """Encloses a string, which is not escaped. None means quotes and escapes, as in Python."""
    around_json: Delimiters
    """Encloses every other value."""
    separator: str
    close: str
    """Follows the last argument."""
    nested: Literal["json", "python", "pairs"] = "json"
    """How lists and objects are written: `["a"]`, `['a']`, or with this format's own delimiters."""
    around_special_string: Delimiters | None = None
    """Encloses a string that has characters such as `<`, in a format that sets those apart."""
    careless_quotes: bool = False
    """Whether a string in quotes may have quotes and backslashes that are not escaped."""

    @property
    def shows_types(self) -> bool:
        """Whether the text tells a string from other values. If not, only the schema does."""
        if self.around_string is None:
            return True
        return self.around_string.open.strip() != self.around_json.open.strip()

    def write(self, arguments: dict[str, Any]) -> str:
        pairs = [
            self.around_key.wrap(key) + self._write_value(value) for key, value in arguments.items()
        ]
        return self.separator.join(pairs) + self.close

    def can_spell(self, key: str) -> bool:
        """False for a key that could not be told from the markup around it."""
        looks_like_end = not self.around_key.open and key.startswith(self.close.strip())
        return bool(key) and key == key.strip() and not looks_like_end

    def _write_value(self, value: Any) -> str:
        if isinstance(value, str) and self.around_string:
            return self.around_string.wrap(value)
        if self.nested == "pairs" and isinstance(value, list):
            return "[" + ",".join(map(self._write_value, value)) + "]"
        if self.nested == "pairs" and isinstance(value, dict):
            return "{" + replace(self, close="}").write(value)
        opener = filled(self.around_json.open, value_type=_TYPE_NAMES.get(type(value), "null"))
        if self.nested == "python":
            return opener + repr(value) + self.around_json.close
        return opener + json.dumps(value, ensure_ascii=False) + self.around_json.close


@dataclass(frozen=True)
class ToolCallFormat:
    """Describes the fixed texts around the names and arguments of a reply's tool calls.

        [TOOL_CALLS] [{"name": "f", "arguments": {}}, {"name": "g", "arguments": {}}]
        |-trigger--||-prefix---| |--after_name--|  |--between--| |--after_name--|  end

    The parts repeat from `between` for each further call.
    """

    name: str
    triggers: dict[str, str]
    """Maps each text that shows that the calls have begun to its prefix before the first name."""
    after_name: str
    between: str | None
    """None if a reply can have only one call."""
    end: str
    key_values: KeyValueFormat | None = None
    """How the arguments are written, or None if they are a JSON object."""
    closing_markers: tuple[str, ...] = ()
    """Markup that is dropped from the content if the model writes it outside a call."""
    start_triggers: dict[str, str] = field(default_factory=dict)
    """Triggers that count only at the start of the answer, and only with a tool's name after them.

    They have no marker, and so could not be told from JSON in the middle of a sentence.
    """

    @property
    def all_triggers(self) -> dict[str, str]:
        return self.triggers | self.start_triggers

    @property
    def all_text(self) -> str:
        """Every fixed text of the format in one string, to look for special tokens in."""
        return repr(astuple(self))

    def write(self, calls: list[NamedCall]) -> str:
        """Writes calls as the model would."""
        trigger, prefix = next(iter(self.all_triggers.items()))
        between = self.between or f"{self.end}\n{trigger}{prefix}"
        text = ""
        for index, (name, arguments) in enumerate(calls):
            before_name = between if index else trigger + prefix
            text += filled(before_name + name + self.after_name, name, index)
            text += self._write_arguments(arguments)
        return text + filled(self.end)

    def stopping_at(self, end_tokens: Iterable[str]) -> "ToolCallFormat":
        """Leaves out what a model cannot write, because one of these tokens ends its reply."""
        end = self.end
        between = self.between
        for token in end_tokens:
            end = end.partition(token)[0]
            if between and token in between:
                between = None
        if (end, between) == (self.end, self.between):
            return self
        return replace(self, end=end, between=between)

    def _write_arguments(self, arguments: Any) -> str:
        if self.key_values:
            return self.key_values.write(arguments if isinstance(arguments, dict) else {})
        return json.dumps(arguments, ensure_ascii=False)


@dataclass(frozen=True)
class TurnFormat:
    """Describes the markup of an assistant's turn, apart from its tool calls.

    Command R's turns have every part, each with its own marker:

        <|START_THINKING|>Hm.<|END_THINKING|><|START_RESPONSE|>Hi<|END_RESPONSE|><|END_OF_TURN_TOKEN|>
    """

    reasoning_tags: Delimiters | None = None
    before_reasoning: str = ""
    """The whitespace that the model writes before it opens its reasoning."""
    reasoning_repeats: bool = False
    """Whether one block of reasoning may follow another."""
    answer_opener: str = ""
    other_markers: tuple[str, ...] = ()
    """Further markup that is dropped from the content, such as the marker that closes it."""
    end_markers: tuple[str, ...] = ()
    """What ends a turn, and then what ends a turn with calls, if that differs."""

    @property
    def dropped_markers(self) -> tuple[str, ...]:
        """All that is never part of the content."""
        markers = (*(self.reasoning_tags or ()), self.answer_opener, *self.other_markers)
        return tuple(marker for marker in markers if marker)
