"""The router's choice between replicas that hold an adapter and replicas that would load it."""

import asyncio
from types import SimpleNamespace
from typing import NamedTuple

import pytest

from deployments.contracts.routing import RoutingInfo
from deployments.ingress.dispatch import router
from deployments.ingress.dispatch.router import PrefixRouter

pytestmark = pytest.mark.anyio


class ReplicaId(NamedTuple):
    unique_id: str


class Replica:
    def __init__(self, name, **routing_stats):
        self.replica_id = ReplicaId(name)
        self.routing_stats = routing_stats


class Router(PrefixRouter):
    """The real ranking, with the queue lengths that Serve would keep."""

    replica_queue_len_cache = curr_replicas = None

    def __init__(self, *replicas):
        self.initialize_state(slack=4)
        self.curr_replicas = {replica.replica_id: replica for replica in replicas}

    async def route(self, adapter, loads, prefixes=()):
        self.replica_queue_len_cache = dict(zip(self.curr_replicas, loads, strict=True))
        routing = RoutingInfo("ingress", list(prefixes), adapter=adapter)
        chosen = asyncio.get_running_loop().create_future()
        pending = SimpleNamespace(args=[routing], future=chosen, routing_context=SimpleNamespace())
        ((replica,),) = await self.choose_replicas(list(self.curr_replicas.values()), pending)
        chosen.set_result(replica)
        await asyncio.sleep(0)
        return routing.replica


@pytest.mark.parametrize(
    ("adapter", "holders_load", "expected"),
    [("v1", 4, "holder"), ("v1", 5, "idle"), ("v2", 1, "idle"), (None, 1, "idle")],
)
async def test_a_holder_is_preferred_until_it_is_too_busy(adapter, holders_load, expected):
    routes = Router(Replica("holder", adapters={"v1"}), Replica("idle"))
    assert await routes.route(adapter, loads=[holders_load, 0]) == expected


async def test_a_replica_that_could_not_load_the_adapter_comes_last_for_it():
    routes = Router(Replica("holder", adapters={"v1"}), Replica("idle", refused_adapters={"v1"}))
    assert await routes.route("v1", loads=[50, 0]) == "holder"
    assert await routes.route("v2", loads=[50, 0]) == "idle"


async def test_among_holders_the_cached_prefix_decides():
    routes = Router(
        Replica("cold", adapters={"v1"}), Replica("warm", adapters={"v1"}, prefixes={b"start"})
    )
    assert await routes.route("v1", loads=[0, 2], prefixes=[b"start"]) == "warm"


async def test_a_replica_that_was_just_sent_an_adapter_counts_as_a_holder_for_a_while(monkeypatch):
    routes = Router(Replica("first"), Replica("second"))
    assert await routes.route("v1", loads=[0, 1]) == "first"
    assert await routes.route("v1", loads=[2, 1]) == "first"
    monkeypatch.setattr(router, "_ADAPTER_ASSUMED_HELD_S", -1)
    assert await routes.route("v1", loads=[2, 1]) == "second"
