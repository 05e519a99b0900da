"""A generation whose replicas die, stall or turn it away."""

import asyncio

import pytest
from ray.exceptions import RayActorError

from deployments.contracts.events import HEARTBEAT
from deployments.contracts.failures import REPLICA_UNFIT, Failure
from deployments.contracts.usage import Usage
from deployments.ingress.dispatch import failover
from deployments.ingress.dispatch.stalls import StallDetector
from tests.support.ingress import ACCEPTED, COMPLETION, USER, running_ingress, token

pytestmark = pytest.mark.anyio

DEATH = RayActorError()
QUEUE_FULL = Failure(503, "The queue is full.", "overloaded")


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr(failover, "_RETRY_PAUSE_S", 0)


async def complete(ingress):
    return (await ingress.http.post("/v1/completions", json=COMPLETION, headers=USER)).json()


async def test_the_next_replica_goes_on_from_the_tokens_received_and_all_is_billed_once():
    resumed_from = []

    async def note_resume():
        resumed_from.extend(ingress.model.requests[-1].resume.token_ids[0])

    first = [ACCEPTED, token(1), HEARTBEAT, token(2), DEATH]
    second = [note_resume, ACCEPTED, token(3, "stop")]
    async with running_ingress(first, [QUEUE_FULL], [REPLICA_UNFIT], second) as ingress:
        assert (await complete(ingress))["choices"][0]["text"] == "123"
        assert await ingress.control.billed() == Usage(1, 3, 3)
    assert resumed_from == [1, 2]


async def test_a_full_queue_refuses_a_request_that_has_not_begun():
    async with running_ingress([QUEUE_FULL]) as ingress:
        assert (await complete(ingress))["error"]["code"] == "overloaded"
        assert await ingress.control.billed() == Usage()


async def test_a_request_that_kills_two_replicas_in_a_row_gets_no_third():
    async with running_ingress([ACCEPTED, DEATH], [ACCEPTED, DEATH], [ACCEPTED]) as ingress:
        assert (await complete(ingress))["error"]["code"] == "replicas_lost"
    assert len(ingress.model.requests) == 2


async def test_a_replica_is_stalled_only_when_none_of_its_calls_hears_from_it():
    stalls = StallDetector("ingress", stall_timeout_s=3)
    routing = stalls.routing_for([])
    routing.replica = "replica"

    async def listen(event):
        async with stalls.listening(routing):
            await event.wait()

    heartbeat = asyncio.Event()
    answered = asyncio.create_task(listen(heartbeat))
    queued = asyncio.create_task(listen(asyncio.Event()))
    await asyncio.sleep(0)
    for second in range(4):
        if second == 2:
            heartbeat.set()
            await answered
        stalls.tick()
    assert not routing.suspects
    stalls.tick()
    with pytest.raises(TimeoutError):
        await queued
    assert list(routing.suspects) == ["replica"]
