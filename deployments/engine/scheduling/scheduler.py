"""Decides which tokens each step computes: the least served tenant's first, within one budget."""

from collections import Counter, deque
from collections.abc import Hashable
from typing import NamedTuple

from deployments.engine.cache.block_pool import BlockPool
from deployments.engine.cache.block_tables import BlockTables
from deployments.engine.scheduling.chunking import Chunking
from deployments.engine.scheduling.fairness import VirtualTokenCounters, choose_victim
from deployments.engine.scheduling.shared_scores import SharedPromptScores
from deployments.engine.scheduling.waiting import WaitingQueue
from deployments.engine.sequence import Sequence


class Chunk(NamedTuple):
    """The positions from `start` up to `end` of a sequence."""

    sequence: Sequence
    start: int
    end: int


class Scheduler:
    """Moves sequences between the waiting queue and the running batch, and plans each step.

    There are no prefill and decode phases. Each step gives the running sequences as many of their
    uncomputed tokens as `step_tokens` allows.
    """

    def __init__(
        self,
        pool: BlockPool,
        block_tokens: int,
        max_sequences: int,
        step_tokens: int,
        shares_prefixes: bool = True,
        chunking: Chunking | None = None,
        vocab_size: int | None = None,
    ) -> None:
        self.pool = pool
        self.step_tokens = step_tokens
        self.running: list[Sequence] = []
        self.waiting = WaitingQueue()
        self.preemptions = 0
        """How many sequences have been preempted for lack of KV cache blocks."""
        self.fairness_preemptions = 0
        """How many sequences have yielded their places in a full batch to other requests."""
        self._max_sequences = max_sequences
        self._vocab_size = vocab_size
        self._chunking = chunking or Chunking(step_tokens)
        self._tables = BlockTables(pool, block_tokens, shares_prefixes)
        self._counters = VirtualTokenCounters()
        self._shared_scores = SharedPromptScores()
        # A step can admit a whole batch, so no admission may loop over the running sequences.
        # These two attributes hold what such a loop would work out.
        self._running_requests: Counter[Hashable] = Counter()
        self._promised_blocks: int | None = None
        """The sum of `_blocks_promised_to` over the batch, or None if it must be worked out."""

    @property
    def idle(self) -> bool:
        return not self.running and not self.waiting

    def add(self, sequence: Sequence) -> None:
        """Queues a sequence. Raises ValueError for a sequence that could never run."""
        longest = sequence.prompt_length + sequence.params.max_tokens
        if self._tables.blocks_for(longest) > self.pool.size:
            raise ValueError(f"a sequence of {longest} tokens can never fit the KV cache")
        # A tokenizer can know tokens that its model lacks, and one of them would fail a whole
        # step. Image placeholders may lie outside the vocabulary, as images replace them.
        if self._vocab_size and not sequence.own_state.media:
            highest = max(sequence.tokens, default=0)
            if highest >= self._vocab_size:
                raise ValueError(
                    f"the prompt has the token {highest}, "
                    f"but the model has only {self._vocab_size} tokens"
                )
        self.waiting.add(sequence)
        self._counters.join(sequence.tenant)
        self._shared_scores.join(sequence)

    def remove(self, sequence: Sequence) -> None:
        """Ends a sequence at any stage. Removing the sequence again does nothing."""
        if sequence in self.waiting:
            self.waiting.remove(sequence)
        elif sequence in self.running:
            self._stop_running(sequence)
        else:
            return
        self._counters.leave(sequence.tenant)
        self._shared_scores.leave(sequence)

    def schedule(self) -> list[Chunk]:
        """Plans a step, and counts its tokens as computed.

        If the step then fails, the caller must call `abandon_step`. Blocks enter the prefix cache
        as they are planned, so requests that arrive together share a prefix within one step.
        """
        self._promised_blocks = None
        self._preempt_for_fairness()
        chunks: list[Chunk] = []
        budget = self.step_tokens
        has_prefill = False
        unplanned = deque(sorted(self.running, key=self._planning_order))
        while budget > 0:
            sequence = self._next_to_plan(unplanned)
            if sequence is None:
                break
            start = sequence.computed
            end = len(sequence.tokens)
            if end - start > 1:
                end = self._prefill_end(sequence, budget, is_first=not has_prefill)
                has_prefill = True
            if end == start or not self._allocate(sequence, end, unplanned):
                break
            chunks.append(Chunk(sequence, start, end))
            budget -= self._chunking.cost(sequence, start, end)
            self._advance(sequence, end)
            if end < len(sequence.tokens):
                # The prompt is unfinished, so stop even if budget is left. Another choice of the
                # same request would compute the prompt again now, but will find it cached later.
                break
        return chunks

    def reserve(self, sequence: Sequence, guesses: int) -> int:
        """Makes room for guessed tokens, as far as blocks are spare. Returns how many fit."""
        # Each running sequence may need a new block in the next step, which guesses must not take.
        spare = max(0, self.pool.available - len(self.running))
        needed = self._tables.missing(sequence, len(sequence.tokens) + guesses)
        self._tables.grow(sequence, min(needed, spare))
        return min(guesses, self._tables.capacity(sequence) - len(sequence.tokens))

    def confirm(self, sequence: Sequence) -> None:
        """Counts the sequence's newest token as computed, because the step ran it as a guess."""
        self._advance(sequence, sequence.computed + 1)

    def abandon_step(self) -> list[Sequence]:
        """Removes and returns the running sequences after a failed step.

        The prefix cache is emptied too, since it may name blocks that the step never filled.
        """
        dropped = list(self.running)
        for sequence in dropped:
            self.remove(sequence)
        self.pool.forget_prefixes()
        return dropped

    @property
    def _batch_is_full(self) -> bool:
        return len(self.running) >= self._max_sequences

    def _served(self, sequence: Sequence) -> float:
        return self._counters.served[sequence.tenant]

    def _planning_order(self, sequence: Sequence) -> tuple[bool, float]:
        """Decoding sequences sort first, so that no prompt makes a running stream wait."""
        is_prefilling = sequence.behind > 1
        return is_prefilling, self._served(sequence)

    def _next_to_plan(self, unplanned: deque[Sequence]) -> Sequence | None:
        """Takes the next running sequence, or admits a waiting one of a less served tenant."""
        if unplanned and unplanned[0].behind <= 1:
            return unplanned.popleft()
        newcomer = self._next_waiting()
        if newcomer:
            goes_first = not unplanned or self._served(newcomer) < self._served(unplanned[0])
            if goes_first and self._admit(newcomer):
                return newcomer
        if unplanned:
            return unplanned.popleft()
        return None

    def _next_waiting(self) -> Sequence | None:
        """The first in line of the least served tenant's waiting sequences."""
        queues = self.waiting.by_tenant
        if not queues:
            return None
        tenant = min(queues, key=self._counters.served.__getitem__)
        return queues[tenant].peek(self._running_requests)

    def _prefill_end(self, sequence: Sequence, budget: int, *, is_first: bool) -> int:
        """Where a prefill chunk ends in a step that has `budget` left.

        The step's first prefill may exceed the budget by a piece that cannot be divided, because
        that piece might otherwise never run.
        """
        end = self._chunking.end_within(sequence, budget)
        if end == sequence.computed and is_first:
            return self._chunking.earliest_end(sequence)
        return end

    def _preempt_for_fairness(self) -> None:
        """Preempts sequences that exceed their fair share, until the next waiting one fits."""
        while self.running:
            newcomer = self._next_waiting()
            if newcomer is None or self._hits_if_it_fits(newcomer) is not None:
                return
            victim = choose_victim(newcomer, self.running, self._counters)
            if victim is None:
                return
            if self._batch_is_full:
                self.fairness_preemptions += 1
            else:
                # The batch has a free place, so only a lack of blocks keeps the newcomer out.
                self.preemptions += 1
            self._preempt(victim)

    def _hits_if_it_fits(self, sequence: Sequence) -> list[int] | None:
        """A waiting sequence's blocks in the prefix cache, or None if it cannot be admitted.

        Admission takes a place in the batch, and blocks for all of the sequence's known tokens.
        """
        if self._batch_is_full:
            return None
        self._shared_scores.catch_up(sequence)
        hits = self._tables.cached_prefix(sequence)
        # A cached block that a running sequence holds can be shared without using up a free one.
        shared = sum(self.pool.references(block) > 0 for block in hits)
        needed = self._tables.blocks_for(len(sequence.tokens)) - shared
        if self._promised_blocks is None:
            self._promised_blocks = sum(map(self._blocks_promised_to, self.running))
        if needed + self._promised_blocks > self.pool.available:
            return None
        return hits

    def _blocks_promised_to(self, sequence: Sequence) -> int:
        """The free blocks that admission leaves for a running sequence to grow into.

        At least one block is left, so that a newcomer is not preempted as soon as it is admitted.
        """
        return max(1, self._tables.missing(sequence, len(sequence.tokens)))

    def _add_to_promised(self, blocks: int) -> None:
        if self._promised_blocks is not None:
            self._promised_blocks += blocks

    def _admit(self, sequence: Sequence) -> bool:
        """Moves a waiting sequence to the running batch. Returns False if it does not fit."""
        hits = self._hits_if_it_fits(sequence)
        if hits is None:
            return False
        self.waiting.remove(sequence)
        self.running.append(sequence)
        self._running_requests[sequence.request] += 1
        self._tables.start(sequence, hits)
        self._add_to_promised(self._blocks_promised_to(sequence))
        return True

    def _allocate(self, sequence: Sequence, end: int, unplanned: deque[Sequence]) -> bool:
        """Gives the sequence blocks up to `end`, preempting from the back of `unplanned`.

        Returns False if the sequence itself had to be preempted.
        """
        needed = self._tables.missing(sequence, end)
        if needed <= 0:
            return True
        while needed > self.pool.available:
            victim = unplanned.pop() if unplanned else sequence
            self.preemptions += 1
            self._preempt(victim)
            if victim is sequence:
                return False
        promised_before = self._blocks_promised_to(sequence)
        self._tables.grow(sequence, needed)
        self._add_to_promised(self._blocks_promised_to(sequence) - promised_before)
        return True

    def _advance(self, sequence: Sequence, end: int) -> None:
        """Counts the sequence's tokens up to `end` as computed, and charges its tenant.

        Tokens from the prefix cache are free, and so are tokens recomputed after a preemption.
        """
        first_unpaid = max(sequence.computed, sequence.charged)
        if end > first_unpaid:
            self._counters.charge(sequence, end, self._chunking.cost(sequence, first_unpaid, end))
            sequence.charged = end
        self._tables.advance(sequence, end)

    def _preempt(self, sequence: Sequence) -> None:
        """Frees a running sequence's blocks, and queues it to be computed again."""
        self._stop_running(sequence)
        self.waiting.add(sequence, first=True)

    def _stop_running(self, sequence: Sequence) -> None:
        self.running.remove(sequence)
        self._running_requests[sequence.request] -= 1
        if not self._running_requests[sequence.request]:
            del self._running_requests[sequence.request]
        self._promised_blocks = None
        self._tables.release(sequence)
