"""The means by which the parsers of tool calls read text that is still being written.

A reader is a generator that is sent one character at a time: `character = yield` waits for the
next. It therefore reads like a parser of a whole string, and how the text was split into tokens
cannot affect it.
"""

import functools
import re
from collections import deque
from collections.abc import Callable, Generator
from typing import TypeVar

from deployments.model.output.patterns import pattern_regex

_Result = TypeVar("_Result")
Reader = Generator[None, str, _Result]


class Characters:
    """Feeds a reader, which may put back what it has read too far."""

    def __init__(self) -> None:
        self._unread: deque[str] = deque()

    def feed(self, reader: Reader[None], text: str) -> None:
        self._unread.extend(text)
        while self._unread:
            reader.send(self._unread.popleft())

    def put_back(self, text: str) -> None:
        self._unread.extendleft(reversed(text))

    def take_if(self, *texts: str) -> Reader[str | None]:
        """Reads whichever of the texts comes next and returns it, or else reads nothing."""
        seen = ""
        while seen not in texts:
            if not any(text.startswith(seen) for text in texts):
                self.put_back(seen)
                return None
            seen += yield
        return seen

    def peek_past_whitespace(self) -> Reader[str]:
        """Reads any whitespace, and returns the next character without reading that."""
        while True:
            character = yield
            if not character.isspace():
                self.put_back(character)
                return character


def without_whitespace(text: str) -> str:
    return "".join(text.split())


@functools.cache
def any_spacing(pattern: str, name_regex: str = "") -> str:
    """A regex for a format's pattern, with any whitespace before each of its characters."""

    def regex_of_text(text: str) -> str:
        return "".join(r"\s*" + re.escape(character) for character in without_whitespace(text))

    return pattern_regex(pattern, regex_of_text, name_regex)


def read_pattern(pattern: str) -> Reader[None]:
    """Reads the pattern, however the model spaced it. A grammar has made sure that it is next."""
    regex = re.compile(any_spacing(pattern))
    text = ""
    while not regex.fullmatch(text):
        text += yield


def read_until(*markers: str, accept: Callable[[str, str], bool]) -> Reader[tuple[str, str]]:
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
