"""The router inside Serve's own routing loop, while Serve takes a replica out of service."""

from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import pytest
from ray.serve.request_router import PendingRequest

from deployments.contracts.channels import Destination
from deployments.ingress.dispatch.router import DestinationRouter

pytestmark = pytest.mark.anyio


class ReplicaId(NamedTuple):
    unique_id: str


class Replica:
    max_ongoing_requests = 10

    def __init__(self, name):
        self.replica_id = ReplicaId(name)
        self.routing_stats = {}

    async def get_queue_len(self, deadline_s):
        return 0


OLD, NEW = Replica("old"), Replica("new")


async def route(router, call_id, destination, is_streaming=False):
    """Does what Serve does for a call, and returns the replica that gets it."""
    metadata = SimpleNamespace(
        internal_request_id=call_id, is_streaming=is_streaming, multiplexed_model_id=""
    )
    pending = PendingRequest([destination], {}, metadata)
    replica = await router._choose_replica_for_request(pending)
    router.on_request_routed(pending, replica.replica_id, None)
    return replica


async def router_with_a_channel_to_old():
    """Also returns the replicas that the router has told its watcher of, the latest last."""
    deployment = SimpleNamespace(name="model", app_name="app")
    router = DestinationRouter(deployment, mock.Mock(value="REPLICA"))
    router.initialize_state()
    router.update_replicas([OLD, NEW])
    told = []
    destination = Destination("old", watcher=lambda running: told.append(set(running)))
    assert await route(router, "channel", destination, is_streaming=True) is OLD
    return router, told


async def test_a_replica_out_of_service_is_within_reach_until_its_channel_closes():
    router, told = await router_with_a_channel_to_old()
    for _ in range(2):
        router.update_replicas([NEW])
    assert told[-1] == {"new"}
    assert OLD.replica_id in router.curr_replicas
    assert await route(router, "cancellation", Destination("old")) is OLD
    router.on_request_completed(OLD.replica_id, "cancellation")
    assert OLD.replica_id in router.curr_replicas

    router.on_request_completed(OLD.replica_id, "channel")
    assert list(router.curr_replicas) == [NEW.replica_id]
    assert told[-1] == {"new"}


async def test_a_replica_without_a_channel_goes_at_once():
    router, told = await router_with_a_channel_to_old()
    router.update_replicas([OLD])
    assert list(router.curr_replicas) == [OLD.replica_id]
    assert told[-1] == {"old"}


async def test_a_dead_replica_is_not_kept_for_its_channel():
    router, told = await router_with_a_channel_to_old()
    router.on_replica_actor_died(OLD.replica_id)
    assert told[-1] == {"new"}
    router.update_replicas([NEW])
    assert list(router.curr_replicas) == [NEW.replica_id]
