"""What sliding and recurrent layers hold, and what later requests can reuse of it."""

import pytest

from deployments.kernels.cache import CacheSizes
from tests.engine.scheduling.schedulers import BLOCK, new_scheduler, sequence_of

ROOMY = CacheSizes(blocks=500, window_blocks=500, state_slots=8)


def finish(scheduler, sequence, after_each_step=lambda: None):
    scheduler.add(sequence)
    while chunks := scheduler.schedule():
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
