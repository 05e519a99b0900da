"""Guessing changes how many steps a reply takes, and nothing else."""

import functools
import itertools
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deployments.engine.runners.select import transformers_runner
from deployments.engine.sampler import Samples
from deployments.engine.sequence import SamplingParams, Sequence
from deployments.engine.speculation.draft_model import DraftModel
from deployments.engine.speculation.drafter import LONGEST_DRAFT, Drafter
from deployments.engine.speculation.lookup import Lookup
from tests.support import described, engines, models
from tests.support.engines import assert_matches, holds_nothing, random_prompts, run
from tests.support.runners import on_cpp


@functools.cache
def runners_of(family):
    """A model, and its int8 form as a draft model that is mostly right."""
    model = described.tiny_model(family)
    return on_cpp(model), on_cpp(model, quantization="int8")


@pytest.fixture
def runners():
    model = models.tiny("llama")
    return on_cpp(model), on_cpp(model, quantization="int8")


def engine_for(runners, way, blocks=64, sequences=8, step_tokens=512, plans_ahead=False):
    served, draft = runners
    model = None
    if way == "model":
        model = DraftModel(draft, served, blocks, step_tokens)
        model.relative_cost = 0.1
    drafter = Drafter("cpu", model) if way else None
    return engines.engine_for(served, blocks, sequences, step_tokens, plans_ahead, drafter=drafter)


@settings(max_examples=80)
@given(
    family=st.sampled_from(["llama", "gemma3_text", "mixtral"]),
    way=st.sampled_from(["lookup", "model"]),
    lengths=st.lists(st.integers(1, 30), min_size=1, max_size=4),
    sizes=st.tuples(st.integers(7, 20), st.integers(1, 4), st.integers(1, 60)),
    max_tokens=st.integers(0, 60),
    temperature=st.sampled_from([0, 0.3, 1]),
    penalised=st.booleans(),
    plans_ahead=st.booleans(),
)
def test_the_output_is_the_same_to_the_bit(
    family, way, lengths, sizes, max_tokens, temperature, penalised, plans_ahead
):
    runners = runners_of(family)
    params = {
        "max_tokens": max_tokens,
        "temperature": temperature,
        "logprobs": 2,
        "score_prompt": penalised,
    }
    params |= {
        "logit_bias": {7: 9.0, 8: 9.0},
        "stop_token_ids": frozenset(range(0, 211, 50)),
        "min_tokens": 9,
    }
    params |= {"frequency_penalty": 0.2, "repetition_penalty": 1.1} if penalised else {}

    def outcome(engine):
        first = run(engine, random_prompts(lengths, shared=17), **params)
        # The replies come back as prompts, to read blocks that also held wrong guesses.
        again = run(engine, [sequence.tokens for sequence, _ in first], max_tokens=2, logprobs=0)
        return [
            (sequence.tokens, sequence.prompt_scores, scores) for sequence, scores in first + again
        ]

    guessing = outcome(engine_for(runners, way, *sizes, plans_ahead))
    assert guessing == outcome(engine_for(runners, None))


def steps_for(engine, prompts, **params):
    steps = []
    engine.on_step = lambda *_: steps.append(1)
    run(engine, prompts, **params)
    return len(steps)


def test_a_draft_model_that_agrees_saves_most_steps_and_reads_a_shared_prompt_once(
    runners, monkeypatch
):
    engine, rows, forward = engine_for(runners, "model"), [], runners[1].prepare
    monkeypatch.setattr(
        runners[1], "prepare", lambda batch: (rows.append(len(batch.tokens)), forward(batch))[1]
    )
    first, second = random_prompts([2, 3], shared=160)
    assert steps_for(engine, [first], max_tokens=100, temperature=0, frequency_penalty=0.01) < 40
    assert max(rows) > 160
    rows.clear()
    run(engine, [second], max_tokens=20, temperature=0)
    assert 0 < max(rows) < 16


def test_masks_hold_for_guessed_tokens_and_a_loop_takes_few_steps(runners):
    engine, steps, sequence = engine_for(runners, "lookup"), [], Sequence([5], SamplingParams(120))
    wanted = [20 + at % 5 if at != 70 else 99 for at in range(121)]
    engine.on_step = lambda *_: steps.append(1)
    engine.scheduler.add(sequence)
    while not engine.idle:
        sequence.allowed = (1 << wanted[sequence.output_length]).to_bytes(28, "little")
        assert len(engine.step()) == 1
    assert sequence.tokens[1:] == wanted[:120]
    assert len(steps) == 120 - engine.confirmed < 35


def test_steps_with_guesses_are_planned_ahead_and_take_no_more_steps(runners, monkeypatch):
    looping = {"max_tokens": 100, "logit_bias": {7: 99}}
    in_turn = steps_for(engine_for(runners, "lookup"), [[7] * 9, [7] * 20], **looping)
    engine = engine_for(runners, "lookup", plans_ahead=True)
    order = []
    schedule = engine.scheduler.schedule
    read = Samples.tokens
    prepare = engine.runner.prepare
    monkeypatch.setattr(engine.scheduler, "schedule", lambda: order.append("plan") or schedule())
    monkeypatch.setattr(Samples, "tokens", lambda samples: order.append("read") or read(samples))
    monkeypatch.setattr(engine.runner, "prepare", lambda each: order.append("run") or prepare(each))
    run(engine, [[7] * 9, [7] * 20], **looping)
    assert {after for before, after in pairwise(order) if before == "run"} == {"plan"}
    assert order.count("run") <= in_turn < 40


def outputs_of_the_last_two(engine, ending):
    """Runs five sequences, and removes the first three at the calls that `ending` gives."""
    params = SamplingParams(60, temperature=0, logit_bias={7: 9.0, 8: 9.0}, logprobs=1)
    prompts = random_prompts([3, 14, 15, 16, 30], shared=2)
    sequences = [Sequence(prompt, params) for prompt in prompts]
    outputs = []
    for sequence in sequences:
        engine.scheduler.add(sequence)
    for call in itertools.count():
        for sequence, last_call in zip(sequences, ending, strict=False):
            if call == last_call:
                engine.remove(sequence)
        if engine.idle:
            break
        outputs += engine.step()
    assert holds_nothing(engine.scheduler)
    return [[each[1:] for each in outputs if each.sequence is kept] for kept in sequences[3:]]


@pytest.fixture(scope="module")
def undisturbed():
    return outputs_of_the_last_two(engine_for(runners_of("llama"), None), [0, 0, 0])


@settings(max_examples=40)
@given(ending=st.lists(st.integers(0, 40), min_size=3, max_size=3), blocks=st.integers(6, 16))
def test_ending_sequences_at_any_call_harms_no_other(undisturbed, ending, blocks):
    engine = engine_for(runners_of("llama"), "lookup", blocks, 5, 40, True)
    assert outputs_of_the_last_two(engine, ending) == undisturbed


@pytest.mark.parametrize("plans_ahead", [False, True])
def test_a_sequence_may_end_between_its_guesses(runners, plans_ahead):
    engine = engine_for(runners, "lookup", plans_ahead=plans_ahead)
    sequence = Sequence([7] * 30, SamplingParams(50, logit_bias={7: 99}))
    engine.scheduler.add(sequence)
    while not engine.confirmed:
        engine.step()
    engine.scheduler.remove(sequence)
    assert (engine.step(), engine.idle, holds_nothing(engine.scheduler)) == ([], True, True)


def guesses(drafter, sequences, rows):
    return sum(map(len, drafter.draft(sequences, rows, 512, lambda _, count: count).values()))


def test_drafting_backs_off_under_load_and_after_wrong_guesses():
    drafter, looping = (
        Drafter("cpu"),
        [Sequence([1, 2, 3] * 9, SamplingParams(999)) for _ in range(16)],
    )
    assert (guesses(drafter, looping[:1], 1) > 2, guesses(drafter, looping, 16)) == (True, 0)
    right, wrong = looping[:2]
    for at in range(60):
        right.append(1 + at % 3)
        wrong.append(
            100 + at // 2 if at % 2 else 50
        )  # 50 is never followed by the same token twice
    wrong.append(50)
    assert (guesses(drafter, [right], 1), guesses(drafter, [wrong], 1)) == (LONGEST_DRAFT, 0)


def test_a_batch_that_hovers_at_the_limit_reads_each_prompt_once(monkeypatch):
    started = []
    start = Lookup.__init__
    monkeypatch.setattr(Lookup, "__init__", lambda *both: started.append(1) or start(*both))
    drafter = Drafter("cpu")
    sequence = Sequence([1, 2, 3] * 9, SamplingParams(999))
    for at in range(60):
        sequence.append(1 + at % 3)
        rows = 32 if at % 2 else 31
        if drafter.may_guess(rows):
            guesses(drafter, [sequence], rows)
    assert len(started) == 1
    assert guesses(drafter, [sequence], 32) == 0 < guesses(drafter, [sequence], 8)


@given(st.lists(st.sampled_from([0, 1, 0xD800, 2**21]), min_size=1, max_size=30))
def test_a_lookup_goes_on_from_the_latest_of_the_longest_matches(tokens):
    ends = [(size, end) for end in range(len(tokens)) for size in range(1, min(8, end) + 1)]
    matches = [(size, end) for size, end in ends if tokens[end - size : end] == tokens[-size:]]
    lookup = Lookup(tokens)
    assert (lookup.chance(0) > 0) == bool(matches)
    assert not matches or lookup.guess(1) == [tokens[max(matches)[1]]]


def test_the_packed_runner_can_speculate_too():
    runner = transformers_runner(models.tiny("gemma"))
    engine = engines.engine_for(runner, 64, 4, 64, drafter=Drafter("cpu"))
    assert_matches(
        models.tiny("gemma"),
        run(engine, random_prompts([9, 20]), max_tokens=60, temperature=0, logprobs=3),
    )
    assert (engine.runner.name, engine.confirmed > 0) == ("packed", True)
