"""Whatever happens, a sequence reads only its own keys and states. Dictionaries are the cache."""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from deployments.engine.cache.window_tables import most_window_blocks
from deployments.kernels.batch import NO_SLOT
from deployments.kernels.cache import CacheSizes
from tests.engine.scheduling.schedulers import (
    ANYONE,
    BLOCK,
    HEAVY,
    LIGHT,
    new_scheduler,
    sequence_of,
)
from tests.support.engines import chunks_in, holds_nothing

BLOCKS_OF_LONGEST_SEQUENCE = 8


def prefix(sequence, length):
    """What the cache must hold for the last token of this prefix."""
    return sequence.cache_scope, sequence.tokens[:length]


def slot(table, position):
    return table[position // BLOCK], position % BLOCK


class CacheMachine(RuleBasedStateMachine):
    @initialize(
        blocks=st.integers(BLOCKS_OF_LONGEST_SEQUENCE, 20),
        sequences=st.integers(1, 6),
        budget=st.integers(1, 40),
        window=st.sampled_from([0, 0, 1, 4, 7, 13]),
        spare_window_blocks=st.integers(0, 12),
        state_slots=st.sampled_from([0, 0, 1, 2, 3, 5, 12]),
    )
    def start(self, blocks, sequences, budget, window, spare_window_blocks, state_slots):
        fewest = min(BLOCKS_OF_LONGEST_SEQUENCE, most_window_blocks(window, budget, BLOCK))
        sizes = CacheSizes(blocks, fewest + spare_window_blocks, state_slots)
        self.scheduler = new_scheduler(sizes, sequences, budget, window)
        self.most_sequences = sequences
        self.budget = budget
        self.window = window
        self.is_recurrent = state_slots > 0
        self.live = []
        self.keys = {}
        self.window_keys = {}
        self.states = {}

    @rule(
        stem=st.integers(0, 13),
        tail=st.lists(st.integers(0, 1), min_size=1, max_size=5),
        max_tokens=st.integers(0, 14),
        scope=st.sampled_from(["", "", "other"]),
        score_prompt=st.booleans(),
        copies=st.integers(1, 3),
        tenant=st.sampled_from([ANYONE, LIGHT, HEAVY]),
    )
    def add(self, stem, tail, max_tokens, scope, score_prompt, copies, tenant):
        request = object()
        prompt = [0] * stem + tail
        for _ in range(copies):
            added = sequence_of(
                prompt, max_tokens, scope, request, tenant, score_prompt=score_prompt
            )
            self.live.append(added)
            self.scheduler.add(added)

    @precondition(lambda self: self.live)
    @rule(data=st.data())
    def cancel(self, data):
        self.end(data.draw(st.sampled_from(self.live)))

    @rule()
    def fail_a_step(self):
        self.scheduler.schedule()
        for sequence in self.scheduler.abandon_step():
            self.live.remove(sequence)

    @rule(count=st.integers(1, 6), token=st.integers(0, 1))
    def steps(self, count, token):
        for _ in range(count):
            self.step(token)

    def step(self, token):
        chunks = chunks_in(self.scheduler.schedule())
        assert bool(chunks) == bool(self.live), "work is waiting, but the step is empty"
        assert sum(end - start for _, start, end in chunks) <= self.budget
        placements = [self.scheduler.cache.placements[chunk.sequence] for chunk in chunks]
        self.attend(self.keys, chunks, [each.blocks for each in placements], window=0)
        if self.window:
            tables = [each.window_blocks for each in placements]
            self.attend(self.window_keys, chunks, tables, self.window)
        if self.is_recurrent:
            self.recur(chunks, placements)
        for sequence, start, end in chunks:
            assert start < end
            unscored = sequence.unscored
            assert not unscored or start <= unscored.start, "a prompt position was skipped"
            sequence.prompt_scores += [None for at in unscored if at < end]
            if end < len(sequence.tokens):
                continue
            if sequence.params.max_tokens == 0 or sequence.append(token):
                self.end(sequence)

    def attend(self, cache, chunks, tables, window):
        writes = [
            (slot(table, at), prefix(sequence, at + 1))
            for (sequence, start, end), table in zip(chunks, tables, strict=True)
            for at in range(start, end)
        ]
        assert len(dict(writes)) == len(writes), "two rows write one slot"
        cache.update(writes)
        for (sequence, start, end), table in zip(chunks, tables, strict=True):
            first_visible = max(0, start - window + 1) if window else 0
            for at in range(first_visible, end):
                assert cache[slot(table, at)] == prefix(sequence, at + 1), (
                    "the keys are not its own"
                )

    def recur(self, chunks, placements):
        """Chunks may run in any order, so none may write a slot that another one uses."""
        writes = []
        for (sequence, start, end), placement in zip(chunks, placements, strict=True):
            if placement.read_slot == NO_SLOT:
                assert start == 0
            else:
                assert self.states[placement.read_slot] == prefix(sequence, start)
            for length, target in (*placement.snapshots, (end, placement.write_slot)):
                assert start < length <= end
                writes.append((target, prefix(sequence, length)))
        assert len(dict(writes)) == len(writes), "two chunks write one slot"
        snapshots_read = {
            each.read_slot for each in placements if each.read_slot != each.write_slot
        }
        assert not snapshots_read & dict(writes).keys(), "a snapshot is overwritten as it is read"
        self.states.update(writes)

    def end(self, sequence):
        self.scheduler.remove(sequence)
        self.live.remove(sequence)

    @invariant()
    def references_match_owners(self):
        pool = self.scheduler.cache.pools[0]
        held = [block for sequence in self.live for block in sequence.blocks]
        for block in range(pool.size):
            assert pool.references(block) == held.count(block)
        assert pool.available == pool.size - len(set(held))

    @invariant()
    def every_sequence_is_in_one_queue(self):
        queued = [*self.scheduler.running, *self.scheduler.waiting]
        assert sorted(map(id, queued)) == sorted(map(id, self.live))
        assert len(self.scheduler.running) <= self.most_sequences

    def teardown(self):
        if hasattr(self, "live"):
            for _ in range(100 * len(self.live)):
                if self.live:
                    self.step(1)
            assert not self.live, "a request never ended"
            assert holds_nothing(self.scheduler)


TestCacheMachine = CacheMachine.TestCase
TestCacheMachine.settings = settings(max_examples=400, stateful_step_count=30)
