"""A generation whose replicas die, stall or turn it away."""

import pytest
from ray.exceptions import RayActorError

from deployments.contracts.failures import REPLICA_UNFIT, Failure
from deployments.contracts.usage import Usage
from deployments.ingress.dispatch import failover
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

    first = [ACCEPTED, token(1), token(2), DEATH]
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
