"""Which blocks of a cache are in use, and which prefixes they hold."""

from collections import OrderedDict
from collections.abc import Iterable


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

    def __contains__(self, digest: bytes) -> bool:
        """Whether a block was published with this hash, and has not been evicted."""
        return digest in self._block_of_hash

    def count_held(self, digests: Iterable[bytes]) -> int:
        """How many of these cached blocks are held, so that sharing them uses up no free block."""
        return sum(self._references[self._block_of_hash[digest]] > 0 for digest in digests)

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

    def share(self, digest: bytes) -> int:
        """Takes one more reference to the cached block with this hash, and returns the block."""
        block = self._block_of_hash[digest]
        self._evictable.pop(block, None)
        self._references[block] += 1
        return block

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

    def evict_first(self, block: int) -> None:
        """Puts a released block ahead of all other cached blocks for eviction."""
        if block in self._evictable:
            self._evictable.move_to_end(block, last=False)

    def forget(self, digest: bytes) -> None:
        """Takes one prefix out of the cache, if it is still there."""
        block = self._block_of_hash.pop(digest, None)
        if block is None:
            return
        del self._hash_of_block[block]
        if block in self._evictable:
            del self._evictable[block]
            self._empty.append(block)

    def forget_prefixes(self) -> None:
        """Empties the prefix cache. Sequences keep the blocks that they hold."""
        self._empty += self._evictable
        self._evictable.clear()
        self._block_of_hash.clear()
        self._hash_of_block.clear()
