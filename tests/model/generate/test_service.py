"""The replica's generator, without Ray."""

import asyncio
import json
import threading
from dataclasses import replace

import pytest

from deployments.contracts.events import Accepted, Delta
from deployments.contracts.failures import Failure
from deployments.contracts.requests import (
    Chat,
    Constraint,
    GenerationRequest,
    Resume,
    Sampling,
    Text,
    Tool,
)
from deployments.engine import progress
from deployments.model.generate import preparing
from deployments.model.generate.mailbox import Mailbox
from tests.model.generate.services import events_of, serving
from tests.support import agent, described


@pytest.fixture(scope="module")
def tiny_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    described.save_with_tokenizer("llama", folder)
    return folder


@pytest.fixture(scope="module")
def tiny(tiny_folder):
    """A random model, for the tests that need no sense in its replies."""
    yield from serving(tiny_folder)


@pytest.fixture(scope="module")
def scripted(scripted_folder):
    yield from serving(scripted_folder)


@pytest.fixture(scope="module")
def agent_model(agent_folder):
    yield from serving(agent_folder)


def token_by_token(service, request, monkeypatch):
    """The events that are not deltas, and each delta as the engine made it, before any merging."""
    deltas = []
    put = Mailbox.put

    def record(mailbox, delta):
        deltas.append(delta)
        put(mailbox, delta)

    with monkeypatch.context() as patch:
        patch.setattr(Mailbox, "put", record)
        events = events_of(service, request)
    return [event for event in events if not isinstance(event, list)], deltas


def folded(deltas, choices):
    whole = [Delta(index) for index in range(choices)]
    for delta in deltas:
        whole[delta.index].extend(replace(delta, cached_tokens=0))
    return whole


def assert_resumes_anywhere(service, request, monkeypatch, stride=1):
    """Cuts the reply after every `stride` deltas and resumes it. Returns the whole choices."""
    (accepted, *prompt_logprobs), deltas = token_by_token(service, request, monkeypatch)
    expected = folded(deltas, request.n)
    for cut in range(0, len(deltas), stride):
        received = folded(deltas[:cut], request.n)
        unfinished = {each.index: each.token_ids for each in received if not each.finish_reason}
        resumed = replace(request, resume=Resume(accepted, unfinished))
        (again, *logprobs_again), rest = token_by_token(service, resumed, monkeypatch)
        assert again == accepted
        # Only a choice that has delivered nothing still lacks the prompt's logprobs.
        assert logprobs_again == (prompt_logprobs if [] in unfinished.values() else [])
        assert folded(deltas[:cut] + rest, request.n) == expected
    return expected


def test_the_first_delta_from_each_replica_has_the_times_of_queue_and_prefill(tiny, monkeypatch):
    request = GenerationRequest([[5]], Sampling(max_tokens=4, ignore_eos=True), logprobs=0)
    (accepted,), deltas = token_by_token(tiny, request, monkeypatch)
    assert [bool(delta.queue_and_prefill_s) for delta in deltas] == [True, False, False, False]
    resumed = replace(request, resume=Resume(accepted, {0: deltas[0].token_ids}))
    _, (first,), *_ = events_of(tiny, resumed)
    assert first.queue_and_prefill_s


def test_an_unseeded_generation_resumes_from_its_events(tiny, monkeypatch):
    sampling = Sampling(
        max_tokens=12, ignore_eos=True, frequency_penalty=1.5, repetition_penalty=1.2
    )
    request = GenerationRequest(
        [Chat([{"role": "user", "content": "Tell a story."}])], sampling, n=2, logprobs=2
    )
    choices = assert_resumes_anywhere(tiny, request, monkeypatch, stride=5)
    assert [len(choice.token_ids) for choice in choices] == [12, 12]


@pytest.mark.parametrize(
    ("prompt", "stop", "text"),
    [("Now start", "een bl", "Now start red gr"), ("Now spell", "龘!", "Now spell🦩 龘ñ")],
)
def test_half_a_stop_string_or_character_survives_a_resume(
    scripted, monkeypatch, prompt, stop, text
):
    request = GenerationRequest(
        [Text(prompt)], Sampling(temperature=0, stop=(stop,)), logprobs=1, echo=True
    )
    assert assert_resumes_anywhere(scripted, request, monkeypatch)[0].text == text


def test_thinking_and_half_a_call_survive_a_resume(agent_model, monkeypatch):
    tools = tuple(
        Tool(tool["name"], "", tool["parameters"]) for tool in (agent.WEATHER, agent.CLOCK)
    )
    request = GenerationRequest([Chat([{"role": "user", "content": "WEATHER"}], tools=tools)])
    (choice,) = assert_resumes_anywhere(agent_model, request, monkeypatch)
    assert (choice.reasoning, [call[1:] for call in choice.calls]) == (agent.THOUGHT, agent.CALLS)


def test_a_thinking_budget_survives_a_resume(agent_model, monkeypatch):
    chat = Chat([{"role": "user", "content": "WEATHER"}])
    request = GenerationRequest([chat], Sampling(thinking_budget=1, max_tokens=5))
    (choice,) = assert_resumes_anywhere(agent_model, request, monkeypatch)
    assert (choice.reasoning, choice.text.strip()) == ("They ask", agent.TEXT)


@pytest.fixture(scope="module")
def unspeculating(tiny_folder):
    yield from serving(tiny_folder, speculation="none")


@pytest.mark.parametrize("temperature", [0, 0.8])
def test_speculation_changes_nothing_under_a_grammar(tiny, unspeculating, monkeypatch, temperature):
    constraint = Constraint("regex", r'(\{"name": "[a-z]{2,6}", "age": \d\}, ){5}', "")
    request = GenerationRequest(
        [Text("People:")], Sampling(temperature=temperature, seed=1), constraint, logprobs=2
    )
    engine = tiny.model.engine
    guessed_before, confirmed_before = engine.guessed, engine.confirmed
    fast, slow = (
        folded(token_by_token(each, request, monkeypatch)[1], 1) for each in (tiny, unspeculating)
    )
    assert (fast, unspeculating.model.engine.guessed) == (slow, 0)
    # Some guesses were wrong, so the grammar has also had to ignore tokens.
    assert 10 < engine.confirmed - confirmed_before < engine.guessed - guessed_before


def test_a_schema_survives_a_resume(tiny, monkeypatch):
    constraint = Constraint(
        "json_schema",
        {"type": "array", "items": {"type": "boolean"}, "minItems": 4, "maxItems": 4},
        "",
    )
    (choice,) = assert_resumes_anywhere(
        tiny,
        GenerationRequest([Text("List:")], Sampling(temperature=0), constraint),
        monkeypatch,
        3,
    )
    assert len(json.loads(choice.text)) == 4


@pytest.mark.parametrize("busy", [True, False])
def test_a_long_step_counts_as_working_and_a_stuck_one_does_not(scripted, monkeypatch, busy):
    monkeypatch.setattr(progress, "_IDLE_LIMIT_S", 0.3)
    runner = scripted.model.engine.runner
    release = threading.Event()
    prepare = runner.prepare

    def held_prepare(batch):
        while not release.wait(0.001 if busy else None):
            pass
        return prepare(batch)

    async def scenario():
        request = GenerationRequest([[5]], Sampling(max_tokens=1))
        events = []

        async def read():
            async for event in scripted.generate(request):
                events.append(event)

        reading = asyncio.create_task(read())
        await asyncio.sleep(1)
        while (problem := scripted.problem) is None and not busy:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        release.set()
        await reading
        return problem, events[-1]

    monkeypatch.setattr(runner, "prepare", held_prepare)
    problem, (last,) = asyncio.run(scenario())
    assert problem == (None if busy else "the engine is stuck in a step")
    assert last.finish_reason == "length"


def test_other_weights_refuse_to_resume(tiny, scripted):
    request = GenerationRequest([[5]], Sampling(max_tokens=2))
    (refusal,) = events_of(
        tiny, replace(request, resume=Resume(events_of(scripted, request)[0], {0: []}))
    )
    assert refusal.code == "model_changed"


def test_a_failed_step_fails_its_request_and_poisons_nothing(tiny, monkeypatch):
    request = GenerationRequest(
        [list(range(100, 140))], Sampling(max_tokens=3, temperature=0), stream=False
    )
    with monkeypatch.context() as patch:
        patch.setattr(tiny.model.engine.runner, "prepare", lambda batch: 1 / 0)
        accepted, failure = events_of(tiny, request)
    assert isinstance(accepted, Accepted)
    assert failure == Failure(
        500, "Generation failed: ZeroDivisionError: division by zero", "generation_failed"
    )
    deltas = [delta for event in events_of(tiny, request)[1:] for delta in event]
    assert (deltas[0].cached_tokens, deltas[-1].finish_reason) == (0, "length")


def test_a_long_reply_is_replayed_in_pieces_to_the_same_state(tiny, monkeypatch):
    monkeypatch.setattr(preparing, "_REPLAYED_TOKENS_PER_PIECE", 2)
    constraint = Constraint("regex", "(red|green|blue)(, (red|green|blue)){5}", "")
    request = GenerationRequest([Text("Colours:")], Sampling(seed=3), constraint, logprobs=1)
    (choice,) = assert_resumes_anywhere(tiny, request, monkeypatch, stride=7)
    assert len(choice.token_ids) > 7


def test_the_mailbox_merges_what_waits_and_the_end_cuts_a_pause_short():
    async def scenario():
        loop = asyncio.get_running_loop()
        mailbox = Mailbox(1, loop)
        mailbox.put(Delta(0, [1], "a"))
        assert await mailbox.take(not_before=0) == [Delta(0, [1], "a")]
        taking = asyncio.create_task(mailbox.take(not_before=loop.time() + 3600))
        mailbox.put(Delta(0, [2], "b"))
        await asyncio.sleep(0.01)
        assert not taking.done()
        mailbox.put(Delta(0, [3], "c", finish_reason="stop"))
        assert await taking == [Delta(0, [2, 3], "bc", finish_reason="stop")]
        assert mailbox.drained

    asyncio.run(scenario())
