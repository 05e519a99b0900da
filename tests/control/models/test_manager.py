"""The bookkeeping of all models together, with Serve's answers made up."""

import asyncio
import time

from ray import serve
from ray.serve.schema import ServeStatus

from deployments.config import ModelConfig
from deployments.contracts.reports import Demand, IngressReport, ReplicaReport
from deployments.control.ingresses import Ingresses
from deployments.control.models.hardware import GpuNode, Resources
from deployments.control.models.placement import shortage
from deployments.control.store.rows import Override, StoredState
from tests.control.cluster import manager_of


def test_a_model_that_serve_refuses_fails_alone(monkeypatch):
    def bind_model(config, initial_replicas):
        if config.name == "bad":
            raise ValueError("too many CPUs")

    monkeypatch.setattr(serve, "run_many", lambda targets, **options: None)
    monkeypatch.setattr(Resources, "read", lambda: Resources({}, {}, ()))
    models = manager_of({"name": "bad"}, {"name": "good"}, bind_model=bind_model)
    asyncio.run(models.supervise(ServeStatus()))
    assert models.applications.deployed == {models.get("good").current.app}
    assert models.get("bad").status.state == "failed"
    assert models.get("bad").status.error == "Serve refused its settings: too many CPUs"


def test_a_restarted_control_lets_an_unload_go_on_draining():
    unloaded = Override(ModelConfig(name="m").digest, loaded=False)
    models = manager_of(stored=StoredState(overrides={"m": unloaded}))
    version = models.get("m").current
    models.record(ReplicaReport(version.app, "m", "replica", "node", 1, "cpu", "serving"))
    demand = {"m": Demand(waiting=0, running=1, used=False, gate_open=False)}
    ingresses = Ingresses()
    ingresses.record(IngressReport("i", 1, None, demand, {}, {}, None), time.monotonic())
    models.resume([], ingresses)
    models.advance(ingresses)
    assert (version.state, version.bounds) == ("draining", (1, 1))


def test_a_placed_replica_that_is_slow_to_start_is_not_taken_for_a_lack_of_gpus():
    version = manager_of().get("m").current
    all_taken = Resources(total={"GPU": 1}, free={}, gpu_nodes=(GpuNode("node", 1),))
    assert shortage(version, [version], all_taken, overdue_s=5) is None
    assert "no free GPU" in shortage(version, [version], all_taken, overdue_s=61)
