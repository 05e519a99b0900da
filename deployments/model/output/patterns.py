"""The fixed texts of a tool-call format, which may have slots and optional parts.

`⟪[CALL_ID]⟦id⟧⟫[ARGS]` stands for both `[ARGS]` and `[CALL_ID]a1b2c3d4e[ARGS]`. The parser and the
grammar each turn a pattern into a regex, by way of `pattern_regex`.
"""

import re
from collections.abc import Callable

CALL_ID = "⟦id⟧"
"""An id that the model makes up. Clients get Rayloom's own id instead."""
INDEX = "⟦index⟧"
"""The number of the call within its reply."""
NAME = "⟦name⟧"
"""The tool's name, where a format repeats it."""
TYPE = "⟦type⟧"
"""The type of a value that is not a string."""
SPACE = "⟦space⟧"
"""A space that the model may not leave out."""

MARKER = r"<[^<>\s]{1,64}>|\[/?[A-Z_]{2,64}\]"
"""Matches a tag such as `<tool_call>` or `[ARGS]`."""

_REGEX_OF_SYMBOL = {
    CALL_ID: "[A-Za-z0-9_-]{1,64}",
    INDEX: "[0-9]{1,4}",
    TYPE: "(?:number|integer|boolean|null|array|object)",
    SPACE: "[ ]",
    "⟪": "(?:",
    "⟫": ")?",
}
_SYMBOL = re.compile(r"(⟦\w+⟧|⟪|⟫)")
_OPTIONAL_PART = re.compile("⟪[^⟪⟫]*⟫")


def optional(pattern: str) -> str:
    return f"⟪{pattern}⟫"


def pattern_regex(pattern: str, regex_of_text: Callable[[str], str], name_regex: str = "") -> str:
    """Writes a pattern as a regex. `regex_of_text` does that for the text between its symbols."""
    regex_of_symbol = _REGEX_OF_SYMBOL | {NAME: name_regex}
    parts = []
    for part in _SYMBOL.split(pattern):
        if part in regex_of_symbol:
            parts.append(regex_of_symbol[part])
        else:
            parts.append(regex_of_text(part))
    return "".join(parts)


def filled(pattern: str, name: str = "", index: int = 0, value_type: str = "") -> str:
    """The shortest text that the pattern stands for."""
    values = {CALL_ID: f"call{index:05}", INDEX: str(index), NAME: name, TYPE: value_type}
    values[SPACE] = " "
    required = _OPTIONAL_PART.sub("", pattern)
    return _SYMBOL.sub(lambda symbol: values.get(symbol[0], ""), required)


def fixed_start(pattern: str) -> str:
    """The text before the pattern's first slot or optional part."""
    return _SYMBOL.split(pattern)[0]


def has_open_end(pattern: str) -> bool:
    """Whether only the character that follows the pattern shows that it has ended."""
    return not _SYMBOL.split(pattern)[-1].strip()
