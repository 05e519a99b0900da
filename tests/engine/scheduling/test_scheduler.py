"""The scheduler and block pool, with no model. A dictionary stands in for the KV cache."""

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from deployments.contracts.requests import Tenant
from deployments.engine.cache.block_pool import BlockPool
from deployments.engine.scheduling.scheduler import Scheduler
from deployments.engine.sequence import SamplingParams, Sequence

BLOCK = 4
ANYONE, LIGHT, HEAVY = Tenant(), Tenant("light"), Tenant("heavy", 3)


def sequence_of(tokens, max_tokens=4, scope="", request=None, tenant=ANYONE, **params):
    return Sequence(
        list(tokens),
        SamplingParams(max_tokens=max_tokens, **params),
        cache_scope=scope,
        request=request,
        tenant=tenant,
    )


class SchedulerMachine(RuleBasedStateMachine):
    @initialize(blocks=st.integers(8, 20), sequences=st.integers(1, 6), budget=st.integers(1, 40))
    def start(self, blocks, sequences, budget):
        self.scheduler = Scheduler(BlockPool(blocks), BLOCK, sequences, budget)
        self.most_sequences, self.budget = sequences, budget
        self.live = []
        self.slots = {}  # (block, offset) -> the scope and the prefix whose keys lie there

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
        for _ in range(copies):
            self.live.append(
                sequence_of(
                    [0] * stem + tail, max_tokens, scope, request, tenant, score_prompt=score_prompt
                )
            )
            self.scheduler.add(self.live[-1])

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
        chunks = self.scheduler.schedule()
        assert bool(chunks) == bool(self.live), "work is waiting, but the step is empty"
        assert sum(end - start for _, start, end in chunks) <= self.budget
        writes = [
            self.slot(sequence, at) for sequence, start, end in chunks for at in range(start, end)
        ]
        assert len(dict(writes)) == len(writes), "two rows write one slot"
        self.slots.update(writes)
        for sequence, start, end in chunks:
            assert start < end
            for slot, content in (self.slot(sequence, at) for at in range(end)):
                assert self.slots[slot] == content, "a sequence reads keys that are not its own"
            assert not sequence.unscored or start <= sequence.unscored.start, (
                "a prompt position was skipped"
            )
            sequence.prompt_scores += [None for at in sequence.unscored if at < end]
            if end == len(sequence.tokens) and (
                sequence.params.max_tokens == 0 or sequence.append(token)
            ):
                self.end(sequence)

    def slot(self, sequence, at):
        return (sequence.blocks[at // BLOCK], at % BLOCK), (
            sequence.cache_scope,
            sequence.tokens[: at + 1],
        )

    def end(self, sequence):
        self.scheduler.remove(sequence)
        self.live.remove(sequence)

    @invariant()
    def references_match_owners(self):
        pool, held = (
            self.scheduler.pool,
            [block for sequence in self.live for block in sequence.blocks],
        )
        assert [pool.references(block) for block in range(pool.size)] == [
            held.count(b) for b in range(pool.size)
        ]
        assert pool.available == pool.size - len(set(held))

    @invariant()
    def every_sequence_is_in_one_queue(self):
        assert sorted(map(id, [*self.scheduler.running, *self.scheduler.waiting])) == sorted(
            map(id, self.live)
        )
        assert len(self.scheduler.running) <= self.most_sequences

    def teardown(self):
        if hasattr(self, "live"):
            for _ in range(100 * len(self.live)):
                self.step(1)
            assert not self.live, "a request never ended"
            assert self.scheduler.pool.available == self.scheduler.pool.size


TestSchedulerMachine = SchedulerMachine.TestCase
TestSchedulerMachine.settings = settings(max_examples=200, stateful_step_count=30)


def scheduler_with(*sequences, blocks=32, budget=100):
    scheduler = Scheduler(BlockPool(blocks), BLOCK, 8, budget)
    for sequence in sequences:
        scheduler.add(sequence)
    return scheduler


def spans(scheduler):
    return [(start, end) for _, start, end in scheduler.schedule()]


def test_requests_that_arrive_together_share_their_prefix_in_one_step():
    assert spans(scheduler_with(sequence_of(range(10)), sequence_of([*range(9), 77]))) == [
        (0, 10),
        (8, 10),
    ]


def test_a_hit_stops_short_of_the_last_token():
    assert spans(scheduler_with(sequence_of(range(8)), sequence_of(range(8)))) == [(0, 8), (4, 8)]


@pytest.mark.parametrize("difference", [{"scope": "other"}, {"score_prompt": True}])
def test_other_scopes_and_prompt_logprobs_get_no_hit(difference):
    assert spans(scheduler_with(sequence_of(range(10)), sequence_of(range(10), **difference))) == [
        (0, 10),
        (0, 10),
    ]


def test_a_long_prompt_is_chunked_behind_running_decodes():
    running = sequence_of([9])
    scheduler = scheduler_with(running, sequence_of(range(12)), budget=6)
    assert spans(scheduler) == [(0, 1), (0, 5)]
    running.append(1)
    assert spans(scheduler) == [(1, 2), (5, 10)]


def test_a_request_with_many_choices_makes_way_for_a_newcomer():
    scheduler = scheduler_with(*(sequence_of([choice], request="many") for choice in range(20)))
    for sequence, _, _ in scheduler.schedule():
        sequence.append(1)
    scheduler.add(sequence_of([99], request="one"))
    assert [chunk.sequence.request for chunk in scheduler.schedule()] == ["many"] * 7 + ["one"]


def test_requests_take_turns_at_prefill():
    many = [sequence_of([choice] * 6, request="many") for choice in range(3)]
    scheduler, order = scheduler_with(*many, sequence_of([9] * 6, request="one"), budget=6), []
    while chunks := scheduler.schedule():
        order.append(chunks[0].sequence.request)
        scheduler.remove(chunks[0].sequence)
    assert order == ["many", "one", "many", "many"]


def test_the_oldest_prefix_is_evicted_first_and_from_its_end():
    pool = BlockPool(4)
    for name in (b"old", b"new"):
        blocks = [pool.allocate(), pool.allocate()]
        pool.publish(blocks[0], name + b" start")
        pool.publish(blocks[1], name + b" end")
        pool.release(blocks)
    pool.allocate()
    kept = [
        name
        for name in (b"old start", b"old end", b"new start", b"new end")
        if pool.find(name) is not None
    ]
    assert kept == [b"old start", b"new start", b"new end"]


def test_a_sequence_that_could_never_fit_is_refused():
    with pytest.raises(ValueError, match="13 tokens"):
        scheduler_with(sequence_of(range(9)), blocks=3)
