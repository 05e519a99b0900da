"""On a GPU, neither text nor a grammar's mask holds up the steps of other sequences."""

import functools
import queue
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deployments.engine import delivery
from deployments.engine.sequence import SamplingParams, Sequence
from deployments.engine.speculation.drafter import Drafter
from deployments.engine.thread import EngineThread
from tests.support import described
from tests.support.engines import engine_for, holds_nothing, random_prompts
from tests.support.runners import on_cpp

# Only a failing test waits this long.
PATIENCE_S = 60


@functools.cache
def runner_of(family):
    return on_cpp(described.tiny_model(family))


def mask_after(token):
    """Allows a few tokens, which depend on the last one."""
    return (0b1011 << token % 7 + 5).to_bytes(28, "little")


def outputs_with_late_masks(engine, prompts, delays):
    """Each mask is set only after as many further calls as its turn in `delays` says."""
    params = SamplingParams(30, logprobs=1, frequency_penalty=0.1)
    outputs = {Sequence(prompt, params): [] for prompt in prompts}
    for sequence in outputs:
        engine.scheduler.add(sequence)
    calls_left = {}
    while not engine.idle:
        for output in engine.step():
            history = outputs[output.sequence]
            history.append(output[1:])
            output.sequence.awaits_mask = True
            calls_left[output.sequence] = delays[(len(history) + output.token) % len(delays)]
        for sequence in list(calls_left):
            calls_left[sequence] -= 1
            if calls_left[sequence] < 0:
                del calls_left[sequence]
                sequence.allowed = mask_after(outputs[sequence][-1][0])
                sequence.awaits_mask = False
    assert holds_nothing(engine.scheduler)
    return list(outputs.values())


@settings(max_examples=40)
@given(
    family=st.sampled_from(["llama", "gemma3_text", "qwen3_5_text"]),
    lengths=st.lists(st.integers(1, 30), min_size=1, max_size=4),
    sizes=st.tuples(st.integers(6, 12), st.integers(1, 4), st.integers(1, 60)),
    delays=st.lists(st.integers(0, 4), min_size=1, max_size=5),
    guesses=st.booleans(),
)
def test_late_masks_change_no_token(family, lengths, sizes, delays, guesses):
    runner = runner_of(family)
    prompts = random_prompts(lengths, shared=17)
    expected = outputs_with_late_masks(engine_for(runner), prompts, delays=[0])
    drafter = Drafter("cuda") if guesses and runner.abilities.takes_back_tokens else None
    engine = engine_for(runner, *sizes, plans_ahead=True, drafter=drafter)
    assert outputs_with_late_masks(engine, prompts, delays) == expected


@pytest.fixture
def thread():
    started = EngineThread(engine_for(runner_of("llama"), plans_ahead=True))
    yield started
    started.stop()
    assert holds_nothing(started.engine.scheduler)


class Reader:
    """A listener that holds up its first output until it is released."""

    def __init__(self, thread, sequence, is_held=True, last=None):
        self.outputs = queue.Queue()
        self.began = threading.Event()
        self.release = threading.Event()
        if not is_held:
            self.release.set()
        self._last = last
        thread.submit({sequence: self})

    def __call__(self, output):
        self.began.set()
        assert self.release.wait(PATIENCE_S)
        if output.sequence.follows_grammar:
            output.sequence.allowed = (1 << output.token + 1).to_bytes(28, "little")
        self.outputs.put(output.token)
        return self.outputs.qsize() == self._last

    def tokens(self, count):
        return [self.outputs.get(timeout=PATIENCE_S) for _ in range(count)]


def test_others_decode_to_their_ends_while_one_mask_is_worked_out(thread):
    constrained = Sequence([5], SamplingParams(6))
    constrained.follows_grammar = True
    constrained.allowed = (1 << 9).to_bytes(28, "little")
    slow = Reader(thread, constrained)
    assert slow.began.wait(PATIENCE_S)
    free = Reader(thread, Sequence([6], SamplingParams(50)), is_held=False)
    assert len(free.tokens(50)) == 50
    slow.release.set()
    assert slow.tokens(6) == [9, 10, 11, 12, 13, 14]


def test_steps_go_on_beside_slow_text_and_what_follows_a_stop_string_is_dropped(thread):
    sequence = Sequence([5], SamplingParams(400))
    ahead = threading.Event()

    def note_progress(*_):
        if sequence.output_length >= delivery._MOST_UNDELIVERED_STEPS:
            ahead.set()

    thread.engine.on_step = note_progress
    reader = Reader(thread, sequence, last=3)
    assert ahead.wait(PATIENCE_S)
    reader.release.set()
    Reader(thread, Sequence([6], SamplingParams(60)), is_held=False).tokens(60)
    assert reader.outputs.qsize() == 3
    assert sequence.output_length <= 2 * delivery._MOST_UNDELIVERED_STEPS
