"""Which KV cache blocks are in use, and which prefixes they hold. No tensors live here."""

import hashlib
from array import array
from collections import OrderedDict


def hash_scope(scope: str) -> bytes:
    """The parent hash of a sequence's first block, which keeps cache scopes apart."""
    return hashlib.blake2b(scope.encode(), digest_size=16, person=b"scope").digest()


def hash_block(parent: bytes, tokens: list[int]) -> bytes:
    """Names a block by its own tokens and, through `parent`, by all the tokens before them.

    The hash is cryptographic, because a collision would give one client another client's text.
    """
    return hashlib.blake2b(parent + array("i", tokens).tobytes(), digest_size=16).digest()


class BlockPool:
    """Hands out reference-counted blocks, and finds blocks by the hash of their prefix.

    A released block keeps its hash, so a later request can reuse its contents. When no block is
    empty, the block that was released longest ago is evicted.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self._references = [0] * size
        # Empty blocks form a stack, so that memory already touched is reused before new memory.
        self._empty = list(reversed(range(size)))
        self._evictable: OrderedDict[int, None] = OrderedDict()
        self._block_of_hash: dict[bytes, int] = {}
        self._hash_of_block: dict[int, bytes] = {}

    @property
    def available(self) -> int:
        """How many blocks no sequence holds."""
        return len(self._empty) + len(self._evictable)

    def references(self, block: int) -> int:
        """How many sequences hold the block."""
        return self._references[block]

    def find(self, digest: bytes) -> int | None:
        """The block that was published with this hash, unless it has been evicted."""
        return self._block_of_hash.get(digest)

    def allocate(self) -> int:
        """Takes a block for one sequence. The caller must check `available` first."""
        if self._empty:
            block = self._empty.pop()
        else:
            block, _ = self._evictable.popitem(last=False)
            digest = self._hash_of_block.pop(block)
            del self._block_of_hash[digest]
        self._references[block] = 1
        return block

    def share(self, block: int) -> None:
        """Takes one more reference to a block that `find` returned."""
        self._evictable.pop(block, None)
        self._references[block] += 1

    def publish(self, block: int, digest: bytes) -> None:
        """Offers a full block to later requests, unless another block holds the same prefix."""
        if digest not in self._block_of_hash:
            self._block_of_hash[digest] = block
            self._hash_of_block[block] = digest

    def release(self, blocks: list[int]) -> None:
        """Drops one reference to each of a sequence's blocks."""
        # A cached prefix is useless without its first block, so that block must be evicted last.
        for block in reversed(blocks):
            self._references[block] -= 1
            if self._references[block] > 0:
                continue
            if block in self._hash_of_block:
                self._evictable[block] = None
            else:
                self._empty.append(block)

    def forget_prefixes(self) -> None:
        """Empties the prefix cache. Sequences keep the blocks that they hold."""
        self._empty += self._evictable
        self._evictable.clear()
        self._block_of_hash.clear()
        self._hash_of_block.clear()
