"""The KV blocks of the layers that see the whole context. A sequence holds them until it ends."""

from deployments.engine.cache.block_pool import BlockPool
from deployments.engine.cache.part import CachePart, Hit
from deployments.engine.cache.prefixes import Prefixes
from deployments.engine.sequence import Sequence


class BlockTables(CachePart):
    """Keeps each sequence's block table, `Sequence.blocks`, consistent with the pool."""

    def __init__(self, size: int, prefixes: Prefixes) -> None:
        self.pool = BlockPool(size)
        self._prefixes = prefixes

    def longest_hit(self, sequence: Sequence, most_blocks: int) -> int:
        for index in range(most_blocks):
            if self._prefixes.hash_up_to(sequence, index) not in self.pool:
                return index
        return most_blocks

    def most_needed(self, tokens: int) -> int:
        return self._prefixes.blocks_for(tokens)

    def needed_to_start(self, sequence: Sequence, hit: Hit) -> int:
        shared = self.pool.count_held(sequence.block_hashes[: hit.blocks])
        return self._prefixes.blocks_for(len(sequence.tokens)) - shared

    def promised_to(self, sequence: Sequence) -> int:
        # At least one block is left, so that a newcomer is not preempted as soon as it is admitted.
        return max(1, self.missing(sequence, len(sequence.tokens)))

    def start(self, sequence: Sequence, hit: Hit) -> None:
        sequence.blocks = list(map(self.pool.share, sequence.block_hashes[: hit.blocks]))

    def missing(self, sequence: Sequence, end: int) -> int:
        return self._prefixes.blocks_for(end) - len(sequence.blocks)

    def grow(self, sequence: Sequence, end: int) -> None:
        for _ in range(self.missing(sequence, end)):
            sequence.blocks.append(self.pool.allocate())

    def publish(self, sequence: Sequence, blocks: range) -> None:
        for index in blocks:
            self.pool.publish(sequence.blocks[index], self._prefixes.hash_up_to(sequence, index))

    def release(self, sequence: Sequence) -> None:
        self.pool.release(sequence.blocks)
        # A step that is already planned still uses the old table, so it is replaced, not emptied.
        sequence.blocks = []
