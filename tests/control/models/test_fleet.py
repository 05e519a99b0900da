"""The fleet's bookkeeping, with Serve's answers made up."""

import asyncio
import time

from ray.serve.schema import ServeStatus

from deployments.config import ModelConfig, parse_config
from deployments.contracts.reports import Demand, IngressReport, ReplicaReport
from deployments.control.ingresses import Ingresses
from deployments.control.models import fleet as fleet_module
from deployments.control.models.placement import Resources, shortage
from deployments.control.store.queries import Override, Settings

CONFIG = parse_config({"models": [{"name": "m"}]})


def test_an_added_model_that_serve_refuses_fails_alone(monkeypatch):
    monkeypatch.setattr(fleet_module.serve, "status", ServeStatus)
    monkeypatch.setattr(fleet_module.serve, "run_many", lambda targets, **options: None)
    fleet = fleet_module.Fleet(CONFIG, "app", bind_model=lambda model: 1 / (model.name == "good"))
    fleet.adopt(Settings({}, False, {}, [ModelConfig(name="bad"), ModelConfig(name="good")]))
    asyncio.run(fleet.reconcile_apps())
    assert (fleet.get("bad").state, fleet.is_deployed(fleet.get("good"))) == ("failed", True)
    assert "Serve refused its settings: division by zero" in fleet.get("bad").error


def test_a_restarted_control_lets_an_unload_go_on_draining():
    fleet, ingresses = fleet_module.Fleet(CONFIG, "app", bind_model=None), Ingresses()
    fleet.adopt(Settings({}, False, {"m": Override(CONFIG.models[0].digest, loaded=False)}, []))
    fleet.record(ReplicaReport("app", "m", "replica", "node", 1, "cpu", "serving"))
    ingresses.record(
        IngressReport("i", 1, None, {"m": Demand(0, 1, False, False)}, {}, {}, None),
        time.monotonic(),
    )
    fleet.resume(ingresses)
    fleet.advance(ingresses)
    assert (fleet.get("m").state, fleet.get("m").bounds) == ("draining", (1, 1))


def test_a_placed_replica_that_is_slow_to_start_is_not_taken_for_a_lack_of_gpus():
    fleet = fleet_module.Fleet(CONFIG, "app", bind_model=None)
    fleet.adopt(Settings({}, False, {}, []))
    model, taken = fleet.get("m"), Resources(total={"GPU": 1}, free={})
    assert shortage(model, [model], taken, overdue_s=5) is None
    assert "no free GPU" in shortage(model, [model], taken, overdue_s=61)
