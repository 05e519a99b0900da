"""Reads arguments that are written as pairs, and emits them as a JSON object."""

import json
import re
from collections.abc import Callable
from dataclasses import replace

from deployments.model.output.argument_types import (
    ValueTypes,
    object_branches,
    schema_of_argument,
)
from deployments.model.output.formats import Delimiters, KeyValueFormat
from deployments.model.output.parsers.literals import LiteralReader, json_escaped, literal_as_json
from deployments.model.output.parsers.reading import (
    Characters,
    Reader,
    any_spacing,
    read_pattern,
    read_until,
)
from deployments.model.output.schemas import (
    Schema,
    SchemaDocument,
    allows_extra_arguments,
    properties_of,
    required_of,
)
from deployments.model.output.stops import StopMatcher

_NULL_WORDS = ("null", "None")


class KeyValueReader:
    """In Gemma's format, `days:3,hot:true}` gives `{"days": 3, "hot": true}`."""

    def __init__(
        self, pairs: KeyValueFormat, characters: Characters, emit: Callable[[str], None]
    ) -> None:
        self._pairs = pairs
        self._characters = characters
        self._emit = emit
        self._literals = LiteralReader(characters, emit, careless_quotes=pairs.careless_quotes)

    def read(self, document: SchemaDocument) -> Reader[None]:
        branches = object_branches(document, document.root)
        if len(branches) > 1 and not self._pairs.shows_types:
            yield from self._read_and_choose_branch(document, branches)
            return
        self._emit("{")
        comma = ""
        while (key := (yield from self._read_key(branches))) is not None:
            self._emit(f'{comma}"{json_escaped(key)}": ')
            comma = ", "
            if self._pairs.shows_types:
                yield from self._read_marked_value()
            else:
                types = ValueTypes(document, schema_of_argument(branches[0], key))
                yield from self._read_unmarked_value(types)
        self._emit("}")

    def _read_key(self, branches: list[Schema]) -> Reader[str | None]:
        """Returns None at the end of the arguments."""
        pairs = self._pairs
        before_key = re.compile(any_spacing(pairs.separator + pairs.around_key.open))
        before_first_key = re.compile(any_spacing(pairs.around_key.open))

        def key_in(text: str) -> str:
            start = before_key.match(text) or before_first_key.match(text)
            return text[start.end() :].strip() if start else ""

        def is_real_marker(text: str, marker: str) -> bool:
            """Tells a marker from the same characters inside a key, as in the key `xml:lang`."""
            if marker == pairs.close:
                return not text
            key = key_in(text)
            return bool(key) and any(_takes_key(branch, key) for branch in branches)

        markers = (pairs.close, pairs.around_key.close)
        text, marker = yield from read_until(*markers, accept=is_real_marker)
        if marker == pairs.close:
            return None
        return (yield from self._read_rest_of_key(key_in(text), branches))

    def _read_rest_of_key(self, key: str, branches: list[Schema]) -> Reader[str]:
        """Reads on if a longer key is listed, such as `xml:lang` where `xml` is a key too."""
        closer = self._pairs.around_key.close
        start = key + closer
        names = [name for branch in branches for name in properties_of(branch)]
        rests = [name.removeprefix(start) + closer for name in names if name.startswith(start)]
        rest = yield from self._characters.take_if(*rests)
        if rest is None:
            return key
        return (yield from self._read_rest_of_key(start + rest.removesuffix(closer), branches))

    def _read_marked_value(self) -> Reader[None]:
        """Reads a value whose delimiters show its type."""
        pairs = self._pairs
        for around in (pairs.around_special_string, pairs.around_string):
            if around and (yield from self._characters.take_if(around.open)) is not None:
                yield from self._stream_text(around)
                return
        yield from read_pattern(pairs.around_json.open)
        if pairs.nested == "pairs":
            yield from self._read_nested_value()
        else:
            yield from self._literals.read()
        yield from read_pattern(pairs.around_json.close)

    def _read_nested_value(self) -> Reader[None]:
        """Reads a value such as `[{city:<|"|>Oslo<|"|>}]`."""
        yield from self._characters.peek_past_whitespace()
        opener = yield from self._characters.take_if("[", "{")
        if opener == "[":
            yield from self._read_rest_of_list()
        elif opener is None:
            yield from self._literals.read()
        elif (yield from self._characters.peek_past_whitespace()) == '"':
            # The grammar falls back to JSON for an object whose schema the format cannot enforce.
            self._characters.put_back(opener)
            yield from self._literals.read()
        else:
            inner = KeyValueReader(replace(self._pairs, close="}"), self._characters, self._emit)
            yield from inner.read(SchemaDocument({}, strict=False))

    def _read_rest_of_list(self) -> Reader[None]:
        self._emit("[")
        while (character := (yield)) != "]":
            if character in ", \n\t":
                self._emit(character)
            else:
                self._characters.put_back(character)
                yield from self._read_marked_value()
        self._emit("]")

    def _read_unmarked_value(self, types: ValueTypes) -> Reader[None]:
        """Reads a value whose type only the schema tells."""
        if types.strings:
            around = yield from self._read_string_opener()
            if types.is_text_or_null:
                yield from self._stream_text(around, nullable=types.allows_null)
                return
            opener = yield from self._characters.take_if(*types.container_openers)
            if opener is None:
                text = yield from _read_whole_text(around)
                self._emit(_as_json(text, types) or _quoted(text))
                return
            self._characters.put_back(opener)
        yield from self._literals.read()
        yield from read_pattern(self._pairs.around_json.close)

    def _read_string_opener(self) -> Reader[Delimiters]:
        special = self._pairs.around_special_string
        if special and (yield from self._characters.take_if(special.open)) is not None:
            return special
        assert self._pairs.around_string is not None
        yield from self._characters.take_if(self._pairs.around_string.open)
        return self._pairs.around_string

    def _read_and_choose_branch(
        self, document: SchemaDocument, branches: list[Schema]
    ) -> Reader[None]:
        """Emits nothing until the end, as a later argument may decide the type of an earlier."""
        texts = {}
        while (key := (yield from self._read_key(branches))) is not None:
            around = yield from self._read_string_opener()
            texts[key] = yield from _read_whole_text(around)
        readings = (_read_by_branch(texts, document, branch) for branch in branches)
        as_strings = {key: _quoted(text) for key, text in texts.items()}
        values = next((each for each in readings if each is not None), as_strings)
        members = [f"{_quoted(key)}: {value}" for key, value in values.items()]
        self._emit("{" + ", ".join(members) + "}")

    def _stream_text(self, around: Delimiters, *, nullable: bool = False) -> Reader[None]:
        """Reads unescaped text up to its closing delimiter, and emits it as a JSON string.

        If the value is `nullable`, the texts `null` and `None` become JSON's null. Nothing is
        emitted while the text may still turn out to be one of them.
        """
        end = _end_of_text(around)
        text = ""
        while True:
            text += end.add((yield))
            may_be_null = nullable and any(word.startswith(text) for word in _NULL_WORDS)
            if end.matched or not may_be_null:
                break
        if nullable and text in _NULL_WORDS:
            self._emit("null")
            return
        self._emit('"' + json_escaped(text))
        while not end.matched:
            self._emit(json_escaped(end.add((yield))))
        self._emit('"')


def _end_of_text(around: Delimiters) -> StopMatcher:
    return StopMatcher((around.close, around.close.strip()))


def _read_whole_text(around: Delimiters) -> Reader[str]:
    end = _end_of_text(around)
    pieces = []
    while not end.matched:
        pieces.append(end.add((yield)))
    return "".join(pieces)


def _takes_key(branch: Schema, key: str) -> bool:
    return key in properties_of(branch) or allows_extra_arguments(branch)


def _read_by_branch(
    texts: dict[str, str], document: SchemaDocument, branch: Schema
) -> dict[str, str] | None:
    """The JSON of each argument as this branch of the schema reads it, or None if it cannot."""
    if not texts.keys() >= set(required_of(branch)):
        return None
    values = {}
    for key, text in texts.items():
        value = _as_json(text, ValueTypes(document, schema_of_argument(branch, key)))
        if value is None or not _takes_key(branch, key):
            return None
        values[key] = value
    return values


def _as_json(text: str, types: ValueTypes) -> str | None:
    """Reads a text as a number, a list and so on if the schema allows, and else as a string."""
    if types.lists_text(text):
        return _quoted(text)
    converted = literal_as_json(text)
    if converted is not None:
        value = json.loads(converted)
        # Where text needs no quotes, any quotes and spaces are part of the text.
        is_text = types.has_free_text and (isinstance(value, str) or text != text.strip())
        if types.may_be(value) and not is_text:
            return converted
    return _quoted(text) if types.has_free_text else None


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
