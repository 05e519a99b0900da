"""The metrics that only Control can know."""

from collections.abc import Iterator
from typing import get_args

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from deployments.contracts.reports import Demand, ModelState
from deployments.control.models.adapter_listing import AdapterState, describe_adapters
from deployments.control.state import ControlState


def own_gauges(state: ControlState, now: float) -> Iterator[Metric]:
    yield from _model_gauges(state)
    yield from _load_gauges(state, now)
    yield from _adapter_gauges(state)

    unreadable = GaugeMetricFamily(
        "rayloom_unreadable_rows",
        "Stored rows that are corrupt or from a newer release.",
        labels=["table"],
    )
    for table, count in state.store.unreadable.counts().items():
        unreadable.add_metric([table], count)
    yield unreadable

    ingress_count = len(state.ingresses.live(now))
    yield GaugeMetricFamily("rayloom_ingress_replicas", "Ingress replicas.", ingress_count)
    database_up = state.store.problem is None
    yield GaugeMetricFamily("rayloom_database_up", "1 if the database answers.", database_up)


def _model_gauges(state: ControlState) -> list[Metric]:
    replicas = GaugeMetricFamily(
        "rayloom_replicas", "Model replicas that are serving.", labels=["model"]
    )
    states = GaugeMetricFamily(
        "rayloom_model_state", "1 for the state a model is in.", labels=["model", "state"]
    )
    failed_rollouts = GaugeMetricFamily(
        "rayloom_rollout_failed",
        "1 while an earlier version serves because a model's new entry could not load.",
        labels=["model"],
    )
    for name, model in state.models.by_name.items():
        replicas.add_metric([name], sum(each.serving_count for each in model.active_versions))
        failed_rollouts.add_metric([name], float(model.failed_change is not None))
        current_state = model.status.state
        for each in get_args(ModelState):
            states.add_metric([name, each], float(each == current_state))
    return [replicas, states, failed_rollouts]


def _load_gauges(state: ControlState, now: float) -> list[Metric]:
    waiting = GaugeMetricFamily(
        "rayloom_requests_waiting_for_load",
        "Requests that wait for a model or one of its adapters to load.",
        labels=["model"],
    )
    failed = GaugeMetricFamily(
        "rayloom_load_failed",
        "1 from a failed load until a replica serves, also while the model sleeps.",
        labels=["model"],
    )
    for name, model in state.models.by_name.items():
        demand = state.ingresses.demand(name, now)
        waiting.add_metric(
            [name], sum(_waiting_for_load(model.status.state, each) for each in demand)
        )
        failed.add_metric([name], float(model.current.last_error is not None))
    return [waiting, failed]


def _waiting_for_load(state: ModelState, demand: Demand) -> int:
    if state == "loading":
        # Running requests have lost their replica, and wait for its replacement.
        return demand.waiting + demand.running
    return demand.waiting + demand.waiting_for_adapters


def _adapter_gauges(state: ControlState) -> list[Metric]:
    replicas = GaugeMetricFamily(
        "rayloom_adapter_replicas",
        "Replicas that hold an adapter in memory.",
        labels=["adapter", "model"],
    )
    states = GaugeMetricFamily(
        "rayloom_adapter_state",
        "1 for the state an adapter is in.",
        labels=["adapter", "model", "state"],
    )
    for adapter in describe_adapters(state.adapters, state.models):
        labels = [adapter["name"], adapter["model"] or ""]
        replicas.add_metric(labels, len(adapter["replicas"]))
        for each in get_args(AdapterState):
            states.add_metric([*labels, each], float(each == adapter["state"]))
    return [replicas, states]
