"""Names a prompt's prefixes without a tokenizer, so that the router can tell which replica has seen them."""

import hashlib
from collections.abc import Iterator
from itertools import pairwise

from deployments.contracts.requests import Chat, GenerationRequest, Prompt, Text

_BLOCK_CHARACTERS = 128
_FEWEST_CHARACTERS = 64
_BLOCK_IDS = 32
_EVEN_BLOCKS = 32
_MOST_PREFIXES = 128


def prefix_hashes(request: GenerationRequest) -> list[bytes]:
    """From the shortest prefix to the longest. Prompts that begin alike share the first few."""
    digest, hashes = hashlib.blake2b(request.cache_scope.encode(), digest_size=8), []
    length = 0
    for piece in _pieces(request.prompts[0]):
        digest.update(piece.encode())
        length += len(piece)
        if length >= _FEWEST_CHARACTERS:  # less would not fill a block of the cache
            hashes.append(digest.digest())
    half = _MOST_PREFIXES // 2
    return hashes if len(hashes) <= _MOST_PREFIXES else hashes[:half] + hashes[-half:]


def _pieces(prompt: Prompt) -> Iterator[str]:
    if isinstance(prompt, Chat):
        # Templates put tools near the start, where other tools would spoil the match.
        yield from [str(prompt.tools)] if prompt.tools else []
        for message in prompt.messages:
            text = f"{message['role']}\n{message['content']}{message.get('tool_calls', '')}"
            edges = _edges(len(text), _BLOCK_CHARACTERS)
            yield from (
                text[start:end] for start, end in zip(edges, [*edges[1:], None], strict=True)
            )
        return
    # The last, partial block is left out, as a longer prompt would not end there.
    whole, size = (
        (prompt.text, _BLOCK_CHARACTERS) if isinstance(prompt, Text) else (prompt, _BLOCK_IDS)
    )
    edges = _edges(len(whole), size)
    yield from (str(whole[start:end]) for start, end in pairwise(edges))


def _edges(length: int, size: int) -> list[int]:
    """Blocks grow with the text, so that a long one has few."""
    edges = [0]
    while (edge := edges[-1] + max(size, edges[-1] // _EVEN_BLOCKS)) <= length:
        edges.append(edge)
    return edges
