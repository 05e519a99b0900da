"""Gives sequences their KV cache blocks, reusing the blocks of prefixes that are already cached."""

from dataclasses import replace

from deployments.engine.cache.block_pool import BlockPool, hash_block, hash_scope
from deployments.engine.sequence import Sequence


class BlockTables:
    """Keeps each sequence's block table, `Sequence.blocks`, consistent with the pool."""

    def __init__(self, pool: BlockPool, block_tokens: int, shares_prefixes: bool) -> None:
        self._pool = pool
        self._block_tokens = block_tokens
        self._shares_prefixes = shares_prefixes

    def blocks_for(self, tokens: int) -> int:
        """How many blocks hold this many tokens."""
        return (tokens + self._block_tokens - 1) // self._block_tokens

    def missing(self, sequence: Sequence, tokens: int) -> int:
        """How many more blocks the sequence needs in order to hold this many tokens."""
        return self.blocks_for(tokens) - len(sequence.blocks)

    def capacity(self, sequence: Sequence) -> int:
        """How many tokens fit in the blocks that the sequence holds."""
        return len(sequence.blocks) * self._block_tokens

    def cached_prefix(self, sequence: Sequence) -> list[int]:
        """The blocks in the prefix cache that hold the sequence's leading tokens."""
        hits: list[int] = []
        if not self._shares_prefixes:
            return hits
        for index in range(sequence.reusable_tokens // self._block_tokens):
            block = self._pool.find(self._block_hash(sequence, index))
            if block is None:
                break
            hits.append(block)
        return hits

    def start(self, sequence: Sequence, hits: list[int]) -> None:
        """Begins the sequence's table with its `cached_prefix`, which counts as computed."""
        for block in hits:
            self._pool.share(block)
        sequence.blocks = hits
        sequence.published_blocks = len(hits)
        sequence.computed = len(hits) * self._block_tokens
        if sequence.cached_tokens is None:
            sequence.cached_tokens = sequence.computed

    def grow(self, sequence: Sequence, blocks: int) -> None:
        for _ in range(blocks):
            sequence.blocks.append(self._pool.allocate())

    def advance(self, sequence: Sequence, end: int) -> None:
        """Counts the tokens before `end` as computed, and publishes the blocks that they fill."""
        known_tokens = end
        if sequence.awaits_token:
            # A block that ends in a placeholder cannot be hashed until the real token is known.
            known_tokens = min(end, len(sequence.tokens) - 1)
        full_blocks = known_tokens // self._block_tokens
        if self._shares_prefixes:
            for index in range(sequence.published_blocks, full_blocks):
                self._pool.publish(sequence.blocks[index], self._block_hash(sequence, index))
        sequence.computed = end
        sequence.published_blocks = full_blocks

    def release(self, sequence: Sequence) -> None:
        """Frees all that the sequence has cached, in blocks or in the plain runner's own cache."""
        self._pool.release(sequence.blocks)
        # A step that is already planned still uses the old block table and the old state, so
        # both are replaced here and not emptied.
        sequence.blocks = []
        sequence.own_state = replace(sequence.own_state, cache=None)
        sequence.computed = 0

    def _block_hash(self, sequence: Sequence, index: int) -> bytes:
        hashes = sequence.block_hashes
        while len(hashes) <= index:
            parent = hashes[-1] if hashes else hash_scope(sequence.cache_scope)
            start = len(hashes) * self._block_tokens
            hashes.append(hash_block(parent, sequence.tokens[start : start + self._block_tokens]))
        return hashes[index]
