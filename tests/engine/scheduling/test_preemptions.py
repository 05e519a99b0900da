"""Only a full KV cache may raise the counter that the alert for a full KV cache watches."""

import pytest

from deployments.contracts.requests import Tenant
from deployments.engine.sequence import SamplingParams, Sequence
from deployments.model.metrics import ReplicaMetrics
from tests.support import models
from tests.support.engines import engine_for, random_prompts
from tests.support.runners import on_cpp


def counters(metrics):
    names = ("rayloom_preemptions_total", "rayloom_fairness_preemptions_total")
    return tuple(metrics.registry.get_sample_value(name, {"model": "m"}) for name in names)


def test_both_counters_are_exported_from_the_start():
    assert counters(ReplicaMetrics("m")) == (0, 0)


@pytest.mark.parametrize(
    ("blocks", "places", "newcomer", "expected"),
    [
        (64, 2, Tenant("other"), (0, 1)),
        (64, 2, Tenant("first"), (0, 1)),
        (6, 8, Tenant("other"), (1, 0)),
    ],
    ids=["a place for another key", "a place for another request", "blocks for another key"],
)
def test_a_preemption_is_counted_by_what_ran_short(blocks, places, newcomer, expected):
    engine = engine_for(on_cpp(models.tiny("llama")), blocks, places, 64)
    metrics = ReplicaMetrics("m")
    engine.on_step = metrics.step_ran
    *prompts, late_prompt = random_prompts([20, 20, 20])
    for prompt in prompts:
        engine.scheduler.add(
            Sequence(prompt, SamplingParams(9), request="two", tenant=Tenant("first"))
        )
    engine.step()
    engine.step()
    engine.scheduler.add(Sequence(late_prompt, SamplingParams(9), tenant=newcomer))
    engine.step()
    engine.step()
    assert counters(metrics) == expected
