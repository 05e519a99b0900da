"""Names each prefix of a sequence that ends at a block's edge, so that later ones can find it."""

import hashlib
from array import array

from deployments.engine.sequence import Sequence


def hash_root(sequence: Sequence) -> bytes:
    """The parent hash of a sequence's first block, which keeps cache scopes and adapters apart."""
    scope = hashlib.blake2b(sequence.cache_scope.encode(), digest_size=16, person=b"scope").digest()
    if sequence.adapter is None:
        return scope
    contents = scope + sequence.adapter.version.encode()
    return hashlib.blake2b(contents, digest_size=16, person=b"adapter").digest()


def hash_block(parent: bytes, tokens: list[int], images: bytes = b"") -> bytes:
    """Names a block by its tokens and images and, through `parent`, by all that came before.

    The hash is cryptographic, because a collision would give one client another client's text.
    """
    contents = parent + array("i", tokens).tobytes() + images
    return hashlib.blake2b(contents, digest_size=16).digest()


class Prefixes:
    """Works out block counts and prefix hashes for one size of block."""

    def __init__(self, block_tokens: int) -> None:
        self.block_tokens = block_tokens

    def blocks_for(self, tokens: int) -> int:
        """How many blocks hold this many tokens."""
        return (tokens + self.block_tokens - 1) // self.block_tokens

    def hash_up_to(self, sequence: Sequence, block: int) -> bytes:
        """The name of the sequence's prefix that ends with the block at this index."""
        hashes = sequence.block_hashes
        while len(hashes) <= block:
            parent = hashes[-1] if hashes else hash_root(sequence)
            start = len(hashes) * self.block_tokens
            end = start + self.block_tokens
            # All images have the same placeholder tokens, so the tokens alone do not name a block.
            images = sequence.images.digests_between(start, end) if sequence.images else b""
            hashes.append(hash_block(parent, sequence.tokens[start:end], images))
        return hashes[block]
