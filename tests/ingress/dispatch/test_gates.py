"""Requests for a model that is asleep, broken, unloaded or not the key's to use."""

import asyncio
from dataclasses import replace

import pytest

from tests.support.channels import until_sent
from tests.support.ingress import (
    ACCEPTED,
    COMPLETION,
    SERVING,
    USER,
    FakeModel,
    running_ingress,
    token,
)

pytestmark = pytest.mark.anyio


async def complete(ingress):
    return (await ingress.http.post("/v1/completions", json=COMPLETION, headers=USER)).json()


async def set_state(ingress, state, **changes):
    ingress.control.status = replace(SERVING, state=state, **changes)
    await ingress.control.wait_for_syncs(5)


async def test_a_request_calls_no_replica_until_its_model_serves():
    async with running_ingress([ACCEPTED, token(1, "stop")]) as ingress:
        await set_state(ingress, "sleeping")
        request = asyncio.create_task(complete(ingress))
        await set_state(ingress, "loading")
        assert ingress.model.requests == []
        await set_state(ingress, "serving")
        assert (await request)["choices"][0]["text"] == "1"


async def test_a_waiting_request_is_told_why_the_load_failed():
    async with running_ingress() as ingress:
        await set_state(ingress, "loading")
        request = asyncio.create_task(complete(ingress))
        await set_state(ingress, "failed", error="it has no weights")
        assert (await request)["error"]["message"].endswith("it has no weights")


async def test_a_drain_that_runs_out_of_time_ends_and_cancels_the_running_requests():
    async def run_for_ever():
        await set_state(ingress, "draining", wakes=False, drain_expired=True)
        await asyncio.Event().wait()

    async with running_ingress([ACCEPTED, token(1), run_for_ever]) as ingress:
        assert (await complete(ingress))["error"]["code"] == "model_not_loaded"
        await ingress.model.was_cancelled.wait()


async def test_a_model_that_is_replaced_keeps_no_channel_and_opens_none():
    async with running_ingress([ACCEPTED, token(1, "stop")]) as ingress:
        await complete(ingress)
        ingress.apps["another app"] = FakeModel([])
        await set_state(ingress, "serving", versions={"another app": 1})
        ingress.model.add_replica("later", serve=None)
        await until_sent()
        assert not any(replica.streams for replica in ingress.model.replicas.values())


async def test_a_key_uses_only_its_own_models():
    async with running_ingress() as ingress:
        ingress.control.limit_user(models=["other"])
        await ingress.control.wait_for_syncs(2)
        assert (await complete(ingress))["error"]["code"] == "model_not_allowed"
        assert (await ingress.http.get("/v1/models", headers=USER)).json()["data"] == []


async def test_a_request_stays_on_its_version_and_is_reported_until_it_ends():
    may_end = asyncio.Event()
    script = [ACCEPTED, token(1), may_end.wait, ConnectionError()]
    async with running_ingress(script, [ACCEPTED, token(2, "stop")]) as ingress:
        running = asyncio.create_task(complete(ingress))
        while not ingress.model.requests:
            await ingress.control.wait_for_syncs(1)
        ingress.apps["next"] = FakeModel([[ACCEPTED, token(9, "stop")]])
        await set_state(ingress, "serving", versions={"next": 1, "app": 0})
        assert (await complete(ingress))["choices"][0]["text"] == "9"
        assert set(ingress.control.last_report.demand["m"].versions) == {"app", "next"}
        may_end.set()
        # Even its failover does not take it to the other version.
        assert (await running)["choices"][0]["text"] == "12"
        await ingress.control.wait_for_syncs(2)
        assert ingress.control.last_report.demand["m"].versions == ("next",)


async def test_during_a_rollout_each_version_gets_requests_by_its_replicas():
    scripts = [[ACCEPTED, asyncio.Event().wait]] * 8
    async with running_ingress(*scripts) as ingress:
        ingress.apps["next"] = FakeModel(scripts)
        await set_state(ingress, "serving", versions={"app": 3, "next": 1})
        requests = [asyncio.create_task(complete(ingress)) for _ in range(8)]
        fakes = ingress.model, ingress.apps["next"]
        while sum(len(fake.requests) for fake in fakes) < 8:
            await ingress.control.wait_for_syncs(1)
        assert [len(fake.requests) for fake in fakes] == [6, 2]
        await set_state(ingress, "serving", versions={"a third": 1})
        assert {reply["error"]["code"] for reply in await asyncio.gather(*requests)} == {
            "model_changed"
        }
