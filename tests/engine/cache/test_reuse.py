"""What sliding and recurrent layers hold, and what later requests can reuse of it."""

import pytest

from deployments.engine.cache.sizing import most_sequences
from deployments.kernels.cache import CacheSizes
from tests.engine.scheduling.schedulers import BLOCK, new_scheduler, sequence_of
from tests.support.engines import chunks_in

ROOMY = CacheSizes(blocks=500, window_blocks=500, state_slots=8)


def finish(scheduler, sequence, after_each_step=lambda: None):
    scheduler.add(sequence)
    while chunks := chunks_in(scheduler.schedule()):
        after_each_step()
        if chunks[0].end == len(sequence.tokens) and sequence.append(len(sequence.tokens)):
            scheduler.remove(sequence)
    return sequence


def test_sliding_layers_hold_a_window_and_a_chunk_however_long_the_sequence():
    scheduler = new_scheduler(CacheSizes(500, window_blocks=9), 4, budget=8, window=20)
    _, windows = scheduler.cache.pools
    held = []
    sequence = sequence_of(range(600), max_tokens=600)
    finish(scheduler, sequence, lambda: held.append(windows.size - windows.available))
    assert (len(sequence.tokens), scheduler.preemptions) == (1200, 0)
    assert max(held) * BLOCK <= 20 + 8 + BLOCK


@pytest.mark.parametrize("window", [0, 20])
def test_the_next_turn_resumes_from_the_last_block_of_the_reply(window):
    scheduler = new_scheduler(ROOMY, 4, budget=32, window=window)
    first = finish(scheduler, sequence_of(range(90), max_tokens=200))
    second = finish(scheduler, sequence_of([*first.tokens, 1, 2, 3]))
    assert second.cached_tokens == 288


def test_a_turn_that_rewrites_the_reply_resumes_from_near_the_end_of_the_prompt():
    scheduler = new_scheduler(ROOMY, 4, budget=32)
    finish(scheduler, sequence_of(range(90), max_tokens=200))
    second = finish(scheduler, sequence_of([*range(87), 7, 7, 7]))
    assert second.cached_tokens == 80


def test_the_second_request_to_branch_off_a_shared_prompt_leaves_a_snapshot_there():
    scheduler = new_scheduler(ROOMY, 4, budget=512)
    prompts = [[*range(100), *[tail] * 50] for tail in (1, 2, 3)]
    hits = [finish(scheduler, sequence_of(prompt)).cached_tokens for prompt in prompts]
    assert hits == [0, 0, 100]


def sliding_scheduler():
    """Its sliding blocks hold 200 tokens."""
    return new_scheduler(CacheSizes(blocks=2000, window_blocks=50), 4, budget=8, window=20)


def test_a_long_prompt_leaves_the_windows_of_other_conversations():
    scheduler = sliding_scheduler()
    first = finish(scheduler, sequence_of(range(100)))
    finish(scheduler, sequence_of([7] * 1000))
    assert finish(scheduler, sequence_of([*first.tokens, 1, 2])).cached_tokens == 100


def test_a_shared_prompt_keeps_its_window_however_long_the_rest():
    scheduler = sliding_scheduler()
    prompts = [[*range(100), *[tail] * 1000] for tail in (1, 2, 3, 4)]
    hits = [finish(scheduler, sequence_of(prompt)).cached_tokens for prompt in prompts]
    assert hits[2:] == [100, 100]


def test_a_shared_prompt_keeps_its_snapshot_when_there_are_more_requests_than_slots():
    scheduler = new_scheduler(ROOMY, most_sequences(ROOMY, wanted=64), budget=64)
    sequences = [sequence_of([*range(100), *[tail] * 30], 40 + tail) for tail in range(40)]
    for sequence in sequences:
        scheduler.add(sequence)
    while chunks := chunks_in(scheduler.schedule()):
        for chunk in chunks:
            if chunk.end == len(chunk.sequence.tokens) and chunk.sequence.append(1):
                scheduler.remove(chunk.sequence)
    assert {sequence.cached_tokens for sequence in sequences[2:]} == {100}
