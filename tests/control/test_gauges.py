"""The gauges of loads, in the real Control."""

import pytest

from deployments.contracts.actors import AdminCalls
from deployments.contracts.reports import Demand

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.usefixtures("database"),
    pytest.mark.parametrize("database", ["sqlite"], indirect=True),
]


async def gauge(cluster, name):
    (family,) = [each for each in await cluster.admin(AdminCalls.metrics) if each.name == name]
    return {sample.labels["model"]: sample.value for sample in family.samples}


async def test_requests_wait_for_a_first_replica_for_an_adapter_and_for_a_replacement(cluster):
    async def waiting_with(**counts):
        await cluster.view(m=Demand(**counts, used=True, gate_open=False))
        return (await gauge(cluster, "rayloom_requests_waiting_for_load"))["m"]

    await cluster.start_control()
    assert await waiting_with(waiting=3, running=0) == 3
    await cluster.report("m", "a", "serving")
    assert await waiting_with(waiting=0, running=5, waiting_for_adapters=2) == 2
    await cluster.report("m", "a", "stopped")
    assert await waiting_with(waiting=1, running=5, waiting_for_adapters=2) == 6


async def test_a_failed_load_counts_until_a_replica_serves(cluster):
    await cluster.start_control({"name": "m"}, {"name": "other"})
    await cluster.report("m", "a", "failed", error="no such repo")
    assert await gauge(cluster, "rayloom_load_failed") == {"m": 1, "other": 0}
    await cluster.report("m", "a", "serving")
    assert await gauge(cluster, "rayloom_load_failed") == {"m": 0, "other": 0}
