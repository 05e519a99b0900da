"""A job goes on in another ingress, and its client cannot tell."""

import asyncio
import itertools
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
from sqlalchemy import update

from deployments.config import AliasConfig
from deployments.contracts.events import CallDelta, Candidate, Delta, TokenLogprobs
from deployments.contracts.failures import Failure, overloaded
from deployments.contracts.keys import Team, hash_key
from deployments.contracts.money import TokenPrices
from deployments.contracts.records import MOST_LAPSES
from deployments.contracts.requests import Resume
from deployments.contracts.usage import Usage
from deployments.control.store import tables
from deployments.ingress.jobs import writer
from tests.ingress.api.scripts import WEATHER
from tests.ingress.jobs.shared_store import STORE_AWAY, events_of, text_of, until
from tests.support.ingress import ACCEPTED, SERVING, USER, token
from tests.support.wire import RESPONSES, user

pytestmark = pytest.mark.anyio

BODY = {"model": "m", "input": "Count", "background": True}
RESPONSE_ID = f"resp_{ACCEPTED.id}"
THE_REST = [ACCEPTED, token(2), token(3, "stop")]


def scored(token_id, piece, offset):
    alternatives = [(0, b"\xff", -9.0)]
    return [TokenLogprobs(Candidate(token_id, piece, -0.5), alternatives, offset)]


# Its second word is half a character at first, so that text lags behind its token.
EVERY_KIND = [
    [Delta(0, [1], "", scored(1, b"Hm", 0), cached_tokens=2, reasoning="Hm", reasoning_tokens=1)],
    [Delta(0, [2], "Caf", scored(2, b"Caf", 0))],
    [Delta(0, [3], "", scored(3, b"\xc3", 3))],
    [Delta(0, [4], "é", scored(4, b"\xa9", 3))],
    [Delta(0, [5], calls=[CallDelta(0, "weather", '{"city":')])],
    [Delta(0, [6], calls=[CallDelta(0, None, '"Oslo"}')], finish_reason="tool_calls")],
]


async def hang():
    await asyncio.Event().wait()


async def begin_and_hand_over(store, deltas=None, body=BODY):
    """Runs a response up to the end of `deltas` on an ingress that Serve then stops."""
    deltas = [token(1)] if deltas is None else deltas
    async with store.ingress([ACCEPTED, *deltas, hang]) as ingress:
        (await ingress.http.post(RESPONSES, json=body, headers=USER)).raise_for_status()
        await store.wait_for_tokens(len(deltas))
    return ingress


def without_times(events):
    times = {"created_at": 0, "completed_at": 0}
    return [each | {"response": each.get("response", {}) | times} for each in events]


@pytest.mark.parametrize("cut", range(len(EVERY_KIND)))
async def test_a_response_that_is_handed_over_anywhere_equals_an_undisturbed_one(store, cut):
    body = BODY | {"top_logprobs": 1, "tools": [{"type": "function"} | WEATHER]}
    first = await begin_and_hand_over(store, EVERY_KIND[:cut], body)
    scripts = [ACCEPTED, *EVERY_KIND[cut:]], [ACCEPTED, *EVERY_KIND]
    async with store.ingress(*scripts, adopts=True) as second:
        adopted = await events_of(second, RESPONSE_ID)
        assert store.billed() == Usage(1, 3, 6, 2)
        await second.http.delete(f"{RESPONSES}/{RESPONSE_ID}", headers=USER)
        await second.http.post(RESPONSES, json=body, headers=USER)
        undisturbed = await events_of(second, RESPONSE_ID)
        assert await second.control.billed() == Usage()
    assert without_times(adopted) == without_times(undisturbed)
    resumed = second.model.requests[0]
    assert resumed.resume.accepted == ACCEPTED
    assert replace(resumed, resume=None) == first.model.requests[0]


async def test_an_adopted_job_keeps_the_prices_the_team_and_the_user_that_it_began_with(store):
    async with store.ingress([ACCEPTED, EVERY_KIND[0], hang]) as first:
        first.control.status = replace(SERVING, prices=TokenPrices(100, 10, 1000))
        key = first.control.keys[hash_key("user")]
        first.control.keys[hash_key("user")] = replace(key, team=Team("team_1", "search"))
        await first.control.wait_for_syncs(2)
        await first.http.post(RESPONSES, json=BODY | {"user": "ann"}, headers=USER)
        await store.wait_for_tokens(1)
    async with store.ingress(THE_REST, adopts=True) as second:
        await events_of(second, RESPONSE_ID)
    assert store.billed() == Usage(1, 3, 3, 2, cost=3120)
    assert {(scope.team, scope.user) for _, scope in store.queries.billed} == {("team_1", "ann")}


@pytest.mark.parametrize("cut", [0, 2, 5])
async def test_a_run_that_is_handed_over_keeps_its_steps_and_messages(store, cut, monkeypatch):
    # Each delta comes in a second of its own, so a replay that read the clock would show.
    clock = SimpleNamespace(time=itertools.count(1000).__next__, monotonic=time.monotonic)
    monkeypatch.setattr(writer, "time", clock)
    async with store.ingress([ACCEPTED, *EVERY_KIND[:cut], hang]) as first:
        assistant = {"model": "m", "tools": [{"type": "function", "function": WEATHER}]}
        made = await first.http.post("/v1/assistants", json=assistant, headers=USER)
        body = {"assistant_id": made.json()["id"], "thread": {"messages": user("Hi")}}
        run = (await first.http.post("/v1/threads/runs", json=body, headers=USER)).json()
        await store.wait_for_tokens(cut)
    thread = f"/v1/threads/{run['thread_id']}"
    async with store.ingress([ACCEPTED, *EVERY_KIND[cut:]], adopts=True) as second:
        await store.wait_for_tokens(6)
        waiting, steps, messages = [
            (await second.http.get(path, headers=USER)).json()
            for path in (
                f"{thread}/runs/{run['id']}",
                f"{thread}/runs/{run['id']}/steps?order=asc",
                f"{thread}/messages?order=asc",
            )
        ]
    (call,) = waiting["required_action"]["submit_tool_outputs"]["tool_calls"]
    assert call["function"]["arguments"] == '{"city":"Oslo"}'
    assert [each["content"][0]["text"]["value"] for each in messages["data"]] == ["Hi", "Café"]
    assert (waiting["usage"]["total_tokens"], store.billed()) == (9, Usage(1, 3, 6, 2))
    _, events = store.queries.events_after("key_user", "thread.run", run["id"], -1)
    created = [(data["id"], data["created_at"]) for name, data in events if "created" in name]
    first_step, second_step = steps["data"]
    shown = [first_step, messages["data"][1], second_step]
    assert created[2:] == [(each["id"], each["created_at"]) for each in shown]
    assert [name for name, _ in events].count("thread.run.in_progress") == 1


async def test_an_ingress_that_thaws_after_its_lease_has_lapsed_writes_and_bills_nothing(store):
    is_frozen, is_thawed, may_end = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def answer_after_thaw(call):
        await is_thawed.wait()
        return await store.answer(call)

    stale = [ACCEPTED, token(1), is_frozen.wait, token(8), token(9), hang]
    async with store.ingress(stale) as first:
        await first.http.post(RESPONSES, json=BODY, headers=USER)
        await store.wait_for_tokens(1)
        first.control.answer = answer_after_thaw
        is_frozen.set()
        store.lapse_leases()
        rest = [ACCEPTED, token(2), may_end.wait, token(3, "stop")]
        async with store.ingress(rest, adopts=True) as second:
            following = asyncio.create_task(events_of(second, RESPONSE_ID))
            await store.wait_for_tokens(2)
            is_thawed.set()
            await first.model.was_cancelled.wait()
            may_end.set()
            assert text_of(await following) == "123"
        assert await first.control.billed() == Usage()
    assert store.billed() == Usage(1, 3, 3)


async def test_an_adopted_job_fails_over_with_all_of_its_tokens(store):
    await begin_and_hand_over(store)
    scripts = [ACCEPTED, token(2), ConnectionError()], [ACCEPTED, hang]
    async with store.ingress(*scripts, adopts=True) as second:
        await until(lambda: len(second.model.requests) == 2)
    assert second.model.requests[1].resume == Resume(ACCEPTED, {0: [1, 2]})


@pytest.mark.parametrize("named", ["chat", None])
async def test_a_job_for_an_alias_stays_on_its_model_and_needs_only_the_alias(store, named):
    async def serve_alias(ingress, target):
        ingress.control.aliases = {"chat": AliasConfig(name="chat", targets=[{"model": target}])}
        ingress.control.limit_user(models=["chat"])
        await ingress.control.wait_for_syncs(2)

    async with store.ingress([ACCEPTED, token(1), hang]) as first:
        await serve_alias(first, "m")
        await first.http.post(RESPONSES, json=BODY | {"model": named}, headers=USER)
        await store.wait_for_tokens(1)
    async with store.ingress(THE_REST) as second:
        await serve_alias(second, "another")
        second.control.has_jobs_to_adopt = True
        assert text_of(await events_of(second, RESPONSE_ID)) == "123"


async def test_an_adopted_job_keeps_its_lease_while_it_waits_for_its_model(store, monkeypatch):
    monkeypatch.setattr(writer, "_LEASE_RENEWAL_S", 0)
    await begin_and_hand_over(store)
    async with store.ingress([overloaded("Full.").failure], THE_REST) as second:
        second.control.status = replace(SERVING, state="loading", capacity=1)
        second.control.has_jobs_to_adopt = True
        await until(lambda: "renew" in second.control.calls)
        assert not second.model.requests
        second.control.status = replace(SERVING, capacity=1)
        assert text_of(await events_of(second, RESPONSE_ID)) == "123"


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda control: control.keys.pop(hash_key("user")), "invalid_api_key"),
        (lambda control: control.limit_user(models=["other"]), "model_not_allowed"),
        (lambda control: None, "model_changed"),
    ],
)
async def test_a_job_that_may_not_go_on_fails_and_keeps_its_text(store, change, code):
    await begin_and_hand_over(store)
    async with store.ingress([Failure(503, "Other weights.", "model_changed")]) as second:
        change(second.control)
        second.control.has_jobs_to_adopt = True
        await until(lambda: store.queries.get("key_user", "response", RESPONSE_ID).state == "done")
    async with store.ingress() as third:
        *_, error, last = await events_of(third, RESPONSE_ID)
    assert (error["code"], last["type"]) == (code, "response.failed")
    assert last["response"]["output"][0]["content"][0]["text"] == "1"
    assert (last["response"]["usage"]["total_tokens"], store.billed()) == (4, Usage(1, 3, 1))


async def test_a_job_whose_journal_cannot_be_read_is_failed_in_the_end(store, caplog):
    await begin_and_hand_over(store)
    with store.engine.begin() as connection:
        connection.execute(update(tables.job_journal).values(entry='{"secret": 1}'))
    async with store.ingress(adopts=True) as second:
        for tries in range(1, MOST_LAPSES + 2):
            await until(lambda tries=tries: caplog.text.count("cannot be read") == tries)
            store.lapse_leases()
        events = await events_of(second, RESPONSE_ID)
    assert (text_of(events), events[-1]["type"]) == ("1", "response.failed")
    assert "secret" not in caplog.text


async def test_an_ingress_can_stop_while_the_store_is_away_and_loses_no_text(store, monkeypatch):
    async def refuse(call):
        return STORE_AWAY

    is_away = asyncio.Event()
    async with store.ingress([ACCEPTED, token(1), is_away.wait, token(2), hang]) as first:
        await first.http.post(RESPONSES, json=BODY, headers=USER)
        await store.wait_for_tokens(1)
        first.control.answer = refuse
        is_away.set()
        monkeypatch.setattr("deployments.ingress.jobs.background.LEASE_S", 0)
    store.lapse_leases()
    async with store.ingress(THE_REST, adopts=True) as second:
        assert text_of(await events_of(second, RESPONSE_ID)) == "123"
    assert store.billed() == Usage(1, 3, 3)
