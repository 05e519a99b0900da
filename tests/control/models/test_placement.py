"""Room for a replica's GPUs, on a node with four H100s and a node with two L4s."""

import pytest

from deployments.config import ModelConfig
from deployments.contracts.reports import ReplicaReport
from deployments.control.models.hardware import GpuNode, Resources, accelerator_for, gpus_for
from deployments.control.models.lifecycle import Lifecycle
from deployments.control.models.placement import models_to_evict, shortage

CLUSTER = Resources(
    total={"GPU": 6, "accelerator_type:H100": 1, "accelerator_type:L4": 1},
    free={"GPU": 3},
    gpu_nodes=(GpuNode("big", 4, ("H100",)), GpuNode("small", 2, ("L4",))),
)
NOW = 1000


def waiting(**settings):
    return Lifecycle(ModelConfig(name="new", **settings), "app", None, drain_timeout_s=0, now=0)


def serving(name, node, gpus, last_used=0, **settings):
    """A model that may sleep, with one replica on these GPUs of the node."""
    settings = {"min_replicas": 0, "tensor_parallel": len(gpus)} | settings
    model = Lifecycle(ModelConfig(name=name, **settings), "app", None, drain_timeout_s=0, now=0)
    first, *others = (f"cuda:{number}" for number in gpus)
    report = ReplicaReport("app", name, name, node, 1, first, "serving", tuple(others))
    model.record(report, now=last_used)
    return model


def why_not(model, others=(), cluster=CLUSTER):
    return shortage(model, [model, *others], cluster, overdue_s=1)


def evicted_for(model, others):
    evicted = models_to_evict(model, [model, *others], CLUSTER, NOW)
    return [each.config.name for each in evicted]


@pytest.mark.parametrize(
    ("settings", "with_gpus", "without"),
    [
        ({}, 1, 0),
        ({"tensor_parallel": 4}, 4, 0),
        ({"tensor_parallel": 4, "num_gpus": 0}, 0, 0),
        ({"num_gpus": 2}, 2, 2),
        ({"tensor_parallel": 2, "accelerator_type": "L4"}, 2, 2),
    ],
)
def test_a_replica_asks_for_a_gpu_for_each_rank(settings, with_gpus, without):
    config = ModelConfig(name="m", **settings)
    assert (gpus_for(config, CLUSTER.total), gpus_for(config, {})) == (with_gpus, without)


@pytest.mark.parametrize(
    ("typed", "spelled"),
    [(" h100 ", "H100"), ("geforce-rtx-5090", "GeForce-RTX-5090"), ("unheard-of", "unheard-of")],
)
def test_a_type_is_spelled_as_the_cluster_or_ray_does(typed, spelled):
    config = ModelConfig(name="m", accelerator_type=typed)
    assert accelerator_for(config, {"accelerator_type:GeForce-RTX-5090": 1}) == spelled


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"num_gpus": 6}, "needs 6 GPUs on one node, and no node has more than 4. If the cluster"),
        ({"num_gpus": 4, "accelerator_type": "L4"}, "4 L4 GPUs on one node, and no node has more"),
        ({"accelerator_type": "A100"}, "accelerator_type A100; the cluster's types are: H100, L4"),
    ],
)
def test_hardware_that_the_cluster_lacks_is_named_and_evicts_nothing(settings, words):
    assert words in why_not(waiting(**settings))
    assert evicted_for(waiting(**settings), [serving("idle", "big", [0])]) == []


def test_a_cluster_without_gpus_says_so():
    empty = Resources(total={}, free={}, gpu_nodes=())
    assert "needs 1, and the cluster has 0 free of 0" in why_not(waiting(num_gpus=1), (), empty)
    assert "the cluster's types are: none" in why_not(waiting(accelerator_type="L4"), (), empty)
    assert why_not(waiting(tensor_parallel=2), (), empty) is None


def test_all_of_a_replicas_gpus_count_and_free_ones_must_be_on_one_node():
    others = [serving("three", "big", [0, 1, 2]), serving("one", "small", [1])]
    assert why_not(waiting(), others) is None
    assert why_not(waiting(num_gpus=2), others).endswith("GPUs must be on one node")
    assert why_not(waiting(num_gpus=2), others[:1]) is None


def test_only_gpus_of_the_wanted_type_count():
    others = [serving("pair", "small", [0, 1])]
    assert why_not(waiting(accelerator_type="H100"), others) is None
    assert why_not(waiting(accelerator_type="l4"), others).endswith("must be of the type L4")


def test_a_shared_gpu_has_room_for_a_fraction_and_not_for_a_rank():
    others = [serving("four", "big", range(4)), serving("half", "small", [0], num_gpus=0.5)]
    assert why_not(waiting(num_gpus=2), others)
    others.append(serving("one", "small", [1]))
    assert why_not(waiting(num_gpus=0.5), others) is None
    assert why_not(waiting(num_gpus=0.6), others)


def test_only_the_models_whose_gpus_make_room_are_evicted():
    others = [
        serving("oldest", "small", [0], last_used=1),
        serving("pinned", "small", [1], min_replicas=1),
        serving("old", "big", [0], last_used=2),
        serving("newer", "big", [1], last_used=3),
        serving("pair", "big", [2, 3], last_used=4),
    ]
    assert evicted_for(waiting(), others) == ["oldest"]
    assert evicted_for(waiting(accelerator_type="H100"), others) == ["old"]
    assert evicted_for(waiting(num_gpus=2), others) == ["old", "newer"]
    assert evicted_for(waiting(num_gpus=3), others) == ["old", "pair"]
    assert evicted_for(waiting(num_gpus=2, accelerator_type="L4"), others) == []


def test_gpus_that_are_about_to_come_free_count_only_where_they_help():
    leaving = serving("leaving", "small", [0, 1])
    leaving.wants_replicas = False
    others = [leaving, serving("idle", "big", range(4))]
    assert evicted_for(waiting(num_gpus=2), others) == []
    assert evicted_for(waiting(num_gpus=4), others) == ["idle"]
