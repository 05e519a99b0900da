"""Decides which tokens each step computes: the least served tenant first, under one token budget."""

from collections import Counter, deque
from dataclasses import replace
from typing import NamedTuple

from deployments.engine.cache.block_pool import BlockPool, hash_block, hash_scope
from deployments.engine.scheduling.fairness import Counters
from deployments.engine.scheduling.waiting import WaitingQueue
from deployments.engine.sequence import Sequence

# How far ahead a tenant may get, in weighted tokens, on a place that cannot be divided.
_TURN_TOKENS = 512


class Chunk(NamedTuple):
    """The positions from `start` up to `end` of a sequence."""

    sequence: Sequence
    start: int
    end: int


class Scheduler:
    def __init__(
        self,
        pool: BlockPool,
        block_tokens: int,
        max_sequences: int,
        step_tokens: int,
        shares_prefixes: bool = True,
        splits_prompts: bool = True,
    ) -> None:
        self._shares_prefixes = shares_prefixes
        self._splits_prompts = splits_prompts
        self.pool = pool
        self.running: list[Sequence] = []
        self.waiting = WaitingQueue()
        self.preemptions = 0
        self._counters = Counters()
        self._block_tokens = block_tokens
        self._max_sequences = max_sequences
        self.step_tokens = step_tokens

    @property
    def idle(self) -> bool:
        return not self.running and not self.waiting

    def add(self, sequence: Sequence) -> None:
        longest = sequence.prompt_length + sequence.params.max_tokens
        if self._blocks_for(longest) > self.pool.size:
            raise ValueError(f"a sequence of {longest} tokens can never fit the KV cache")
        self.waiting.add(sequence)
        self._counters.join(sequence.tenant)

    def remove(self, sequence: Sequence) -> None:
        """Ends a sequence at any stage. Removing it again does nothing."""
        if sequence in self.waiting:
            self.waiting.remove(sequence)
        elif sequence in self.running:
            self.running.remove(sequence)
            self._release(sequence)
        else:
            return
        self._counters.leave(sequence.tenant)

    def schedule(self) -> list[Chunk]:
        """Plans a step and counts it as computed. If it then fails, the caller must call `abandon_step`.

        Blocks are published as they are planned, so requests that arrive together share a prefix even
        within one step.
        """
        self._make_way()
        chunks: list[Chunk] = []
        budget = self.step_tokens
        # Those that need a single token come first, so that no prompt makes a running stream wait.
        unplanned = deque(
            sorted(self.running, key=lambda each: (each.behind > 1, self._served(each)))
        )
        while budget > 0 and (sequence := self._next(unplanned)):
            indivisible = (
                sequence.own_state.media_tokens if self._splits_prompts else len(sequence.tokens)
            )
            end = min(len(sequence.tokens), max(sequence.computed + budget, indivisible))
            if not self._make_room(sequence, end, unplanned):
                break
            chunks.append(Chunk(sequence, sequence.computed, end))
            budget -= end - sequence.computed
            self._advance(sequence, end)
        return chunks

    def reserve(self, sequence: Sequence, guesses: int) -> int:
        """Room for guessed tokens, as far as blocks are spare. Returns how many fit."""
        spare = max(0, self.pool.available - len(self.running))
        needed = self._blocks_for(len(sequence.tokens) + guesses) - len(sequence.blocks)
        sequence.blocks += [self.pool.allocate() for _ in range(min(needed, spare))]
        return min(guesses, len(sequence.blocks) * self._block_tokens - len(sequence.tokens))

    def confirm(self, sequence: Sequence) -> None:
        """Its newest token was guessed, and so has been computed already."""
        self._advance(sequence, sequence.computed + 1)

    def abandon_step(self) -> list[Sequence]:
        """Drops the running sequences, and the prefix cache, which may name blocks that were never filled."""
        dropped = list(self.running)
        for sequence in dropped:
            self.remove(sequence)
        self.pool.forget_prefixes()
        return dropped

    def _served(self, sequence: Sequence) -> float:
        return self._counters.served[sequence.tenant]

    def _next(self, unplanned: deque[Sequence]) -> Sequence | None:
        """The next that is running, unless a tenant who has been served less is waiting and fits."""
        if not unplanned or unplanned[0].behind > 1:
            newcomer = self._newcomer()
            is_due = newcomer and (
                not unplanned or self._served(newcomer) < self._served(unplanned[0])
            )
            if newcomer and is_due and self._admit(newcomer):
                return newcomer
        return unplanned.popleft() if unplanned else None

    def _newcomer(self) -> Sequence | None:
        if not self.waiting.by_tenant:
            return None
        tenant = min(self.waiting.by_tenant, key=self._counters.served.__getitem__)
        return self.waiting.by_tenant[tenant].next({running.request for running in self.running})

    def _make_way(self) -> None:
        while (
            self.running
            and (newcomer := self._newcomer())
            and self._hits_if_it_fits(newcomer) is None
        ):
            if (victim := self._over_its_share(newcomer) or self._greedy_sibling(newcomer)) is None:
                return
            self._preempt(victim)

    def _over_its_share(self, newcomer: Sequence) -> Sequence | None:
        """The newest sequence of a tenant that has been served more, and would still hold more places."""
        if not self._counters.contended:
            return None
        places, own, served = (
            Counter(each.tenant for each in self.running),
            newcomer.tenant,
            self._counters.served,
        )
        rivals = [tenant for tenant in places if served[tenant] > served[own]]
        if (
            rival := max(rivals, key=lambda tenant: places[tenant] / tenant.weight, default=None)
        ) is None:
            return None
        if places[own]:
            is_over = (places[rival] - 1) / rival.weight >= (places[own] + 1) / own.weight
        else:
            is_over = places[rival] > 1 or served[rival] - served[own] > _TURN_TOKENS
        return (
            next(each for each in reversed(self.running) if each.tenant == rival)
            if is_over
            else None
        )

    def _greedy_sibling(self, newcomer: Sequence) -> Sequence | None:
        """Within a tenant, a request that runs several sequences gives some up for one that runs none."""
        counts = Counter(each.request for each in self.running if each.tenant == newcomer.tenant)
        greediest, count = counts.most_common(1)[0] if counts else (None, 0)
        if count < 2 or newcomer.request in counts:
            return None
        return next(each for each in reversed(self.running) if each.request == greediest)

    def _hits_if_it_fits(self, sequence: Sequence) -> list[int] | None:
        """Its cached blocks, if there is a slot and room for all its known tokens."""
        if len(self.running) >= self._max_sequences:
            return None
        hits = self._cached_prefix(sequence)
        in_use = sum(self.pool.references(block) > 0 for block in hits)
        # A spare block for each running sequence keeps a newcomer from being preempted at once.
        promised = sum(
            max(1, self._blocks_for(len(each.tokens)) - len(each.blocks)) for each in self.running
        )
        return (
            hits
            if self._blocks_for(len(sequence.tokens)) - in_use + promised <= self.pool.available
            else None
        )

    def _admit(self, sequence: Sequence) -> bool:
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
        for index in range(
            sequence.reusable_tokens // self._block_tokens if self._shares_prefixes else 0
        ):
            block = self.pool.find(self._block_hash(sequence, index))
            if block is None:
                break
            hits.append(block)
        return hits

    def _make_room(self, sequence: Sequence, end: int, unplanned: deque[Sequence]) -> bool:
        """Gives the sequence blocks up to `end`, preempting the last in line. False if that was the sequence itself."""
        needed = self._blocks_for(end) - len(sequence.blocks)
        while needed > self.pool.available:
            victim = unplanned.pop() if unplanned else sequence
            self._preempt(victim)
            if victim is sequence:
                return False
        sequence.blocks += [self.pool.allocate() for _ in range(needed)]
        return True

    def _preempt(self, sequence: Sequence) -> None:
        self.running.remove(sequence)
        self._release(sequence)
        self.waiting.add(sequence, first=True)
        self.preemptions += 1

    def _advance(self, sequence: Sequence, end: int) -> None:
        self._counters.charge(sequence, sequence.computed, end)
        known_blocks = min(end, len(sequence.tokens) - sequence.awaits_token) // self._block_tokens
        for index in (
            range(sequence.published_blocks, known_blocks) if self._shares_prefixes else ()
        ):
            self.pool.publish(sequence.blocks[index], self._block_hash(sequence, index))
        sequence.computed, sequence.published_blocks = end, known_blocks

    def _release(self, sequence: Sequence) -> None:
        self.pool.release(sequence.blocks)
        sequence.blocks, sequence.computed = [], 0
        sequence.own_state = replace(
            sequence.own_state, cache=None
        )  # a step that is planned keeps the old one

    def _block_hash(self, sequence: Sequence, index: int) -> bytes:
        hashes, size = sequence.block_hashes, self._block_tokens
        while len(hashes) <= index:
            parent, start = (
                hashes[-1] if hashes else hash_scope(sequence.cache_scope),
                len(hashes) * size,
            )
            hashes.append(hash_block(parent, sequence.tokens[start : start + size]))
        return hashes[index]

    def _blocks_for(self, tokens: int) -> int:
        return -(-tokens // self._block_tokens)
