"""The KV blocks of the sliding layers. A sequence holds only those that its window still covers."""

from dataclasses import dataclass

from deployments.engine.cache.block_pool import BlockPool
from deployments.engine.cache.part import CachePart, Hit
from deployments.engine.cache.prefixes import Prefixes
from deployments.engine.sequence import Sequence

# A table keeps an entry for each freed block, so that a position still finds its block by
# division. Kernels never use what such an entry points to.
_FREED = 0


@dataclass
class _Table:
    blocks: list[int]
    passed: int
    """How many leading entries the window has passed."""
    lasting: list[range]
    """The blocks from which a later request is likely to resume."""


def most_window_blocks(window: int, longest_chunk: int, block_tokens: int) -> int:
    """The most blocks that one sequence holds: a window and a chunk, starting within a block."""
    return (window + longest_chunk) // block_tokens + 2


class WindowTables(CachePart):
    """A freed block stays in the prefix cache until it is evicted.

    Most blocks that a window passes are of no use to anyone, and those are evicted first. Otherwise
    one long prompt would push out the last windows of all other conversations.
    """

    def __init__(self, size: int, prefixes: Prefixes, window: int, longest_chunk: int) -> None:
        self.pool = BlockPool(size)
        self._prefixes = prefixes
        self._window = window
        self._most_held = most_window_blocks(window, longest_chunk, prefixes.block_tokens)
        self._tables: dict[Sequence, _Table] = {}

    def table_of(self, sequence: Sequence) -> list[int]:
        return self._tables[sequence].blocks

    def free_passed(self) -> None:
        """Frees the blocks that each sequence's next token no longer sees.

        Call this before planning a step. Straight after, the step's own chunks still read them.
        """
        block_tokens = self._prefixes.block_tokens
        for sequence, table in self._tables.items():
            first_visible = sequence.computed - self._window + 1
            while (table.passed + 1) * block_tokens <= first_visible:
                self._free_oldest(table)

    def longest_hit(self, sequence: Sequence, most_blocks: int) -> int:
        """A prefix can be resumed if the blocks of its last window are cached."""
        length = most_blocks
        index = most_blocks - 1
        while index >= self._window_before(length).start:
            if self._prefixes.hash_up_to(sequence, index) not in self.pool:
                length = index
            index -= 1
        return length

    def most_needed(self, tokens: int) -> int:
        return min(self._prefixes.blocks_for(tokens), self._most_held)

    def needed_to_start(self, sequence: Sequence, hit: Hit) -> int:
        window = self._window_before(hit.blocks)
        shared = self.pool.count_held(sequence.block_hashes[window.start : window.stop])
        return self._peak(sequence, window.start) - shared

    def promised_to(self, sequence: Sequence) -> int:
        table = self._tables[sequence]
        held = len(table.blocks) - table.passed
        return max(1, self._peak(sequence, table.passed) - held)

    def start(self, sequence: Sequence, hit: Hit) -> None:
        window = self._window_before(hit.blocks)
        cached = map(self.pool.share, sequence.block_hashes[window.start : window.stop])
        # A next turn, or another question, parts from this prompt somewhere near its end.
        near_end = self._first_visible_block(sequence.prompt_length - self._window)
        prompt_end = range(near_end, self._prefixes.blocks_for(sequence.prompt_length))
        lasting = [window, self._window_before(hit.branch), prompt_end]
        blocks = [_FREED] * window.start + list(cached)
        self._tables[sequence] = _Table(blocks, window.start, lasting)

    def missing(self, sequence: Sequence, end: int) -> int:
        return self._prefixes.blocks_for(end) - len(self._tables[sequence].blocks)

    def grow(self, sequence: Sequence, end: int) -> None:
        for _ in range(self.missing(sequence, end)):
            self._tables[sequence].blocks.append(self.pool.allocate())

    def publish(self, sequence: Sequence, blocks: range) -> None:
        table = self._tables[sequence]
        for index in range(max(blocks.start, table.passed), blocks.stop):
            self.pool.publish(table.blocks[index], self._prefixes.hash_up_to(sequence, index))

    def release(self, sequence: Sequence) -> None:
        table = self._tables.pop(sequence)
        self.pool.release(table.blocks[table.passed :])

    def _free_oldest(self, table: _Table) -> None:
        index = table.passed
        self.pool.release([table.blocks[index]])
        if not any(index in blocks for blocks in table.lasting):
            self.pool.evict_first(table.blocks[index])
        table.blocks[index] = _FREED
        table.passed += 1

    def _first_visible_block(self, position: int) -> int:
        return max(0, position - self._window + 1) // self._prefixes.block_tokens

    def _window_before(self, blocks: int) -> range:
        """The blocks that the first token after a prefix of this many blocks sees."""
        return range(self._first_visible_block(blocks * self._prefixes.block_tokens), blocks)

    def _peak(self, sequence: Sequence, passed: int) -> int:
        """The most blocks that the sequence holds while it computes its known tokens."""
        return min(self._prefixes.blocks_for(len(sequence.tokens)) - passed, self._most_held)
