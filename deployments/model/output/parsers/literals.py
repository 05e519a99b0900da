"""Reads a value that is written in JSON or in Python, and emits it as JSON."""

import contextlib
import json
from collections.abc import Callable

from deployments.model.output.parsers.reading import Characters, Reader

# Chat templates print values as Python does, so models learn these spellings.
_JSON_FOR_PYTHON_WORD = {"True": "true", "False": "false", "None": "null"}
_DIGITS_OF_PYTHON_ESCAPE = {"x": 2, "U": 8}
_LETTERS_OF_JSON_ESCAPES = '"\\/bfnrtu'


class LiteralReader:
    """`[True, 'a']` gives `[true, "a"]`. JSON passes through unchanged."""

    def __init__(
        self, characters: Characters, emit: Callable[[str], None], *, careless_quotes: bool = False
    ) -> None:
        """With `careless_quotes`, `'it's'` is one string."""
        self._careless_quotes = careless_quotes
        self._characters = characters
        self._emit = emit

    def read(self) -> Reader[None]:
        first = yield from self._characters.peek_past_whitespace()
        if first in "{[\"'":
            yield from self._read_enclosed()
        else:
            yield from self._read_number_or_word()

    def _read_number_or_word(self) -> Reader[None]:
        word = ""
        character = yield
        while character.isalnum() or character in "+-.":
            word += character
            character = yield
        self._emit(_JSON_FOR_PYTHON_WORD.get(word, word))
        self._characters.put_back(character)

    def _read_enclosed(self) -> Reader[None]:
        """Reads an object, a list or a string."""
        depth = 0
        while True:
            character = yield
            if character in "\"'":
                yield from self._read_rest_of_string(quote=character)
            elif character in "TFN":
                self._characters.put_back(character)
                yield from self._read_number_or_word()
            else:
                self._emit(character)
            if character in "{[":
                depth += 1
            elif character in "}]":
                depth -= 1
            if depth == 0:
                return

    def _read_rest_of_string(self, quote: str) -> Reader[None]:
        self._emit('"')
        while (character := (yield)) != quote or (yield from self._string_goes_on(quote)):
            if character == "\\":
                yield from self._read_rest_of_escape()
            elif character == '"' or character < " ":
                self._emit(json_escaped(character))
            else:
                self._emit(character)
        self._emit('"')

    def _string_goes_on(self, quote: str) -> Reader[bool]:
        """Looks past a quote that is not escaped. `_careless_pattern` is the grammar's side."""
        if not self._careless_quotes:
            return False
        following = yield
        if following == " ":
            following += yield
        self._characters.put_back(following)
        return following == quote or (following[-1].isascii() and following[-1].isalnum())

    def _read_rest_of_escape(self) -> Reader[None]:
        letter = yield
        if letter == "'":
            self._emit(letter)
        elif letter in _DIGITS_OF_PYTHON_ESCAPE:
            digits = ""
            for _ in range(_DIGITS_OF_PYTHON_ESCAPE[letter]):
                digits += yield
            self._emit(json_escaped(chr(int(digits, 16))))
        elif letter in _LETTERS_OF_JSON_ESCAPES:
            self._emit("\\" + letter)
        else:
            # As in Python, a backslash that escapes nothing stands for itself.
            self._emit(json_escaped("\\" + letter))


def json_escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def literal_as_json(text: str) -> str | None:
    """Converts a whole text. Returns None if it is not exactly one value."""
    pieces: list[str] = []
    characters = Characters()

    def read_all() -> Reader[None]:
        yield from LiteralReader(characters, pieces.append).read()
        while True:
            pieces.append((yield))

    reader = read_all()
    next(reader)
    with contextlib.suppress(ValueError, OverflowError, RecursionError):
        # The space shows where a number ends.
        characters.feed(reader, text + " ")
        converted = "".join(pieces).strip()
        # Python reads words such as NaN, which JSON lacks.
        json.dumps(json.loads(converted), allow_nan=False)
        return converted
    return None
