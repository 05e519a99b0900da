"""Hashes a prompt's prefixes without a tokenizer, so the router can tell who has seen them."""

import hashlib
from collections.abc import Iterator
from itertools import pairwise

from deployments.contracts.requests import Chat, GenerationRequest, Prompt, Text

_PIECE_CHARACTERS = 128
_PIECE_TOKEN_IDS = 32
# A shorter prefix would not fill one block of a replica's KV cache, so it cannot give a hit.
_SHORTEST_PREFIX_CHARACTERS = 64
# A prompt is hashed in pieces. This many are of equal size. Each later one grows with the text
# before it, so that a long prompt needs few hashes.
_EQUAL_PIECES = 32
_MOST_PREFIXES = 128


def prefix_hashes(request: GenerationRequest) -> list[bytes]:
    """From the shortest prefix to the longest. Prompts that begin alike share the first few."""
    digest = hashlib.blake2b(request.cache_scope.encode(), digest_size=8)
    if request.adapter:
        # A replica's cache of a prompt is of use only to the weights that computed it.
        digest.update(f"\0{request.adapter.version}\0".encode())
    hashes = []
    length = 0
    for piece in _pieces(request.prompts[0]):
        digest.update(piece.encode())
        length += len(piece)
        if length >= _SHORTEST_PREFIX_CHARACTERS:
            hashes.append(digest.digest())
    if len(hashes) <= _MOST_PREFIXES:
        return hashes
    # The first hashes match a shared system message, and the last ones a conversation's last turn.
    half = _MOST_PREFIXES // 2
    return hashes[:half] + hashes[-half:]


def _pieces(prompt: Prompt) -> Iterator[str]:
    if isinstance(prompt, Chat):
        yield from _chat_pieces(prompt)
        return
    # What follows the last boundary is left out, as no piece of a longer prompt would end there.
    if isinstance(prompt, Text):
        for start, end in pairwise(_boundaries(len(prompt.text), _PIECE_CHARACTERS)):
            yield prompt.text[start:end]
    else:
        for start, end in pairwise(_boundaries(len(prompt), _PIECE_TOKEN_IDS)):
            yield str(prompt[start:end])


def _chat_pieces(chat: Chat) -> Iterator[str]:
    # Chat templates list the tools near the start, so chats with different tools share no prefix.
    if chat.tools:
        yield str(chat.tools)
    for message in chat.messages:
        text = f"{message['role']}\n{message['content']}{message.get('tool_calls', '')}"
        for start, end in pairwise([*_boundaries(len(text), _PIECE_CHARACTERS), len(text)]):
            yield text[start:end]


def _boundaries(length: int, piece_size: int) -> list[int]:
    """Where pieces begin and end. The places do not depend on `length`, only their number does."""
    boundaries = []
    position = 0
    while position <= length:
        boundaries.append(position)
        position += max(piece_size, position // _EQUAL_PIECES)
    return boundaries
