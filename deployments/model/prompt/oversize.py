"""Recognizes a prompt that is far too long, without tokenizing all of it.

A tokenizer needs over a hundred bytes of memory for each character, and a request can be thousands
of times as long as a model's context. The checks here cost time and memory in proportion to a limit
of tokens, whatever the prompt's size. A prompt that passes them is cheap enough to tokenize whole.
"""

from collections.abc import Iterator
from typing import Any

from deployments.contracts.requests import Chat
from deployments.model.tokens.vocabulary import Vocabulary
from deployments.model.workers import Job

# Prose has about four characters a token. Only runs of spaces or dashes come near this many.
_MOST_CHARACTERS_PER_TOKEN = 16
_CHARACTERS_ALWAYS_ALLOWED = 2**18
# A chat may hold more than its template shows, such as the reasoning of earlier turns.
_HIDDEN_TEXT_FACTOR = 4
_MOST_VALUES_PER_TOKEN = 4
_VALUES_ALWAYS_ALLOWED = 2**12
_MOST_VALUES = 2**20

# A token has at least one byte, so a text within this many bytes a token is never far too long.
_UNCHECKED_BYTES_PER_TOKEN = 4
_SMALLEST_CHUNK = 2**10
_LARGEST_CHUNK = 2**13
# Cutting a text into chunks splits words, which adds tokens. The count makes up for that with an
# allowance for each cut, and a margin on the limit.
_TOKENS_ADDED_BY_CUT = 8
_MARGIN = 1.25


class OversizeError(Exception):
    """A prompt is too long to tokenize. The message completes "The prompt has ..."."""


def most_characters(limit: int) -> int:
    """The length of the longest text that is tokenized under a limit of tokens."""
    return max(_CHARACTERS_ALWAYS_ALLOWED, _MOST_CHARACTERS_PER_TOKEN * limit)


def require_renderable(chat: Chat, limit: int) -> None:
    """Raises OversizeError for a chat that is too large to give to a chat template."""
    character_limit = _HIDDEN_TEXT_FACTOR * most_characters(limit)
    value_limit = min(_VALUES_ALWAYS_ALLOWED + _MOST_VALUES_PER_TOKEN * limit, _MOST_VALUES)
    characters = 0
    for count, text in enumerate(texts_in(chat), start=1):
        characters += len(text)
        if characters > character_limit:
            raise OversizeError(f"more than {character_limit} characters")
        if count > value_limit:
            raise OversizeError(f"more than {value_limit} JSON keys and values")


def require_tokenizable(vocabulary: Vocabulary, text: str, limit: int) -> Job[None]:
    """Raises OversizeError for a text that is far past a limit of tokens."""
    readable = text[: most_characters(limit)]
    if (yield from _characters_past_limit(vocabulary, readable, limit, from_end=False)):
        raise OversizeError(f"more than {limit} tokens")
    if len(readable) < len(text):
        raise OversizeError(f"more than {len(readable)} characters")


def start_of(vocabulary: Vocabulary, text: str, limit: int) -> Job[str]:
    """Shortens a text to a start that still holds the text's first `limit` tokens."""
    readable = text[: most_characters(limit)]
    length = yield from _characters_past_limit(vocabulary, readable, limit, from_end=False)
    return readable[:length]


def end_of(vocabulary: Vocabulary, text: str, limit: int) -> Job[str]:
    """Shortens a text to an end that still holds the text's last `limit` tokens."""
    readable = text[-most_characters(limit) :]
    length = yield from _characters_past_limit(vocabulary, readable, limit, from_end=True)
    return readable[-length:] if length else readable


def texts_in(chat: Chat) -> Iterator[str]:
    """Yields a text for each key and value that the chat's template is given, at any depth.

    The text of a list or an object is empty, as its contents are yielded separately.
    """
    tools = [] if chat.tool_choice.mode == "none" else chat.tools
    unread: list[Iterator[Any]] = [
        iter(chat.messages),
        (vars(tool) for tool in tools),
        iter([chat.template_kwargs]),
    ]
    while unread:
        for value in unread.pop():
            if isinstance(value, dict):
                unread += [iter(value), iter(value.values())]
                yield ""
            elif isinstance(value, list):
                unread.append(iter(value))
                yield ""
            else:
                yield str(value)


def _characters_past_limit(
    vocabulary: Vocabulary, text: str, limit: int, *, from_end: bool
) -> Job[int | None]:
    """Reads a text in chunks until it is well past `limit` tokens, and returns the length read.

    Returns None if the whole text is within a few times the limit.
    """
    is_small = len(text.encode(errors="replace")) <= _UNCHECKED_BYTES_PER_TOKEN * limit
    if is_small or len(text) <= _SMALLEST_CHUNK:
        return None
    chunk_size = min(max(limit, _SMALLEST_CHUNK), _LARGEST_CHUNK)
    tokens = 0
    for read in range(0, len(text), chunk_size):
        if from_end:
            chunk = text[-read - chunk_size : len(text) - read]
        else:
            chunk = text[read : read + chunk_size]
        # Unlike `encode`, the batch methods release the GIL.
        (encoding,) = vocabulary.backend.encode_batch_fast([chunk], add_special_tokens=False)
        tokens += max(0, len(encoding) - _TOKENS_ADDED_BY_CUT)
        if tokens > _MARGIN * limit:
            return read + len(chunk)
        yield
    return None
