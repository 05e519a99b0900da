"""Decides which sequences have a place in the batch: admits waiting ones, and preempts others."""

from collections import Counter, deque
from collections.abc import Hashable
from dataclasses import dataclass, field

from deployments.engine.cache.manager import CacheManager
from deployments.engine.cache.part import Hit
from deployments.engine.scheduling.fairness import VirtualTokenCounters, choose_victim
from deployments.engine.scheduling.shared_scores import SharedPromptScores
from deployments.engine.scheduling.waiting import WaitingQueue
from deployments.engine.sequence import Sequence


@dataclass
class Priority:
    """The live sequences, or those of low priority. Tenants share fairly within each."""

    is_low: bool
    running: list[Sequence] = field(default_factory=list)
    counters: VirtualTokenCounters = field(default_factory=VirtualTokenCounters)

    def served(self, sequence: Sequence) -> float:
        return self.counters.served[sequence.tenant]

    def least_served_first(self) -> list[Sequence]:
        if not self.counters.contended:
            return list(self.running)
        return sorted(self.running, key=self.served)


class SequenceQueues:
    """Moves sequences between the waiting queue and the running batch.

    Live sequences take places and blocks from those of low priority.
    """

    def __init__(self, cache: CacheManager, max_sequences: int) -> None:
        self.running: list[Sequence] = []
        self.waiting = WaitingQueue()
        self.live = Priority(is_low=False)
        self.low = Priority(is_low=True)
        self.preemptions = 0
        self.fairness_preemptions = 0
        self._cache = cache
        self._max_sequences = max_sequences
        self._shared_scores = SharedPromptScores()
        # A step can admit a whole batch, so no admission may loop over the running sequences.
        self._running_requests: Counter[Hashable] = Counter()

    def add(self, sequence: Sequence) -> None:
        self.waiting.add(sequence)
        self.priority_of(sequence).counters.join(sequence.tenant)
        self._shared_scores.join(sequence)

    def remove(self, sequence: Sequence) -> None:
        if sequence in self.waiting:
            self.waiting.remove(sequence)
        elif sequence in self.running:
            self._stop_running(sequence)
        else:
            return
        self.priority_of(sequence).counters.leave(sequence.tenant)
        self._shared_scores.leave(sequence)

    def priority_of(self, sequence: Sequence) -> Priority:
        return self.low if sequence.tenant.is_low_priority else self.live

    def next_waiting(self, priority: Priority) -> Sequence | None:
        """The first in line of the least served tenant's waiting sequences."""
        queues = self.waiting.by_tenant
        tenants = [tenant for tenant in queues if tenant.is_low_priority == priority.is_low]
        if not tenants:
            return None
        tenant = min(tenants, key=priority.counters.served.__getitem__)
        return queues[tenant].peek(self._running_requests)

    def hit_if_it_fits(self, sequence: Sequence) -> Hit | None:
        """A waiting sequence's hit in the prefix cache, or None if it cannot be admitted."""
        if self._batch_is_full:
            return None
        self._shared_scores.catch_up(sequence)
        return self._cache.hit_if_it_fits(sequence)

    def admit(self, sequence: Sequence) -> bool:
        """Moves a waiting sequence to the running batch. Returns False if it does not fit."""
        hit = self._make_room(sequence)
        if hit is None:
            return False
        self.waiting.remove(sequence)
        self.running.append(sequence)
        self.priority_of(sequence).running.append(sequence)
        self._running_requests[sequence.request] += 1
        self._cache.start(sequence, hit)
        return True

    def allocate(self, sequence: Sequence, end: int, unplanned: deque[Sequence]) -> bool:
        """Gives the sequence blocks up to `end`, preempting from the back of `unplanned`.

        Those of lower priority yield first. Returns False if the sequence itself was preempted.
        """
        while not self._cache.grow(sequence, end):
            victim = self._low_priority_victim(sequence)
            if victim is None:
                victim = unplanned.pop() if unplanned else sequence
            self._preempt(victim, for_blocks=True)
            if victim is sequence:
                return False
        return True

    def preempt_for_fairness(self, priority: Priority) -> None:
        """Preempts sequences that exceed their fair share, until the next waiting one fits."""
        while priority.running:
            newcomer = self.next_waiting(priority)
            if newcomer is None or self._make_room(newcomer) is not None:
                return
            victim = choose_victim(newcomer, priority.running, priority.counters)
            if victim is None:
                return
            # If the batch has a free place, only a lack of blocks keeps the newcomer out.
            self._preempt(victim, for_blocks=not self._batch_is_full)

    @property
    def _batch_is_full(self) -> bool:
        return len(self.running) >= self._max_sequences

    def _make_room(self, sequence: Sequence) -> Hit | None:
        """Like `hit_if_it_fits`, but a live sequence first displaces those of low priority."""
        while (hit := self.hit_if_it_fits(sequence)) is None:
            victim = self._low_priority_victim(sequence)
            if victim is None or self._cache.awaits_snapshot(sequence):
                break
            self._preempt(victim, for_blocks=not self._batch_is_full)
        return hit

    def _low_priority_victim(self, sequence: Sequence) -> Sequence | None:
        """What yields to a live sequence: the newest of the most served low-priority tenant's."""
        if sequence.tenant.is_low_priority:
            return None
        return max(reversed(self.low.running), key=self.low.served, default=None)

    def _preempt(self, sequence: Sequence, *, for_blocks: bool) -> None:
        """Frees a running sequence's blocks, and queues it to be computed again."""
        self._stop_running(sequence)
        self.waiting.add(sequence, first=True)
        if sequence.tenant.is_low_priority:
            return  # Yielding is its purpose, so it is no sign of a shortage.
        if for_blocks:
            self.preemptions += 1
        else:
            self.fairness_preemptions += 1

    def _stop_running(self, sequence: Sequence) -> None:
        self.running.remove(sequence)
        self.priority_of(sequence).running.remove(sequence)
        self._running_requests[sequence.request] -= 1
        if not self._running_requests[sequence.request]:
            del self._running_requests[sequence.request]
        self._cache.release(sequence)
