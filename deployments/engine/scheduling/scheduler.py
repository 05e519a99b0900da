"""Decides which tokens each step computes: the least served tenant's first, within one budget."""

from collections import deque
from collections.abc import Hashable
from typing import NamedTuple

from deployments.engine.cache.manager import CacheManager
from deployments.engine.scheduling.chunking import Chunking
from deployments.engine.scheduling.queues import Priority, SequenceQueues
from deployments.engine.sequence import Sequence

# Other tenants' decodes leave this much of a step's budget to a tenant that has been served less.
_LEAST_SHARE_FOR_PROMPTS = 0.25
# A live request has to wait for the step that is running when it arrives. So low-priority prompts
# fill a step only to this many tokens for each place in the batch,
_LOW_PRIORITY_TOKENS_PER_PLACE = 3
# or to this much of its budget if that is more, since a smaller step would waste the device.
_LOW_PRIORITY_SHARE_OF_STEP = 0.375


class Chunk(NamedTuple):
    """The positions from `start` up to `end` of a sequence."""

    sequence: Sequence
    start: int
    end: int


class Plan(NamedTuple):
    """The tokens that one step computes."""

    decodes: dict[Sequence, int]
    """The decoding sequences that were planned together, each with its token's position."""
    chunks: list[Chunk]
    """Prompts, and any decoding sequence that had to be planned by itself."""


class Scheduler:
    """Plans each step. `SequenceQueues` admits and preempts sequences as the plan asks.

    There are no prefill and decode phases. Each step gives the running sequences as many of their
    uncomputed tokens as `step_tokens` allows.

    Live sequences are planned first. Those of low priority are planned afterwards by the same
    rules, in what is left.
    """

    def __init__(
        self,
        cache: CacheManager,
        max_sequences: int,
        step_tokens: int,
        chunking: Chunking | None = None,
        vocab_size: int | None = None,
    ) -> None:
        self.cache = cache
        self.step_tokens = step_tokens
        # A batch whose decodes use up the budget is full too, and must yield places for fairness.
        max_sequences = min(max_sequences, step_tokens)
        self._queues = SequenceQueues(cache, max_sequences)
        self.running = self._queues.running
        self.waiting = self._queues.waiting
        self._vocab_size = vocab_size
        self._chunking = chunking or Chunking(step_tokens)
        wanted = max(
            _LOW_PRIORITY_TOKENS_PER_PLACE * max_sequences,
            int(_LOW_PRIORITY_SHARE_OF_STEP * step_tokens),
        )
        self._low_priority_step_tokens = min(wanted, step_tokens)

    @property
    def preemptions(self) -> int:
        """How many live sequences have been preempted for lack of KV cache blocks."""
        return self._queues.preemptions

    @property
    def fairness_preemptions(self) -> int:
        """How many live sequences have yielded their places in a full batch to other requests."""
        return self._queues.fairness_preemptions

    @property
    def idle(self) -> bool:
        return not self.running and not self.waiting

    def __contains__(self, sequence: Sequence) -> bool:
        return sequence in self.waiting or sequence in self.running

    def add(self, sequence: Sequence) -> None:
        """Queues a sequence. Raises ValueError for a sequence that could never run."""
        if not self.cache.could_ever_hold(sequence.longest):
            raise ValueError(f"a sequence of {sequence.longest} tokens can never fit the KV cache")
        self._require_known_tokens(sequence)
        self._queues.add(sequence)

    def remove(self, sequence: Sequence) -> None:
        """Ends a sequence at any stage. Removing the sequence again does nothing."""
        self._queues.remove(sequence)

    def schedule(self) -> Plan:
        """Plans a step, and counts its tokens as computed.

        If the step then fails, the caller must call `abandon_step`. Blocks enter the prefix cache
        as they are planned, so requests that arrive together share a prefix within one step.
        """
        self.cache.begin_step()
        has_spare_time = self._queues.low.counters.has_tenants and not self._has_live_prompts()
        plan = self._plan(self._queues.live, self.step_tokens)
        if has_spare_time and self._queues.next_waiting(self._queues.live) is None:
            live_tokens = len(plan.decodes) + len(plan.chunks)
            spare = self._plan(self._queues.low, self._low_priority_step_tokens - live_tokens)
            plan = Plan(plan.decodes | spare.decodes, plan.chunks + spare.chunks)
        self.cache.finish_step()
        return plan

    def least_served_first(self) -> list[Sequence]:
        """The running sequences, in the order in which they deserve the replica's time."""
        return self._queues.live.least_served_first() + self._queues.low.least_served_first()

    def charge(self, sequence: Sequence, cost: int) -> None:
        """Charges a running sequence's tenant for work outside the steps, in prompt tokens."""
        self._queues.priority_of(sequence).counters.charge(sequence, end=0, cost=cost)

    def reserve(self, sequence: Sequence, guesses: int) -> int:
        """Makes room for guessed tokens, as far as blocks are spare. Returns how many fit."""
        # Each running sequence may need a new block in the next step, which guesses must not take.
        leave_free = len(self.running)
        while guesses and not self.cache.grow(sequence, len(sequence.tokens) + guesses, leave_free):
            guesses -= 1
        return guesses

    def confirm(self, sequence: Sequence) -> None:
        """Counts the sequence's newest token as computed, because the step ran it as a guess."""
        # A step that was planned ahead has counted the token already.
        if sequence.behind:
            self._advance(sequence, len(sequence.tokens))

    def schedule_late(self, sequences: list[Sequence]) -> Plan:
        """Adds these sequences' newest tokens to the planned step, as far as blocks are free."""
        decodes = {}
        for sequence in sequences:
            end = len(sequence.tokens)
            if sequence.blocks and sequence.behind == 1 and self.cache.grow(sequence, end):
                decodes[sequence] = end - 1
                self._advance(sequence, end)
        return Plan(decodes, chunks=[])

    def abandon_step(self) -> list[Sequence]:
        """Removes and returns the running sequences after a failed step.

        The prefix cache is emptied too, since it may name blocks that the step never filled.
        """
        dropped = list(self.running)
        for sequence in dropped:
            self.remove(sequence)
        self.cache.forget_prefixes()
        return dropped

    def _require_known_tokens(self, sequence: Sequence) -> None:
        """A tokenizer can know tokens that its model lacks, and one would fail a whole step."""
        if not self._vocab_size or sequence.own_state.media:
            return
        # An image's placeholder may lie outside the vocabulary, as its features replace it.
        placeholders = {sequence.images.placeholder} if sequence.images else set()
        highest = max(set(sequence.tokens) - placeholders, default=0)
        if highest >= self._vocab_size:
            raise ValueError(
                f"the prompt has the token {highest}, "
                f"but the model has only {self._vocab_size} tokens"
            )

    def _has_live_prompts(self) -> bool:
        """If so, the step is theirs alone, so that nothing of low priority delays a first token."""
        if self._queues.next_waiting(self._queues.live):
            return True
        return any(
            each.computed < each.prompt_length or each.behind > 1
            for each in self._queues.live.running
        )

    def _plan(self, priority: Priority, budget: int) -> Plan:
        """Plans the sequences of one priority."""
        self._queues.preempt_for_fairness(priority)
        # Decoding sequences come first, so that no prompt makes a running stream wait.
        running = self._leaving_room_for_prompts(priority, budget)
        decodes = self._plan_decodes_together(priority, running)
        unplanned = []
        if len(decodes) < len(running):
            unplanned = [each for each in running if each not in decodes]
            unplanned.sort(key=lambda each: each.behind > 1)
        chunks = self._plan_chunks(priority, deque(unplanned), budget - len(decodes))
        return Plan(decodes, chunks)

    def _leaving_room_for_prompts(self, priority: Priority, budget: int) -> list[Sequence]:
        """Leaves out the most served sequences, if they would starve a less served one's prompt."""
        running = priority.least_served_first()
        most = budget - int(budget * _LEAST_SHARE_FOR_PROMPTS)
        if len(running) <= most or not priority.counters.contended:
            return running
        prompts = [each for each in running if each.behind > 1]
        newcomer = self._queues.next_waiting(priority)
        if newcomer and self._queues.hit_if_it_fits(newcomer) is not None:
            prompts.append(newcomer)
        if any(priority.served(each) < priority.served(running[most]) for each in prompts):
            return running[:most]
        return running

    def _plan_decodes_together(
        self, priority: Priority, running: list[Sequence]
    ) -> dict[Sequence, int]:
        """Plans the sequences that lack only their newest output token, if there is room for all.

        They are nearly all of a large batch, so this does the least that it can for each.
        """
        decodes = {
            each: each.computed
            for each in running
            if each.prompt_length <= each.computed == each.charged == len(each.tokens) - 1
        }
        at_block_edge = [each for each in decodes if each.computed >= each.steady_until]
        if len(decodes) > self.step_tokens or not self.cache.has_free_blocks(len(at_block_edge)):
            return {}
        for sequence in at_block_edge:
            end = len(sequence.tokens)
            self.cache.grow(sequence, end)
            self.cache.advance(sequence, end)
        for sequence, position in decodes.items():
            sequence.computed = sequence.charged = position + 1
        priority.counters.charge_decodes(list(decodes))
        return decodes

    def _plan_chunks(
        self, priority: Priority, unplanned: deque[Sequence], budget: int
    ) -> list[Chunk]:
        """Plans one sequence after another, admitting and preempting, until the budget is spent."""
        chunks: list[Chunk] = []
        has_prefill = False
        awaiting_images: set[Hashable] = set()
        while budget > 0:
            sequence = self._next_to_plan(priority, unplanned, awaiting_images)
            if sequence is None:
                break
            start = sequence.computed
            end = computable = sequence.computable
            if computable < len(sequence.tokens):
                awaiting_images.add(sequence.request)
            if computable == start:
                continue
            if sequence.behind > 1:
                end = self._prefill_end(sequence, budget, is_first=not has_prefill)
                has_prefill = True
            if end == start or not self._queues.allocate(sequence, end, unplanned):
                break
            chunks.append(Chunk(sequence, start, end))
            budget -= self._chunking.cost(sequence, start, end)
            self._advance(sequence, end)
            if end < computable:
                # The prompt is unfinished, so stop even if budget is left. Another choice of the
                # same request would compute the prompt again now, but will find it cached later.
                break
        return chunks

    def _next_to_plan(
        self, priority: Priority, unplanned: deque[Sequence], awaiting_images: set[Hashable]
    ) -> Sequence | None:
        """Takes the next running sequence, or admits a waiting one of a less served tenant.

        The requests in `awaiting_images` admit no more sequences until their prompts are cached.
        """
        if unplanned and unplanned[0].behind <= 1:
            return unplanned.popleft()
        newcomer = self._queues.next_waiting(priority)
        if newcomer and newcomer.request not in awaiting_images:
            goes_first = not unplanned or priority.served(newcomer) < priority.served(unplanned[0])
            if goes_first and self._queues.admit(newcomer):
                return newcomer
        if unplanned:
            return unplanned.popleft()
        return None

    def _prefill_end(self, sequence: Sequence, budget: int, *, is_first: bool) -> int:
        """Where a prefill chunk ends in a step that has `budget` left.

        The step's first prefill may exceed the budget by a piece that cannot be divided, because
        that piece might otherwise never run.
        """
        end = self._chunking.end_within(sequence, budget)
        if end == sequence.computed and is_first:
            return self._chunking.earliest_end(sequence)
        return end

    def _advance(self, sequence: Sequence, end: int) -> None:
        """Counts the sequence's tokens up to `end` as computed, and charges its tenant.

        Tokens from the prefix cache are free, and so are tokens recomputed after a preemption.
        """
        first_unpaid = max(sequence.computed, sequence.charged)
        if end > first_unpaid:
            cost = self._chunking.cost(sequence, first_unpaid, end)
            self._queues.priority_of(sequence).counters.charge(sequence, end, cost)
            sequence.charged = end
        self.cache.advance(sequence, end)
