"""Decides which tokens each step computes: first come, first served, under one token budget."""

from collections import Counter
from typing import NamedTuple

from deployments.engine.block_pool import BlockPool, hash_block, hash_scope
from deployments.engine.sequence import Sequence
from deployments.engine.waiting import WaitingQueue


class Chunk(NamedTuple):
    """The positions from `start` up to `end` of a sequence."""

    sequence: Sequence
    start: int
    end: int


class Scheduler:
    def __init__(self, pool: BlockPool, block_tokens: int, max_sequences: int, step_tokens: int) -> None:
        self.pool = pool
        self.running: list[Sequence] = []
        self.waiting = WaitingQueue()
        self.preemptions = 0
        self._block_tokens = block_tokens
        self._max_sequences = max_sequences
        self._step_tokens = step_tokens

    @property
    def idle(self) -> bool:
        return not self.running and not self.waiting

    def add(self, sequence: Sequence) -> None:
        longest = sequence.prompt_length + sequence.params.max_tokens
        if self._blocks_for(longest) > self.pool.size:
            raise ValueError(f"a sequence of {longest} tokens can never fit the KV cache")
        self.waiting.add(sequence)

    def remove(self, sequence: Sequence) -> None:
        """Ends a sequence at any stage. Removing it again does nothing."""
        if sequence in self.waiting:
            self.waiting.remove(sequence)
        elif sequence in self.running:
            self.running.remove(sequence)
            self._release(sequence)

    def schedule(self) -> list[Chunk]:
        """Plans a step and counts it as computed. If it then fails, the caller must call `abandon_step`.

        Blocks are published as they are planned, so requests that arrive together share a prefix even
        within one step.
        """
        self._make_way()
        chunks: list[Chunk] = []
        budget = self._step_tokens
        while budget and (len(chunks) < len(self.running) or self._admit()):
            sequence = self.running[len(chunks)]
            end = min(len(sequence.tokens), sequence.computed + budget)
            if not self._make_room(sequence, end):
                break
            chunks.append(Chunk(sequence, sequence.computed, end))
            budget -= end - sequence.computed
            self._advance(sequence, end)
        return chunks

    def abandon_step(self) -> list[Sequence]:
        """Drops the running sequences, and the prefix cache, which may name blocks that were never filled."""
        dropped = list(self.running)
        for sequence in dropped:
            self.remove(sequence)
        self.pool.forget_prefixes()
        return dropped

    def _make_way(self) -> None:
        """A request that runs several sequences gives some up for one that runs none."""
        while self.waiting and self.running:
            served = Counter(sequence.request for sequence in self.running)
            ((greediest, count),), newcomer = served.most_common(1), self.waiting.next(served)
            if count == 1 or newcomer.request in served or self._hits_if_it_fits(newcomer) is not None:
                return
            self._preempt(next(sequence for sequence in reversed(self.running) if sequence.request == greediest))

    def _hits_if_it_fits(self, sequence: Sequence) -> list[int] | None:
        """Its cached blocks, if there is a slot and room for all its known tokens."""
        if len(self.running) >= self._max_sequences:
            return None
        hits = self._cached_prefix(sequence)
        in_use = sum(self.pool.references(block) > 0 for block in hits)
        # A spare block for each running sequence keeps a newcomer from being preempted at once.
        needed = self._blocks_for(len(sequence.tokens)) - in_use + len(self.running)
        return hits if needed <= self.pool.available else None

    def _admit(self) -> bool:
        if not self.waiting:
            return False
        sequence = self.waiting.next({running.request for running in self.running})
        if (hits := self._hits_if_it_fits(sequence)) is None:
            return False
        self.waiting.remove(sequence)
        self.running.append(sequence)
        for block in hits:
            self.pool.share(block)
        sequence.blocks, sequence.published_blocks = hits, len(hits)
        sequence.computed = len(hits) * self._block_tokens
        if sequence.cached_tokens is None:
            sequence.cached_tokens = sequence.computed
        return True

    def _cached_prefix(self, sequence: Sequence) -> list[int]:
        hits = []
        for index in range(sequence.reusable_tokens // self._block_tokens):
            block = self.pool.find(self._block_hash(sequence, index))
            if block is None:
                break
            hits.append(block)
        return hits

    def _make_room(self, sequence: Sequence, end: int) -> bool:
        """Gives the sequence blocks up to `end`, preempting the newest. False if that was the sequence itself."""
        needed = self._blocks_for(end) - len(sequence.blocks)
        while needed > self.pool.available:
            victim = self.running[-1]
            self._preempt(victim)
            if victim is sequence:
                return False
        sequence.blocks += [self.pool.allocate() for _ in range(needed)]
        return True

    def _preempt(self, sequence: Sequence) -> None:
        self.remove(sequence)
        self.waiting.add(sequence, first=True)
        self.preemptions += 1

    def _advance(self, sequence: Sequence, end: int) -> None:
        known_blocks = min(end, len(sequence.tokens) - sequence.awaits_token) // self._block_tokens
        for index in range(sequence.published_blocks, known_blocks):
            self.pool.publish(sequence.blocks[index], self._block_hash(sequence, index))
        sequence.computed, sequence.published_blocks = end, known_blocks

    def _release(self, sequence: Sequence) -> None:
        self.pool.release(sequence.blocks)
        sequence.blocks, sequence.computed = [], 0

    def _block_hash(self, sequence: Sequence, index: int) -> bytes:
        hashes, size = sequence.block_hashes, self._block_tokens
        while len(hashes) <= index:
            parent, start = hashes[-1] if hashes else hash_scope(sequence.cache_scope), len(hashes) * size
            hashes.append(hash_block(parent, sequence.tokens[start : start + size]))
        return hashes[index]

    def _blocks_for(self, tokens: int) -> int:
        return -(-tokens // self._block_tokens)
