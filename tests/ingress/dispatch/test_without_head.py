"""What an ingress does so that it can serve while Ray's head, with Serve's controller, is away."""

import asyncio
import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest
from ray import serve

from deployments.contracts.failures import RequestError
from deployments.ingress.dispatch import activity
from deployments.ingress.dispatch.gates import Gates
from deployments.ingress.dispatch.replicas import Replicas
from tests.support.channels import FakeHandle, until_sent
from tests.support.ingress import SERVING

pytestmark = pytest.mark.anyio


@pytest.fixture
def handle(monkeypatch):
    fake = FakeHandle()
    monkeypatch.setattr(serve, "get_deployment_handle", lambda deployment, app: fake)
    return fake


@pytest.fixture
async def gates():
    made = Gates(connect=lambda handle: Replicas(handle, "ingress", stall_timeout_s=9))
    yield made
    made.adopt({})


async def until(check):
    async with asyncio.timeout(60):
        while not check():  # noqa: ASYNC110
            await asyncio.sleep(0.001)


@pytest.mark.parametrize("earlier_states", [[], ["loading"]])
async def test_a_channel_to_a_serving_model_opens_with_no_request(gates, handle, earlier_states):
    replica = handle.add_replica("replica", serve=None)
    for state in [*earlier_states, "serving"]:
        gates.adopt({"m": replace(SERVING, state=state)})
    await until(lambda: replica.streams)
    await until(lambda: not handle.held_calls)


@pytest.mark.parametrize(
    "change", [{"state": "sleeping"}, {"versions": {"app": 0}}, {"versions": {}}]
)
async def test_no_call_is_left_in_serve_to_wake_a_version_that_has_stopped(gates, handle, change):
    gates.adopt({"m": SERVING})
    await until(lambda: handle.held_calls)
    gates.adopt({"m": replace(SERVING, **change)})
    await until_sent()
    assert not handle.held_calls


async def test_a_lookup_that_fails_is_tried_again(gates, handle, monkeypatch):
    replica = handle.add_replica("replica", serve=None)

    def fail_once(deployment, app):
        monkeypatch.setattr(serve, "get_deployment_handle", lambda deployment, app: handle)
        raise KeyError(deployment)

    def syncs_and_has_channel():
        gates.adopt({"m": SERVING})
        return replica.streams

    monkeypatch.setattr(serve, "get_deployment_handle", fail_once)
    await until(syncs_and_has_channel)


async def test_requests_to_all_ingresses_are_refused_and_block_only_one_thread(monkeypatch):
    lookups = []
    head_is_back = threading.Event()

    def wait_for_head(deployment, app):
        lookups.append(deployment)
        head_is_back.wait(60)

    here = SimpleNamespace(deployment="ingress", app_name="rayloom")
    monkeypatch.setattr(serve, "get_replica_context", lambda: here)
    monkeypatch.setattr(serve, "get_deployment_handle", wait_for_head)
    monkeypatch.setattr(activity, "_BROADCAST_TIMEOUT_S", 0.01)
    ingress = activity.Activity()
    try:
        for _ in range(3):
            with pytest.raises(RequestError) as refusal:
                await ingress.halt("key")
            assert refusal.value.failure.code == "replica_silent"
        await until(lambda: lookups)
        assert lookups == ["ingress"]
    finally:
        head_is_back.set()
