"""Gives sequences room in every kind of cache that the model has, reusing cached prefixes."""

from dataclasses import replace

from deployments.engine.cache.block_pool import BlockPool
from deployments.engine.cache.block_tables import BlockTables
from deployments.engine.cache.part import CachePart, Hit
from deployments.engine.cache.prefixes import Prefixes
from deployments.engine.cache.state_slots import StateSlots
from deployments.engine.cache.window_tables import WindowTables
from deployments.engine.sequence import Sequence
from deployments.kernels.batch import Placement
from deployments.kernels.cache import BLOCK_TOKENS, CacheNeeds, CacheSizes


class CacheManager:
    """The scheduler's one view of the cache. It knows the model only by its `CacheNeeds`."""

    def __init__(
        self,
        needs: CacheNeeds,
        sizes: CacheSizes,
        longest_chunk: int,
        shares_prefixes: bool = True,
        block_tokens: int = BLOCK_TOKENS,
    ) -> None:
        self.sizes = sizes
        self._shares_prefixes = shares_prefixes
        self._prefixes = Prefixes(block_tokens)
        # Even a model without such layers has these tables, as they record which prefixes it saw.
        self._blocks = BlockTables(sizes.blocks, self._prefixes)
        self._windows = None
        if needs.window_block_bytes:
            size = sizes.window_blocks
            self._windows = WindowTables(size, self._prefixes, needs.window, longest_chunk)
        self._states = None
        if needs.state_bytes:
            self._states = StateSlots(sizes.state_slots, self._prefixes, shares_prefixes)
        self._parts: list[CachePart] = [
            part for part in (self._blocks, self._windows, self._states) if part
        ]
        self._kv_pools = [self._blocks.pool] if needs.block_bytes or not self._windows else []
        if self._windows:
            self._kv_pools.append(self._windows.pool)
        self.placements: dict[Sequence, Placement] = {}
        """Where each running sequence's cache is during the step that was planned last."""
        # A step can admit a whole batch, so no admission may loop over the running sequences.
        self._promised: list[int] | None = None
        """For each part, what the running sequences are promised. None if it must be added up."""

    @property
    def pools(self) -> list[BlockPool]:
        return [part.pool for part in self._parts]

    @property
    def kv_blocks(self) -> int:
        return sum(pool.size for pool in self._kv_pools)

    @property
    def kv_blocks_used(self) -> int:
        return sum(pool.size - pool.available for pool in self._kv_pools)

    def could_ever_hold(self, tokens: int) -> bool:
        return all(part.most_needed(tokens) <= part.pool.size for part in self._parts)

    def hit_if_it_fits(self, sequence: Sequence) -> Hit | None:
        """A waiting sequence's hit in the prefix cache, or None if it cannot be admitted yet.

        Admission takes room for all of the sequence's known tokens.
        """
        hit = self._longest_hit(sequence)
        if self._states and not self._states.is_ready(sequence, hit):
            return None
        if self._promised is None:
            self._promised = [sum(map(part.promised_to, self.placements)) for part in self._parts]
        for part, promised in zip(self._parts, self._promised, strict=True):
            if part.needed_to_start(sequence, hit) + promised > part.pool.available:
                return None
        return hit

    def awaits_snapshot(self, sequence: Sequence) -> bool:
        """Whether a waiting sequence cannot start in this step, however much room is made."""
        if self._states is None:
            return False
        return not self._states.is_ready(sequence, self._longest_hit(sequence))

    def start(self, sequence: Sequence, hit: Hit) -> None:
        """Admits a sequence. Its cached prefix counts as computed."""
        for part in self._parts:
            part.start(sequence, hit)
        window_blocks = self._windows.table_of(sequence) if self._windows else ()
        placement = Placement(sequence.blocks, window_blocks, own_state=sequence.own_state)
        self.placements[sequence] = placement
        sequence.published_blocks = hit.blocks
        sequence.computed = hit.blocks * self._prefixes.block_tokens
        if sequence.cached_tokens is None:
            sequence.cached_tokens = sequence.computed
        self._add_to_promised(sequence, +1)

    def grow(self, sequence: Sequence, end: int, leave_free: int = 0) -> bool:
        """Makes room for the sequence's tokens up to `end`. Returns False if there is too little.

        The sequence takes no block unless `leave_free` more of that kind remain.
        """
        growing = []
        for part in self._parts:
            missing = part.missing(sequence, end)
            if missing <= 0:
                continue
            if missing + leave_free > part.pool.available:
                return False
            growing.append(part)
        if growing:
            self._add_to_promised(sequence, -1)
            for part in growing:
                part.grow(sequence, end)
            self._add_to_promised(sequence, +1)
        return True

    def has_free_blocks(self, count: int) -> bool:
        """Whether this many sequences could each take one more block of every kind."""
        if self._windows and self._windows.pool.available < count:
            return False
        return self._blocks.pool.available >= count

    def begin_step(self) -> None:
        """Frees what the steps so far have left behind."""
        self._promised = None
        if self._windows:
            self._windows.free_passed()

    def advance(self, sequence: Sequence, end: int) -> None:
        """Counts the tokens before `end` as computed, and publishes the blocks that they fill."""
        if self._states:
            self.placements[sequence] = self._states.place(sequence, end, self.placements[sequence])
        sequence.computed = end
        sequence.steady_until = self._steady_until(sequence)
        # A block that ends in a placeholder cannot be hashed until the real token is known.
        known_tokens = min(end, len(sequence.tokens) - sequence.awaits_token)
        full_blocks = known_tokens // self._prefixes.block_tokens
        if self._shares_prefixes and full_blocks > sequence.published_blocks:
            for part in self._parts:
                part.publish(sequence, range(sequence.published_blocks, full_blocks))
        sequence.published_blocks = full_blocks

    def finish_step(self) -> None:
        """Call this when a step has been planned."""
        if self._states:
            self._states.finish_step()

    def release(self, sequence: Sequence) -> None:
        """Frees all that the sequence has cached, here or in the plain runner's own cache."""
        for part in self._parts:
            part.release(sequence)
        del self.placements[sequence]
        self._promised = None
        # A step that is already planned still uses the old state, so it is replaced, not emptied.
        sequence.own_state = replace(sequence.own_state, cache=None)
        sequence.image_features = {}
        sequence.computed = 0
        sequence.steady_until = 0

    def forget_prefixes(self) -> None:
        """Empties the prefix cache. Sequences keep what they hold."""
        for part in self._parts:
            part.pool.forget_prefixes()

    def _steady_until(self, sequence: Sequence) -> int:
        """How far the sequence can decode from here without `grow` and `advance`.

        A block's first token needs a new block. Its last token fills the block, which is then
        published, and may be where a snapshot is taken. The tokens between change nothing.
        """
        placement = self.placements[sequence]
        if placement.snapshots or placement.read_slot != placement.write_slot:
            return 0
        block_end = self._prefixes.blocks_for(sequence.computed) * self._prefixes.block_tokens
        # When steps are planned ahead, a block is published with the next one's first token.
        publishes_late = sequence.awaits_token and not self._states
        return block_end if publishes_late else block_end - 1

    def _longest_hit(self, sequence: Sequence) -> Hit:
        if not self._shares_prefixes:
            return Hit(0, 0)
        reusable = sequence.reusable_tokens // self._prefixes.block_tokens
        branch = self._blocks.longest_hit(sequence, reusable)
        # When one kind of cache shortens the hit, the new end may not suit another kind.
        blocks = branch
        while True:
            hits = [part.longest_hit(sequence, blocks) for part in self._parts[1:]]
            if all(hit == blocks for hit in hits):
                return Hit(blocks, branch)
            blocks = min(hits)

    def _add_to_promised(self, sequence: Sequence, sign: int) -> None:
        if self._promised is not None:
            for index, part in enumerate(self._parts):
                self._promised[index] += sign * part.promised_to(sequence)
