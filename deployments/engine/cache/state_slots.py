"""The recurrent layers' states: a slot for each running sequence, and snapshots in the others.

A state cannot be rebuilt from KV blocks, so a prefix hit needs a snapshot of the state at the
prefix's end. Snapshots are large, and are taken only at the block edges that later requests are
likely to resume from:

- where a sequence branches off from an earlier one, as after a shared system prompt;
- near the end of the prompt, for other choices and for a next turn that rewrites the reply;
- the latest edge of a long prompt, for requests that arrived together with it;
- the latest edge of the reply, for the next turn and for resuming after a preemption.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from deployments.engine.cache.block_pool import BlockPool
from deployments.engine.cache.part import CachePart, Hit
from deployments.engine.cache.prefixes import Prefixes
from deployments.engine.sequence import Sequence
from deployments.kernels.batch import NO_SLOT, Placement

# A prompt's last tokens open the assistant's turn. Many chat templates write them differently once
# that turn is history, so the prompt's snapshot is taken at least this many tokens before its end.
_GENERATION_PROMPT_TOKENS = 8

_Purpose = Literal["lasting", "latest of the prompt", "latest of the reply"]


class _Snapshot(NamedTuple):
    blocks: int
    """The length of the prefix whose state it holds."""
    slot: int
    purpose: _Purpose


@dataclass
class _Holding:
    """What one running sequence has in the pool."""

    slot: int
    resume_from: int
    """The slot that its next chunk reads. At first that is a snapshot, or NO_SLOT."""
    lasting_edges: set[int]
    unpublished: list[_Snapshot] = field(default_factory=list)
    """Snapshots that have no name yet, as the last of their tokens was still being sampled."""
    latest: dict[_Purpose, bytes] = field(default_factory=dict)


class StateSlots(CachePart):
    """Snapshots share the pool with running sequences. The one used longest ago is evicted."""

    def __init__(self, size: int, prefixes: Prefixes, takes_snapshots: bool) -> None:
        self.pool = BlockPool(size)
        self._prefixes = prefixes
        self._takes_snapshots = takes_snapshots
        self._holdings: dict[Sequence, _Holding] = {}
        self._replaceable: set[bytes] = set()
        """The running sequences' latest snapshots that no other sequence has had a use for."""
        self._used_by_step: list[int] = []
        """The snapshots that the step being planned reads or writes. It must not reuse them."""
        self._written_by_step: set[bytes] = set()

    def is_ready(self, sequence: Sequence, hit: Hit) -> bool:
        """False if the hit's snapshot is written by the step being planned, and so comes later."""
        return not hit.blocks or self._name(sequence, hit.blocks) not in self._written_by_step

    def place(self, sequence: Sequence, end: int, placement: Placement) -> Placement:
        """The placement, with the slots for the chunk from `sequence.computed` up to `end`."""
        holding = self._holdings[sequence]
        snapshots = []
        for blocks, purpose in self._wanted_snapshots(sequence, end).items():
            if self.pool.available:
                holding.unpublished.append(_Snapshot(blocks, self.pool.allocate(), purpose))
                length = blocks * self._prefixes.block_tokens
                snapshots.append((length, holding.unpublished[-1].slot))
        read_slot = holding.resume_from
        if read_slot not in (NO_SLOT, holding.slot):
            self._used_by_step.append(read_slot)
        holding.resume_from = holding.slot
        return placement._replace(
            read_slot=read_slot, write_slot=holding.slot, snapshots=tuple(snapshots)
        )

    def finish_step(self) -> None:
        """Lets later steps evict this one's snapshots. A device runs its steps in order."""
        self.pool.release(self._used_by_step)
        self._used_by_step = []
        self._written_by_step.clear()

    def longest_hit(self, sequence: Sequence, most_blocks: int) -> int:
        for blocks in range(most_blocks, 0, -1):
            if self._name(sequence, blocks) in self.pool:
                return blocks
        return 0

    def most_needed(self, tokens: int) -> int:
        return 1

    def needed_to_start(self, sequence: Sequence, hit: Hit) -> int:
        if not hit.blocks:
            return 1
        return 2 - self.pool.count_held([self._name(sequence, hit.blocks)])

    def promised_to(self, sequence: Sequence) -> int:
        return 0

    def start(self, sequence: Sequence, hit: Hit) -> None:
        resume_from = NO_SLOT
        if hit.blocks:
            name = self._name(sequence, hit.blocks)
            resume_from = self.pool.share(name)
            self._replaceable.discard(name)
        reusable_prompt = sequence.prompt_length - 1 - _GENERATION_PROMPT_TOKENS
        lasting_edges = {hit.branch, reusable_prompt // self._prefixes.block_tokens}
        self._holdings[sequence] = _Holding(self.pool.allocate(), resume_from, lasting_edges)

    def missing(self, sequence: Sequence, end: int) -> int:
        return 0

    def grow(self, sequence: Sequence, end: int) -> None:
        """A state does not grow."""

    def publish(self, sequence: Sequence, blocks: range) -> None:
        holding = self._holdings[sequence]
        for snapshot in holding.unpublished:
            if snapshot.blocks <= blocks.stop:
                self._publish(holding, snapshot, self._name(sequence, snapshot.blocks))
        holding.unpublished = [each for each in holding.unpublished if each.blocks > blocks.stop]

    def release(self, sequence: Sequence) -> None:
        holding = self._holdings.pop(sequence)
        self._replaceable.difference_update(holding.latest.values())
        slots = {holding.slot, holding.resume_from, *(each.slot for each in holding.unpublished)}
        self.pool.release(sorted(slots - {NO_SLOT}))

    def _wanted_snapshots(self, sequence: Sequence, end: int) -> dict[int, _Purpose]:
        """The block edges within a chunk at which to take a snapshot."""
        block_tokens = self._prefixes.block_tokens
        edges = range(sequence.computed // block_tokens + 1, end // block_tokens + 1)
        if not edges or not self._takes_snapshots:
            return {}
        lasting_edges = self._holdings[sequence].lasting_edges
        wanted: dict[int, _Purpose] = {edge: "lasting" for edge in lasting_edges if edge in edges}
        if end < sequence.prompt_length:
            wanted.setdefault(edges[-1], "latest of the prompt")
        elif edges[-1] * block_tokens > sequence.prompt_length:
            wanted.setdefault(edges[-1], "latest of the reply")
        return wanted

    def _publish(self, holding: _Holding, snapshot: _Snapshot, name: bytes) -> None:
        if name in self.pool:
            # Another sequence has come the same way, which makes its snapshot worth keeping.
            self._replaceable.discard(name)
        else:
            self.pool.publish(snapshot.slot, name)
            self._written_by_step.add(name)
            if snapshot.purpose != "lasting":
                self._replace_latest(holding, snapshot.purpose, name)
        self._used_by_step.append(snapshot.slot)

    def _replace_latest(self, holding: _Holding, purpose: _Purpose, name: bytes) -> None:
        """Drops the earlier snapshot, or one long reply would push all others out of the pool."""
        earlier = holding.latest.get(purpose)
        if earlier in self._replaceable:
            self._replaceable.remove(earlier)
            self.pool.forget(earlier)
        holding.latest[purpose] = name
        self._replaceable.add(name)

    def _name(self, sequence: Sequence, blocks: int) -> bytes:
        return self._prefixes.hash_up_to(sequence, blocks - 1)
