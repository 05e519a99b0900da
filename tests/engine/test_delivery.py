"""On a GPU, neither text nor a grammar's mask holds up the steps of other sequences."""

import functools
import queue
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deployments.engine import delivery, gathering
from deployments.engine.sequence import SamplingParams, Sequence
from deployments.engine.speculation.draft_model import DraftModel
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


def allow_all(_):
    return b"\xff" * 28


def outputs_with_late_masks(engine, prompts, delays, mask_after=mask_after):
    """Each mask is set only after as many further calls as its turn in `delays` says."""
    params = SamplingParams(30, logprobs=1, frequency_penalty=0.1)
    outputs = {Sequence(prompt, params): [] for prompt in prompts}
    for sequence in outputs:
        engine.scheduler.add(sequence)
    calls_left = {}
    while not engine.idle:
        for output in engine.step():
            assert output.error is None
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


@pytest.mark.parametrize("delays", [[2], [0, 0, 3]])
def test_a_draft_model_goes_on_after_a_late_mask_has_cut_its_guesses_short(delays):
    runner = runner_of("llama")
    prompts = random_prompts([3, 20])
    expected = outputs_with_late_masks(engine_for(runner), prompts, [0], allow_all)
    twin = DraftModel(on_cpp(described.tiny_model("llama")), runner, 256, 512)
    twin.relative_cost = 0.01
    engine = engine_for(runner, plans_ahead=True, drafter=Drafter("cuda", twin))
    assert outputs_with_late_masks(engine, prompts, delays, allow_all) == expected
    assert engine.guessed > 30


def looping_sequence():
    """Every guess for it is right."""
    return Sequence([7] * 30, SamplingParams(300, logit_bias={7: 99}))


def test_gathered_tokens_are_passed_on_while_only_another_sequence_has_right_guesses(monkeypatch):
    monkeypatch.setattr(gathering, "_LONGEST_WAIT_S", 3600)
    engine = engine_for(runner_of("llama"), plans_ahead=True, drafter=Drafter("cuda"))
    others = [Sequence([at], SamplingParams(25, presence_penalty=99)) for at in range(31)]
    for sequence in [looping_sequence(), *others]:
        sequence.may_gather = True
        engine.scheduler.add(sequence)
    received = {sequence: [] for sequence in others}
    while others[0] in engine.scheduler:
        for output in engine.step():
            received.get(output.sequence, []).append([*output.gathered, output.token])
    assert engine.confirmed > 100
    for sequence, runs in received.items():
        assert [token for run in runs for token in run] == sequence.tokens[1:]
        assert max(map(len, runs)) <= 2


def test_no_step_runs_a_cancelled_sequence_once_its_adapter_may_be_replaced(monkeypatch):
    engine = engine_for(runner_of("llama"), plans_ahead=True, drafter=Drafter("cuda"))
    cancelled = Sequence([5], SamplingParams(300, presence_penalty=99))
    released = threading.Event()
    positions_after_release = queue.Queue()
    prepare = engine.runner.prepare
    confirm = engine.scheduler.confirm

    def note_and_prepare(batch):
        if released.is_set():
            positions_after_release.put(batch.positions)
        return prepare(batch)

    def cancel_and_confirm(sequence):
        thread.cancel([cancelled])
        thread.call_after(cancelled.tenant, released.set)
        confirm(sequence)

    monkeypatch.setattr(engine.runner, "prepare", note_and_prepare)
    monkeypatch.setattr(engine.scheduler, "confirm", cancel_and_confirm)
    thread = EngineThread(engine)
    thread.submit(dict.fromkeys([cancelled, looping_sequence()], lambda _: False))
    try:
        # The cancelled sequence is far shorter than the other's prompt.
        assert min(positions_after_release.get(timeout=PATIENCE_S)) >= 30
    finally:
        thread.stop()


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


def test_steps_that_only_gather_tokens_do_not_wait_for_a_mask_that_is_behind(thread, monkeypatch):
    constrained = Sequence([5], SamplingParams(2))
    constrained.follows_grammar = True
    slow = Reader(thread, constrained)
    assert slow.began.wait(PATIENCE_S)
    waited_at = set()
    gathers = Sequence([6], SamplingParams(50))
    gathers.may_gather = True
    wait = delivery.wait
    monkeypatch.setattr(gathering.Gathering, "outputs_are_due", lambda *_: False)
    monkeypatch.setattr(
        delivery, "wait", lambda *both: waited_at.add(gathers.output_length) or wait(*both)
    )
    Reader(thread, gathers, is_held=False).tokens(1)
    slow.release.set()
    slow.tokens(2)
    assert waited_at <= {0, 50}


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
