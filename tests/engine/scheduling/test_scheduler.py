"""The scheduler's choices, and the block pool, with no model."""

import pytest

from deployments.engine.cache.block_pool import BlockPool
from deployments.kernels.cache import CacheSizes
from tests.engine.scheduling.schedulers import new_scheduler, sequence_of
from tests.support.engines import chunks_in


def scheduler_with(*sequences, blocks=32, budget=100):
    scheduler = new_scheduler(CacheSizes(blocks), 8, budget)
    for sequence in sequences:
        scheduler.add(sequence)
    return scheduler


def spans(scheduler):
    return [(start, end) for _, start, end in chunks_in(scheduler.schedule())]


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
    for sequence, _, _ in chunks_in(scheduler.schedule()):
        sequence.append(1)
    scheduler.add(sequence_of([99], request="one"))
    assert [chunk.sequence.request for chunk in chunks_in(scheduler.schedule())] == ["many"] * 7 + [
        "one"
    ]


def test_requests_take_turns_at_prefill():
    many = [sequence_of([choice] * 6, request="many") for choice in range(3)]
    scheduler, order = scheduler_with(*many, sequence_of([9] * 6, request="one"), budget=6), []
    while chunks := chunks_in(scheduler.schedule()):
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
    kept = [name for name in (b"old start", b"old end", b"new start", b"new end") if name in pool]
    assert kept == [b"old start", b"new start", b"new end"]


def test_a_sequence_that_could_never_fit_is_refused():
    with pytest.raises(ValueError, match="13 tokens"):
        scheduler_with(sequence_of(range(9)), blocks=3)
