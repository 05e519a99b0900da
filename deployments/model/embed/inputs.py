"""Turns a request's texts into the token ids and type ids that an encoder reads."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

from deployments.contracts.failures import invalid
from deployments.contracts.requests import EncodeRequest
from deployments.engine.encoder import EncoderInput
from deployments.model.embed.loading import LoadedEncoder
from deployments.model.prompt.admission import TokenTotal, require_known_ids
from deployments.model.prompt.oversize import most_characters, start_of
from deployments.model.workers import Job

# Inputs are tokenized in groups of about this many characters. The tokenizer spreads a group over
# its own threads, which serve callers in order of arrival, so a group must be small.
_CHARACTERS_PER_PIECE = 2**14
_INPUTS_PER_PIECE = 128


class _Slot(NamedTuple):
    """A place in an encoder's input, for either a special token or all of one text."""

    text_index: int | None
    """Which text goes here, or None if `token_id` does."""
    token_id: int
    type_id: int


class Layout:
    """Where a tokenizer puts its special tokens around one text, or around a pair of texts.

    Inputs are assembled here because the tokenizer's own truncation is too costly for a pair: it
    also builds every combination of the parts that it cuts off.
    """

    def __init__(self, backend: Any, texts: int) -> None:
        sample = backend.encode(*["a"] * texts)
        self._slots: list[_Slot] = []
        for slot in map(_Slot, sample.sequence_ids, sample.ids, sample.type_ids):
            previous_text = self._slots[-1].text_index if self._slots else None
            if slot.text_index is None or slot.text_index != previous_text:
                self._slots.append(slot)
        self.special_tokens = sum(slot.text_index is None for slot in self._slots)

    def fill(self, texts: list[list[int]]) -> EncoderInput:
        """Takes the tokens of each text, and puts the special tokens around them."""
        token_ids: list[int] = []
        type_ids: list[int] = []
        for slot in self._slots:
            part = [slot.token_id] if slot.text_index is None else texts[slot.text_index]
            token_ids += part
            type_ids += [slot.type_id] * len(part)
        return token_ids, type_ids


# A replica has one tokenizer, and lays out either one text or two.
_layout_of = functools.lru_cache(maxsize=2)(Layout)


class InputEncoder:
    """Tokenizes the inputs of one request, and holds each to the request's limit of tokens."""

    def __init__(self, model: LoadedEncoder, request: EncodeRequest) -> None:
        """Raises RequestError if the limit is too small for any input."""
        self._model = model
        self._request = request
        self._queries = [] if request.query is None else [request.query]
        self._layout = _layout_of(model.vocabulary.backend, texts=len(self._queries) + 1)
        self._limit = min(model.context, request.truncate_to or model.context)
        self._room = self._limit - self._layout.special_tokens
        if self._room <= len(self._queries):
            message = f"A limit of {self._limit} tokens leaves no room for text."
            raise invalid(message, "truncate_prompt_tokens")
        truncate = model.truncate if request.truncate is None else request.truncate
        self._may_truncate = truncate or bool(request.truncate_to)
        self._most_characters = most_characters(self._limit) - len(model.prefix)

    def encode(self) -> Job[list[EncoderInput]]:
        """Raises RequestError for the first input that the model cannot take."""
        query_ids = yield from self._tokenize(self._queries)
        total = TokenTotal(self._model.context, self._request.param)
        encoded: list[EncoderInput] = []
        for group in _in_groups(self._request.inputs):
            yield
            texts = [given for given in group if isinstance(given, str)]
            tokenized = iter((yield from self._tokenize(texts)))
            for given in group:
                param = f"{self._request.param}[{len(encoded)}]"
                if isinstance(given, str):
                    token_ids, type_ids = self._fit_text(given, next(tokenized), query_ids, param)
                else:
                    token_ids, type_ids = self._fit_ids(given, param)
                if not token_ids:
                    raise invalid(f"{param} is empty.", param)
                total.add(len(token_ids))
                encoded.append((token_ids, type_ids))
        return encoded

    def _tokenize(self, texts: list[str]) -> Job[list[list[int]]]:
        """Of a text that is far past the limit, only the start is tokenized."""
        model = self._model
        starts = []
        for text in texts:
            prepared = model.prefix + text[: self._most_characters]
            if model.lower_case:
                prepared = prepared.lower()
            starts.append((yield from start_of(model.vocabulary, prepared, self._limit)))
        if not starts:
            return []
        encodings = model.vocabulary.backend.encode_batch_fast(starts, add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def _fit_text(
        self, text: str, text_ids: list[int], query_ids: list[list[int]], param: str
    ) -> EncoderInput:
        parts = [*query_ids, text_ids]
        length = self._layout.special_tokens + sum(map(len, parts))
        characters_dropped = max(map(len, [text, *self._queries])) > self._most_characters
        if length > self._limit or characters_dropped:
            self._require_truncation(length, param)
        return self._layout.fill(_shortened(parts, self._room))

    def _fit_ids(self, token_ids: list[int], param: str) -> EncoderInput:
        require_known_ids(token_ids, self._model.vocab_size, param)
        if len(token_ids) > self._limit:
            self._require_truncation(len(token_ids), param)
        kept = token_ids[: self._limit]
        return kept, [0] * len(kept)

    def _require_truncation(self, length: int, param: str) -> None:
        """Refuses an input that is too long, unless the request or the model allows cutting it."""
        if not self._may_truncate:
            message = (
                f"{param} has {length} tokens or more, but the limit is {self._limit}. "
                "Set truncation to auto to cut it."
            )
            raise invalid(message, param, "context_length_exceeded")


def _in_groups(inputs: list[str | list[int]]) -> Iterator[list[str | list[int]]]:
    """Splits the inputs into one group for each piece of work. A long input is a group alone."""
    group: list[str | list[int]] = []
    size = 0
    for given in inputs:
        is_full = size + len(given) > _CHARACTERS_PER_PIECE or len(group) == _INPUTS_PER_PIECE
        if group and is_full:
            yield group
            group = []
            size = 0
        group.append(given)
        size += len(given)
    yield group


def _shortened(parts: list[list[int]], room: int) -> list[list[int]]:
    """Cuts one text, or a pair of texts, down to `room` tokens in all.

    The longer text of a pair is cut first, as the tokenizers library does.
    """
    if len(parts) == 1:
        return [parts[0][:room]]
    first, second = parts
    if len(first) > len(second):
        second = second[: room // 2]
        first = first[: room - len(second)]
    else:
        first = first[: room // 2]
        second = second[: room - len(first)]
    return [first, second]
