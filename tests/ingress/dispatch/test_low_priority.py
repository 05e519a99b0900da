"""A low-priority request waits for what live requests leave, and is never in their way."""

import asyncio
from contextlib import ExitStack
from dataclasses import replace

import pytest

from deployments.config import AliasConfig
from deployments.contracts.failures import RequestError, overloaded
from deployments.contracts.keys import hash_key
from deployments.contracts.requests import GenerationRequest, Sampling, Tenant, Text
from deployments.ingress.dispatch.spare_places import SparePlaces
from deployments.ingress.http.request_context import RequestContext
from tests.support.channels import until_sent
from tests.support.ingress import ACCEPTED, COMPLETION, SERVING, USER, running_ingress, token

pytestmark = pytest.mark.anyio

REPLY = [ACCEPTED, token(1, "stop")]
ENDLESS = [ACCEPTED, token(1), lambda: asyncio.Event().wait()]


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr("deployments.ingress.dispatch.spare_places._CAPACITY_POLL_S", 0.001)
    monkeypatch.setattr("deployments.ingress.dispatch.failover._RETRY_PAUSE_S", 0)
    monkeypatch.setattr("deployments.ingress.access.limits._LOW_PRIORITY_POLL_S", 0.001)


def services_of(ingress):
    return ingress.replica._services


def start_line(ingress, model="m", max_tokens=5, **fields):
    """Runs a request as a batch does. The task gives its text."""

    async def run():
        services = services_of(ingress)
        key = ingress.control.keys[hash_key("user")]
        context = RequestContext(services.config, key=key, is_low_priority=True, **fields)
        request = GenerationRequest([Text("Count")], Sampling(max_tokens=max_tokens))
        async with context.cleanup:
            generation = await services.dispatcher.generate(context, model, request)
            (choice,) = await generation.fold()
        return choice.text

    return asyncio.create_task(run())


async def start_lines(ingress, count, **fields):
    lines = [start_line(ingress, **fields) for _ in range(count)]
    await ingress.control.wait_for_syncs(5)
    return lines


async def cancel(tasks):
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def calls_reach(model, count):
    while len(model.requests) < count:  # noqa: ASYNC110
        await asyncio.sleep(0.001)


async def set_status(ingress, **changes):
    ingress.control.status = replace(SERVING, **changes)
    await ingress.control.wait_for_syncs(5)


async def live_status(ingress):
    reply = await ingress.http.post("/v1/completions", json=COMPLETION, headers=USER)
    return reply.status_code


async def test_lines_wait_at_a_full_gate_and_keep_no_live_request_out():
    async with running_ingress(ENDLESS, ENDLESS, REPLY, ENDLESS) as ingress:
        ingress.control.limit_user(max_concurrent=1, requests_per_minute=1)
        await set_status(ingress, capacity=1, low_priority_capacity=2)
        lines = await start_lines(ingress, 5)
        await calls_reach(ingress.model, 2)
        assert await live_status(ingress) == 200
        priorities = [each.tenant.is_low_priority for each in ingress.model.requests]
        assert priorities == [True, True, False]
        await set_status(ingress, low_priority_capacity=3)
        await calls_reach(ingress.model, 4)
        assert not any(line.done() for line in lines)
        await cancel(lines)


async def test_lines_use_only_the_free_part_of_the_servers_cap():
    go_on = asyncio.Event()
    held = [ACCEPTED, go_on.wait, token(1, "stop")]
    async with running_ingress(held, ENDLESS, REPLY, ENDLESS, max_concurrent_requests=2) as ingress:
        await set_status(ingress, low_priority_capacity=9)
        live = asyncio.create_task(live_status(ingress))
        await calls_reach(ingress.model, 1)
        lines = await start_lines(ingress, 4)
        await calls_reach(ingress.model, 2)
        assert await live_status(ingress) == 200
        go_on.set()
        assert await live == 200
        await calls_reach(ingress.model, 4)
        await ingress.control.wait_for_syncs(5)
        priorities = [each.tenant.is_low_priority for each in ingress.model.requests]
        assert priorities == [False, True, False, True]
        await cancel(lines)


async def test_lines_leave_some_of_a_token_rate_to_live_requests():
    async with running_ingress(ENDLESS, ENDLESS, REPLY) as ingress:
        ingress.control.limit_user(tokens_per_minute=100)
        await set_status(ingress, low_priority_capacity=9)
        lines = await start_lines(ingress, 4, max_tokens=29)
        await calls_reach(ingress.model, 2)
        assert await live_status(ingress) == 200
        assert not any(line.done() for line in lines)
        await cancel(lines)


async def test_a_line_is_refused_once_the_days_tokens_are_used_up():
    async with running_ingress(REPLY) as ingress:
        ingress.control.limit_user(tokens_per_day=2)
        await ingress.control.wait_for_syncs(2)
        await start_line(ingress)
        with pytest.raises(RequestError, match="tokens_per_day"):
            await start_line(ingress)


async def test_waiting_neither_ends_a_line_nor_sends_it_to_a_fallback():
    full = [overloaded("The queue is full.").failure]
    async with running_ingress(full, full, REPLY) as ingress:
        ingress.control.other_models = {"spare": replace(SERVING, state="loading")}
        alias = AliasConfig(name="either", targets=[{"model": "m"}], fallbacks=["spare"])
        ingress.control.aliases = {"either": alias}
        await set_status(ingress, state="sleeping")
        line = start_line(ingress, "either", started=-1e9)
        while not ingress.control.last_report.demand["m"].waiting:
            await ingress.control.wait_for_syncs(1)
        await set_status(ingress)
        assert await line == "1"


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"state": "draining", "wakes": False}, "model_not_loaded"),
        ({"versions": {"app": 0, "new app": 1}}, "model_changed"),
    ],
    ids=["unload", "rollout"],
)
async def test_only_live_requests_hold_up_an_unload_or_a_rollout(change, code):
    go_on = asyncio.Event()
    async with running_ingress(ENDLESS, [ACCEPTED, go_on.wait, token(1, "stop")]) as ingress:
        line = start_line(ingress)
        await calls_reach(ingress.model, 1)
        live = asyncio.create_task(live_status(ingress))
        await calls_reach(ingress.model, 2)
        await set_status(ingress, **change)
        with pytest.raises(RequestError) as ended:
            await line
        assert ended.value.failure.code == code
        go_on.set()
        assert await live == 200


async def test_a_line_moves_off_a_replica_that_is_to_stop():
    async def finish(options, call):
        assert call.arguments[0].resume.token_ids == {0: [1]}
        yield ACCEPTED
        yield token(2, "stop")

    async def retire():
        ingress.model.add_replica("other", finish)
        ingress.model.stop_routing_to("replica")
        await asyncio.Event().wait()

    async with running_ingress([ACCEPTED, token(1), retire]) as ingress:
        assert await start_line(ingress) == "12"


async def test_halting_a_keys_requests_spares_its_lines_and_they_record_no_latency():
    async def halt():
        assert services_of(ingress).dispatcher.activity.halt_here("key_user", None) == 0

    async with running_ingress([ACCEPTED, token(1), halt, token(2, "stop")]) as ingress:
        assert await start_line(ingress) == "12"
        dispatcher = services_of(ingress).dispatcher
        assert dispatcher.activity.last_timing_here("key_user") is None
        assert not dispatcher._metrics.first_token.collect()[0].samples


async def test_free_places_go_to_the_tenants_by_weight_and_none_is_lost_to_a_cancellation():
    capacity = 0
    spare = SparePlaces(lambda: capacity)
    holders = []

    async def hold(tenant):
        with ExitStack() as places:
            await spare.take(tenant, places)
            holders.append(tenant.id)
            await asyncio.Event().wait()

    tenants = [Tenant("light")] * 9 + [Tenant("heavy", 3)] * 9
    tasks = [asyncio.create_task(hold(tenant)) for tenant in tenants]
    await until_sent()
    await cancel(tasks[:2])
    capacity = 8
    while len(holders) < capacity:  # noqa: ASYNC110
        await asyncio.sleep(0.001)
    assert (holders.count("light"), holders.count("heavy")) == (2, 6)
    await cancel(tasks)
    assert not spare._held
