"""An adapter's name in a real ingress: listed, resolved, permitted, billed and failed over."""

import asyncio
import contextlib
import json
from dataclasses import replace

import pytest
from ray.exceptions import RayActorError

from deployments.contracts.adapters import ADAPTER_LOAD_FAILED, Adapter, AdapterStatus
from deployments.contracts.events import Tokenized
from deployments.contracts.failures import Failure
from tests.support.ingress import ACCEPTED, ADMIN, SERVING, USER, running_ingress, token
from tests.support.wire import CHAT, COMPLETIONS, RESPONSES, error_of, user

pytestmark = pytest.mark.anyio

LEGAL = Adapter("team/legal", "/legal", version="v1")
REPLY = (ACCEPTED, token(1, "stop"))


async def set_status(ingress, *adapters, error=None, state="serving"):
    statuses = {each.name: AdapterStatus(each, error) for each in adapters}
    ingress.control.status = replace(SERVING, state=state, adapters=statuses)
    await ingress.control.wait_for_syncs(2)


@contextlib.asynccontextmanager
async def with_adapter(*scripts, **settings):
    async with running_ingress(*scripts, **settings) as ingress:
        await set_status(ingress, LEGAL)
        yield ingress


def complete(ingress, model=LEGAL.name):
    return ingress.http.post(COMPLETIONS, json={"model": model, "prompt": "Count"}, headers=USER)


async def listing(ingress, path="/v1/models"):
    models = (await ingress.http.get(path, headers=USER)).json()["data"]
    return [(model["id"], model["parent"], model["task"]) for model in models]


async def test_every_listing_has_it_with_its_parent():
    async with with_adapter() as ingress:
        for path in ("/v1/models", "/api/v1/models"):
            assert await listing(ingress, path) == [
                ("m", None, "generate"),
                (LEGAL.name, "m", "generate"),
            ]
        one = await ingress.http.get(f"/v1/models/{LEGAL.name}", headers=USER)
        info = await ingress.http.get("/model_info", params={"model": LEGAL.name}, headers=USER)
    assert (one.json()["parent"], info.json()["served_model_name"]) == ("m", LEGAL.name)


async def test_every_protocol_sends_the_pinned_version_and_names_the_adapter():
    bodies = {
        COMPLETIONS: {"prompt": "Hi"},
        CHAT: {"messages": user("Hi")},
        "/api/v1/chat/completions": {"messages": user("Hi")},
        "/v1/messages": {"messages": user("Hi"), "max_tokens": 5},
        RESPONSES: {"input": "Hi", "store": False},
        "/generate": {"text": "Hi"},
        "/tokenize": {"prompt": "Hi"},
    }
    async with with_adapter(*[REPLY] * 6, [Tokenized([1], [], 100)]) as ingress:
        for path, body in bodies.items():
            reply = await ingress.http.post(path, json=body | {"model": LEGAL.name}, headers=USER)
            assert reply.status_code == 200, reply.text
            if path not in ("/generate", "/tokenize"):  # Their replies name no model.
                assert reply.json()["model"] == LEGAL.name
    assert [request.adapter for request in ingress.model.requests[:6]] == [LEGAL] * 6
    assert [each.adapter for each in ingress.model.call_options] == ["v1"] * 6 + [None]


@pytest.mark.parametrize(("allowed", "other"), [("m", LEGAL.name), (LEGAL.name, "m")])
async def test_a_key_for_the_base_is_no_key_for_the_adapter_nor_the_reverse(allowed, other):
    async with with_adapter(REPLY) as ingress:
        ingress.control.limit_user(models=[allowed])
        await ingress.control.wait_for_syncs(2)
        assert [name for name, _, _ in await listing(ingress)] == [allowed]
        assert error_of(await complete(ingress, other), 403)["code"] == "model_not_allowed"
        assert (await complete(ingress, model=None)).json()["model"] == allowed


async def test_usage_metrics_and_the_log_name_the_adapter(tmp_path):
    log = tmp_path / "access.log"
    async with with_adapter(REPLY, REPLY, access_log=True, access_log_file=str(log)) as ingress:
        await complete(ingress)
        await complete(ingress, "m")
        await ingress.control.billed()
    usage = {scope.model: used.requests for scope, used in ingress.control.reported_usage.items()}
    assert usage == {LEGAL.name: 1, "m": 1}
    metrics = {each.name: each.samples for each in ingress.control.last_report.metrics}
    counted = {sample.labels["model"] for sample in metrics["rayloom_completion_tokens"]}
    assert counted == {LEGAL.name, "m"}
    assert [json.loads(line)["model"] for line in log.read_text().splitlines()] == [LEGAL.name, "m"]


async def test_a_request_wakes_the_base_and_then_waits_for_the_adapters_version():
    unchecked = replace(LEGAL, version=None)

    async def demand_when(is_reached):
        while not is_reached(demand := ingress.control.last_report.demand):
            await ingress.control.wait_for_syncs(1)
        return demand

    async with with_adapter(REPLY) as ingress:
        await set_status(ingress, unchecked, state="sleeping")
        reply = asyncio.create_task(complete(ingress))
        assert list(await demand_when(lambda demand: demand["m"].waiting)) == ["m"]
        await set_status(ingress, unchecked)
        demand = await demand_when(lambda demand: demand["m"].awaited_adapters)
        assert (demand["m"].running, demand["m"].awaited_adapters) == (1, (LEGAL.name,))
        assert ingress.model.requests == []
        await set_status(ingress, LEGAL)
        assert (await reply).status_code == 200
        await demand_when(lambda demand: not demand["m"].awaited_adapters)
    assert ingress.model.requests[0].adapter == LEGAL


async def test_callers_get_the_cause_whether_control_or_the_replica_finds_it():
    async with with_adapter([Failure(422, "It uses DoRA.", ADAPTER_LOAD_FAILED)]) as ingress:
        from_replica = error_of(await complete(ingress), 503)
        await set_status(ingress, replace(LEGAL, version=None), error="It uses DoRA.")
        assert error_of(await complete(ingress), 503) == from_replica
        assert await listing(ingress) == [("m", None, "generate")]
        await set_status(ingress)
        assert error_of(await complete(ingress), 404)["code"] == "model_not_found"
    assert from_replica["code"] == "model_load_failed"
    assert "'team/legal' could not be loaded: It uses DoRA." in from_replica["message"]


async def test_a_failover_keeps_the_version_that_the_request_began_with():
    async def replace_the_files():
        await set_status(ingress, replace(LEGAL, version="v2"))

    lost = (ACCEPTED, token(1), replace_the_files, RayActorError())
    async with with_adapter(lost, (ACCEPTED, token(2, "stop")), REPLY) as ingress:
        assert (await complete(ingress)).json()["choices"][0]["text"] == "12"
        await complete(ingress)
    assert [request.adapter.version for request in ingress.model.requests] == ["v1", "v1", "v2"]


async def test_lemonade_loads_the_base_for_an_adapter_and_unloads_only_models():
    calls = []

    async def answer(call):
        calls.append((call.method_name, call.arguments[0]))

    async with with_adapter() as ingress:
        ingress.control.answer = answer
        await ingress.http.post("/api/v1/load", json={"model_name": LEGAL.name}, headers=ADMIN)
        await ingress.http.post("/api/v1/unload", headers=ADMIN)
    assert calls == [("load_model", "m"), ("unload_model", "m")]
