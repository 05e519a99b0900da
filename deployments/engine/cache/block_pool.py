"""Which KV cache blocks are in use, and which prefixes they hold. No tensors live here."""

import hashlib
from array import array
from collections import OrderedDict


def hash_scope(scope: str) -> bytes:
    """The start of a chain of block hashes."""
    return hashlib.blake2b(scope.encode(), digest_size=16, person=b"scope").digest()


def hash_block(parent: bytes, tokens: list[int]) -> bytes:
    """Names a block by its tokens and all before them. Cryptographic, as a collision would serve foreign text."""
    return hashlib.blake2b(parent + array("i", tokens).tobytes(), digest_size=16).digest()


class BlockPool:
    """Reference-counted blocks. A released block keeps its hash, and is evicted least recently used first."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._references = [0] * size
        # A stack, so that memory already touched is used before more is.
        self._empty = list(reversed(range(size)))
        self._evictable: OrderedDict[int, None] = OrderedDict()
        self._block_of_hash: dict[bytes, int] = {}
        self._hash_of_block: dict[int, bytes] = {}

    @property
    def available(self) -> int:
        return len(self._empty) + len(self._evictable)

    def references(self, block: int) -> int:
        return self._references[block]

    def find(self, digest: bytes) -> int | None:
        return self._block_of_hash.get(digest)

    def allocate(self) -> int:
        if self._empty:
            block = self._empty.pop()
        else:
            block, _ = self._evictable.popitem(last=False)
            del self._block_of_hash[self._hash_of_block.pop(block)]
        self._references[block] = 1
        return block

    def share(self, block: int) -> None:
        self._evictable.pop(block, None)
        self._references[block] += 1

    def publish(self, block: int, digest: bytes) -> None:
        """Offers a full block to later requests, unless another already holds the same prefix."""
        if digest not in self._block_of_hash:
            self._block_of_hash[digest] = block
            self._hash_of_block[block] = digest

    def release(self, blocks: list[int]) -> None:
        # Last block first: a prefix is useless without its start, so the start is evicted last.
        for block in reversed(blocks):
            self._references[block] -= 1
            if self._references[block] == 0:
                if block in self._hash_of_block:
                    self._evictable[block] = None
                else:
                    self._empty.append(block)

    def forget_prefixes(self) -> None:
        self._empty += self._evictable
        self._evictable.clear()
        self._block_of_hash.clear()
        self._hash_of_block.clear()
