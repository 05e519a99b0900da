"""Overlapping steps must change no result, and a failed step must not stop the engine."""

import functools
import queue

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from deployments.engine import engine as engine_module
from deployments.engine.sampler import Samples
from deployments.engine.sequence import SamplingParams, Sequence
from deployments.engine.thread import EngineThread
from tests.support import described
from tests.support.engines import engine_for, holds_nothing, random_prompts, run
from tests.support.runners import on_cpp


@functools.cache
def runner_of(family):
    return on_cpp(described.tiny_model(family))


@pytest.fixture
def runner():
    return runner_of("llama")


@settings(max_examples=100)
@given(
    family=st.sampled_from(["llama", "gemma3_text", "qwen3_5_text"]),
    lengths=st.lists(st.integers(1, 30), min_size=1, max_size=6),
    sizes=st.tuples(st.integers(6, 12), st.integers(1, 5), st.integers(1, 60)),
    max_tokens=st.integers(0, 40),
    score_prompt=st.booleans(),
)
def test_overlapped_steps_give_the_same_bits(family, lengths, sizes, max_tokens, score_prompt):
    runner = runner_of(family)
    params = {
        "max_tokens": max_tokens,
        "score_prompt": score_prompt,
        "logprobs": 2,
        "frequency_penalty": 0.7,
    }
    params |= {
        "repetition_penalty": 1.3,
        "stop_token_ids": frozenset(range(0, 211, 25)),
        "min_tokens": 2,
    }

    def outcome(engine):
        first = run(engine, random_prompts(lengths, shared=17), **params)
        # The replies come back as prompts, to read the blocks that were published while their
        # last tokens were still being sampled.
        again = run(engine, [sequence.tokens for sequence, _ in first], max_tokens=2, logprobs=0)
        return [
            (sequence.tokens, sequence.prompt_scores, scores) for sequence, scores in first + again
        ]

    assert outcome(engine_for(runner, *sizes, plans_ahead=True)) == outcome(
        engine_for(runner, 64, 8, 512, plans_ahead=False)
    )


@pytest.mark.parametrize("overlap", [False, True])
def test_a_mask_set_after_an_output_holds_for_the_very_next_token(runner, overlap):
    engine, masked = (
        engine_for(runner, 8, 2, 64, overlap),
        Sequence([5], SamplingParams(9, 9, stop_token_ids={200})),
    )
    masked.allowed = (1 << 25).to_bytes(28, "little")
    for sequence in (Sequence([6], SamplingParams(9)), masked):
        engine.scheduler.add(sequence)
    while not engine.idle:
        for output in (output for output in engine.step() if output.sequence is masked):
            masked.allowed = (1 << output.token + 25).to_bytes(29, "little")
    assert masked.tokens[1:] == list(range(25, 201, 25))  # a mask outranks min_tokens


def test_a_step_is_planned_before_the_last_ones_tokens_are_read(runner, monkeypatch):
    engine, order = engine_for(runner, 8, 2, 64, plans_ahead=True), []
    prepare, result = runner.prepare, Samples.tokens
    monkeypatch.setattr(runner, "prepare", lambda batch: (order.append("plan"), prepare(batch))[1])
    monkeypatch.setattr(Samples, "tokens", lambda self: (order.append("read"), result(self))[1])
    run(engine, [[5, 6]], max_tokens=3)
    assert order == ["plan", "plan", "read", "plan", "read", "read"]


def finish(thread, max_tokens=4):
    outputs = queue.Queue()
    thread.submit(
        {Sequence([5] * 20, SamplingParams(max_tokens)): lambda output: bool(outputs.put(output))}
    )
    while not ((output := outputs.get(timeout=60)).finish_reason or output.error):
        pass
    return output


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("failing_call", [1, 2, 4])
@pytest.mark.parametrize("where", ["_run", "tokens"])
def test_running_out_of_memory_fails_the_request_and_not_the_engine(
    runner, monkeypatch, overlap, failing_call, where
):
    owner = runner.decoder if where == "_run" else Samples
    thread, calls, real = (
        EngineThread(engine_for(runner, 8, 2, 64, overlap)),
        iter(range(1, 99)),
        getattr(owner, where),
    )

    def flaky(argument):
        if next(calls) == failing_call:
            raise torch.OutOfMemoryError("no room")
        return real(argument)

    monkeypatch.setattr(owner, where, flaky)
    assert finish(thread).error == "OutOfMemoryError: no room"
    assert (finish(thread).finish_reason, thread.fault) == ("length", None)
    thread.stop()
    assert holds_nothing(thread.engine.scheduler)


def test_a_lost_device_fails_requests_and_the_health_check(runner, monkeypatch):
    def lost(_):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    monkeypatch.setattr(runner.decoder, "_run", lost)
    monkeypatch.setattr(engine_module, "probe_device", lost)
    thread = EngineThread(engine_for(runner, 8, 2, 64, plans_ahead=True))
    assert all("illegal memory access" in finish(thread).error for _ in range(2))
    assert "illegal memory access" in thread.fault
    thread.stop()
