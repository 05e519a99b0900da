"""A model's states, on a made-up clock."""

import pytest

from deployments.config import ModelConfig
from deployments.contracts.reports import Demand, ReplicaReport
from deployments.control.models.lifecycle import Lifecycle
from deployments.control.store.rows import Override

QUIET = Demand(waiting=0, running=0, used=False, gate_open=False)


def model_with(override=None, **settings):
    return Lifecycle(ModelConfig(name="m", **settings), "app", override, drain_timeout_s=10, now=0)


def tick(model, now, replicas=(), **demand):
    """Has a replica report each given state, advances the model, and says where it stands."""
    for index, state in enumerate(replicas):
        model.record(
            ReplicaReport("app", "m", str(index), "node", 1, "cpu", state, error="no such repo"),
            now,
        )
    model.advance([QUIET._replace(**demand)], now)
    return model.state, model.bounds


@pytest.mark.parametrize(
    ("settings", "override", "expected"),
    [
        ({"max_replicas": 3}, None, ("loading", (1, 3))),
        ({"load": "on_demand"}, None, ("sleeping", (0, 0))),
        ({"load": "manual"}, None, ("unloaded", (0, 0))),
        ({}, Override("", False), ("unloaded", (0, 0))),
        ({"load": "manual"}, Override("", True, 3), ("loading", (3, 3))),
        ({"min_replicas": 3}, Override("", True, None, 2), ("loading", (2, 2))),
    ],
)
def test_how_a_model_starts(settings, override, expected):
    assert tick(model_with(override, **settings), 0) == expected


def test_an_on_demand_model_wakes_and_sleeps():
    model = model_with(load="on_demand", scale_down_after_s=20)
    assert tick(model, 1, waiting=1) == ("loading", (1, 1))
    assert tick(model, 100, ["serving"], running=1) == ("serving", (1, 1))
    assert tick(model, 119, ["serving"]) == ("serving", (1, 1))
    assert tick(model, 120, ["serving"]) == ("sleeping", (0, 0))


def test_a_drain_waits_for_gates_and_requests_but_only_until_its_limit():
    model = model_with(max_replicas=4)
    tick(model, 0, ["serving"] * 2)
    model.set_override(Override("", False), 0)
    assert tick(model, 1, ["serving"] * 2, gate_open=True) == ("draining", (2, 2))
    assert tick(model, 9, ["serving"] * 2, running=1) == ("draining", (2, 2))
    assert tick(model, 10, ["serving"] * 2, running=1) == ("draining", (0, 0))
    assert model.status.drain_expired
    assert tick(model, 11, ["stopped"] * 2) == ("unloaded", (0, 0))


def test_a_failed_load_is_scaled_away_and_tried_again_later():
    model = model_with()
    assert tick(model, 1, ["failed"]) == ("failed", (0, 0))
    assert tick(model, 30) == ("failed", (0, 0))
    assert tick(model, 31) == ("failed", (1, 1))
    assert tick(model, 32, ["serving"]) == ("serving", (1, 1))
    assert model.error is None


def test_a_failed_extra_replica_leaves_the_serving_one():
    model = model_with(max_replicas=3)
    assert tick(model, 1, ["serving", "failed"]) == ("serving", (1, 1))
    assert tick(model, 40, ["serving"]) == ("serving", (1, 3))


def in_backoff_with_one_serving(**settings):
    """A model whose second replica has failed and been scaled away, at time 2."""
    model = model_with(max_replicas=3, **settings)
    tick(model, 1, ["serving", "failed"], used=True)
    assert tick(model, 2, ["serving", "stopped"]) == ("serving", (1, 1))
    return model


def test_a_replica_that_dies_during_a_backoff_is_replaced_at_once():
    model = in_backoff_with_one_serving()
    assert tick(model, 8) == ("loading", (1, 1))
    assert model.status.accepting
    assert tick(model, 9, ["serving"]) == ("serving", (1, 3))


def test_one_of_two_replicas_that_dies_during_a_backoff_is_replaced_but_no_third_is_tried():
    model = model_with(min_replicas=3)
    tick(model, 1, ["serving", "serving", "failed"])
    assert tick(model, 8, ["serving"]) == ("serving", (2, 2))


def test_a_replacement_that_fails_waits_for_the_backoff():
    model = in_backoff_with_one_serving()
    assert tick(model, 8, ["failed"]) == ("failed", (0, 0))
    assert tick(model, 67) == ("failed", (0, 0))
    assert tick(model, 68) == ("failed", (1, 3))


def test_a_failed_replica_does_not_take_the_place_of_one_that_died():
    model = model_with(max_replicas=3)
    tick(model, 1, ["serving", "failed"], used=True)
    assert tick(model, 2, ["stopped", "failed"]) == ("loading", (0, 0))
    assert tick(model, 3, ["stopped", "stopped"]) == ("loading", (1, 1))


def test_a_model_that_slept_during_a_backoff_wakes_and_goes_on_loading_past_its_end():
    model = in_backoff_with_one_serving(load="on_demand", scale_down_after_s=5)
    assert tick(model, 7, ["serving"]) == ("sleeping", (0, 0))
    assert tick(model, 20, waiting=1) == ("loading", (1, 1))
    assert tick(model, 31, ["loading"], waiting=1) == ("loading", (1, 3))


@pytest.mark.parametrize(
    ("settings", "replicas", "expected"),
    [
        ({"load": "on_demand"}, 0, 128),
        ({"max_replicas": 4}, 3, 384),
        ({"max_replicas": 2, "target_ongoing_requests": 150}, 1, 300),
        ({"max_replicas": 2, "target_ongoing_requests": 150}, 2, 256),
        ({"max_queued_requests": 0}, 1, 64),
        ({"max_batch_size": 4096}, 1, 4096),
    ],
)
def test_a_batch_fills_the_replicas_and_calls_for_one_more(settings, replicas, expected):
    model = model_with(**settings)
    tick(model, 0, ["serving"] * replicas)
    assert model.status.low_priority_capacity == expected


def test_a_model_that_sleeps_after_a_failure_keeps_the_cause_until_it_serves():
    model = model_with(load="on_demand")
    tick(model, 0, waiting=1)
    assert tick(model, 1, ["failed"])[0] == "failed"
    assert tick(model, 31)[0] == "sleeping"
    assert (model.status.accepting, model.last_error) == (True, "no such repo")
    assert (tick(model, 40, waiting=1)[0], model.last_error) == ("loading", "no such repo")
    assert (tick(model, 41, ["serving"])[0], model.last_error) == ("serving", None)
