"""Tokens that a large batch gathers into one output give the reply that single tokens give."""

import asyncio
import functools
import itertools
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deployments.contracts.events import MOST_TOKENS_PER_EVENT, Delta
from deployments.contracts.requests import Chat, GenerationRequest, Sampling, Text
from deployments.engine import gathering
from deployments.engine.output import Output
from deployments.model.generate.choice import Choice
from deployments.model.generate.mailbox import Mailbox
from deployments.model.generate.service import ModelService
from deployments.model.metrics import ReplicaMetrics
from tests.model.generate.services import collect, serving
from tests.support import models
from tests.support.engines import engine_for
from tests.support.replies import FakeModel, step

THINKING = "{% for m in messages %}{{ m.content }}{% endfor %}{# </think> #}<think>"
PIECES = [" the", " end", ".", "END", "EN", "D", "\n", "🦩", "龘", "</think>", "<|im_start|>"]


@functools.cache
def thinking_model():
    return FakeModel(THINKING)


@given(
    pieces=st.lists(st.sampled_from(PIECES), min_size=2, max_size=25),
    run_lengths=st.lists(st.integers(1, 9), min_size=1, max_size=4),
    stop=st.sampled_from([(), ("END",), ("d.", "🦩\n")]),
    min_tokens=st.integers(0, 12),
    reasons=st.booleans(),
)
def test_a_run_of_tokens_adds_what_they_add_one_by_one(
    pieces, run_lengths, stop, min_tokens, reasons
):
    model = thinking_model()
    tokens = [token for piece in pieces for token in model.tokenizer.encode(piece)]
    prompt = Chat([{"role": "user", "content": "Hi"}]) if reasons else Text("Hi")
    sampling = {"stop": stop, "min_tokens": min_tokens, "max_tokens": 200}
    singly = model.choice(prompt, **sampling)
    in_runs = model.choice(prompt, **sampling)
    while tokens:
        length = run_lengths[len(tokens) % len(run_lengths)] if in_runs.started else 1
        *gathered, last = tokens[:length]
        expected = Delta(0)
        for token in tokens[:length]:
            if not expected.finish_reason:
                expected.extend(step(singly, token))
        # Failover needs the text to be the same after every run, and not only at the end.
        assert in_runs.advance(Output(in_runs.sequence, last, gathered=gathered)) == expected
        tokens = [] if expected.finish_reason else tokens[length:]


def test_runs_of_tokens_make_no_event_larger_than_the_limit():
    async def events():
        mailbox = Mailbox(1, asyncio.get_running_loop())
        for start in range(0, 1500, 15):
            mailbox.put(Delta(0, list(range(start, start + 15))))
        mailbox.put(Delta(0, finish_reason="length"))
        taken = []
        while not mailbox.drained:
            taken += await mailbox.take(not_before=0)
        return [delta.token_ids for delta in taken]

    runs = asyncio.run(events())
    assert [token for run in runs for token in run] == list(range(1500))
    assert MOST_TOKENS_PER_EVENT - 15 < max(map(len, runs)) <= MOST_TOKENS_PER_EVENT


@pytest.mark.parametrize(
    ("sequences", "step_s", "steps_with_outputs"),
    [(16, 0.001, 32), (128, 0.001, 4), (32, 0.02, 32), (256, 0.07, 32)],
)
def test_a_cpu_gathers_only_in_large_and_quick_steps(
    monkeypatch, sequences, step_s, steps_with_outputs
):
    clock = itertools.count(step_s, step_s)
    monkeypatch.setattr(gathering, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    steps = gathering.Gathering(on_gpu=False)
    assert sum(steps.outputs_are_due(sequences) for _ in range(32)) == steps_with_outputs


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    tokenizer = models.small_tokenizer()
    models.tiny("llama", vocab_size=len(tokenizer)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    yield from serving(folder, speculation="none")


def replies_of(service, request):
    replies = [Delta(index) for index in range(request.n)]
    for event in asyncio.run(collect(service, request))[1:]:
        for delta in event:
            replies[delta.index].extend(replace(delta, cached_tokens=0))
    return replies


@pytest.mark.parametrize("plans_ahead", [False, True], ids=["cpu", "gpu"])
def test_a_large_batch_gives_the_same_replies_in_fewer_outputs(service, monkeypatch, plans_ahead):
    sampling = Sampling(max_tokens=60, seed=1, stop=("ing",), stop_token_ids=tuple(range(300, 305)))
    request = GenerationRequest([Text("Once")], sampling, n=64)
    with monkeypatch.context() as patch:
        patch.setattr(gathering, "_MOST_STEPS", 1)
        expected = replies_of(service, request)
    endings = {type(reply.stopped_by) for reply in expected}
    assert endings == {str, int, type(None)}

    outputs = []
    advance = Choice.advance
    monkeypatch.setattr(Choice, "advance", lambda *both: outputs.append(1) or advance(*both))
    monkeypatch.setattr(gathering, "time", SimpleNamespace(monotonic=lambda: 0.0))
    engine = engine_for(service.model.engine.runner, 512, 64, plans_ahead=plans_ahead)
    in_runs = ModelService(replace(service.model, engine=engine), 8, ReplicaMetrics("tiny"))
    try:
        assert replies_of(in_runs, request) == expected
    finally:
        in_runs.thread.stop()
    assert len(outputs) < 0.75 * sum(len(reply.token_ids) for reply in expected)
