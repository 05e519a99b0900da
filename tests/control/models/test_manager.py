"""The bookkeeping of all models together, with Serve's answers made up."""

import asyncio
import time

from ray import serve
from ray.serve.schema import ServeStatus

from deployments.config import ModelConfig, parse_config
from deployments.contracts.reports import Demand, IngressReport, ReplicaReport
from deployments.control.ingresses import Ingresses
from deployments.control.models.hardware import GpuNode, Resources
from deployments.control.models.manager import ModelManager
from deployments.control.models.placement import shortage
from deployments.control.store.rows import Override, StoredState

CONFIG = parse_config({"models": [{"name": "m"}]})


def test_an_added_model_that_serve_refuses_fails_alone(monkeypatch):
    def bind_model(config):
        if config.name == "bad":
            raise ValueError("too many CPUs")

    monkeypatch.setattr(serve, "status", ServeStatus)
    monkeypatch.setattr(serve, "run_many", lambda targets, **options: None)
    models = ModelManager(CONFIG, "app", bind_model)
    models.adopt(StoredState(added_models=[ModelConfig(name="bad"), ModelConfig(name="good")]))
    asyncio.run(models.reconcile_apps())
    assert models.is_deployed(models.get("good"))
    assert models.get("bad").state == "failed"
    assert models.get("bad").error == "Serve refused its settings: too many CPUs"


def test_a_restarted_control_lets_an_unload_go_on_draining():
    models = ModelManager(CONFIG, "app", bind_model=None)
    models.adopt(StoredState(overrides={"m": Override(CONFIG.models[0].digest, loaded=False)}))
    models.record(ReplicaReport("app", "m", "replica", "node", 1, "cpu", "serving"))
    demand = {"m": Demand(waiting=0, running=1, used=False, gate_open=False)}
    ingresses = Ingresses()
    ingresses.record(IngressReport("i", 1, None, demand, {}, {}, None), time.monotonic())
    models.resume(ingresses)
    models.advance(ingresses)
    assert (models.get("m").state, models.get("m").bounds) == ("draining", (1, 1))


def test_a_placed_replica_that_is_slow_to_start_is_not_taken_for_a_lack_of_gpus():
    models = ModelManager(CONFIG, "app", bind_model=None)
    models.adopt(StoredState())
    model = models.get("m")
    all_taken = Resources(total={"GPU": 1}, free={}, gpu_nodes=(GpuNode("node", 1),))
    assert shortage(model, [model], all_taken, overdue_s=5) is None
    assert "no free GPU" in shortage(model, [model], all_taken, overdue_s=61)
