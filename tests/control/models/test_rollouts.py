"""Changes of a running model, with and without spare GPUs."""

import random

import pytest

from deployments.config import ModelConfig
from tests.control.models.simulation import LOAD_S, PLACEMENT_TIMEOUT_S, Simulation

pytestmark = pytest.mark.anyio

LONG_S = 150


@pytest.fixture
def running(monkeypatch):
    async def start(gpus, **entry):
        simulation = Simulation(monkeypatch, gpus, source="old", **entry)
        await simulation.run(LOAD_S + 3)
        return simulation

    return start


def fewest_serving(simulation):
    return min(len(sources) for _, sources in simulation.history)


def states(simulation):
    return {state for state, _ in simulation.history}


@pytest.mark.parametrize("count", [1, 3, 8])
async def test_with_spare_gpus_no_replica_leaves_before_its_successor_serves(running, count):
    simulation = await running(gpus=10, min_replicas=count)
    simulation.apply(source="new", min_replicas=count)
    await simulation.run(2)
    assert not simulation.model.has_started
    await simulation.run(LONG_S)
    assert simulation.serving() == ["new"] * count
    assert (fewest_serving(simulation), states(simulation)) == (count, {"serving"})
    assert simulation.model.has_started
    assert len(simulation.model.versions) == 1


async def test_a_model_that_has_scaled_up_keeps_its_count(running):
    simulation = await running(gpus=10, min_replicas=3)
    simulation.apply(source="new", min_replicas=1, max_replicas=4)
    await simulation.run(LONG_S)
    assert simulation.serving() == ["new"] * 3


async def test_with_no_spare_gpu_it_goes_a_replica_at_a_time(running):
    simulation = await running(gpus=8, min_replicas=8)
    simulation.apply(source="new", min_replicas=8)
    await simulation.run(PLACEMENT_TIMEOUT_S)
    assert fewest_serving(simulation) == 8, "the cluster may still be adding a node"
    await simulation.run(LONG_S)
    assert simulation.serving() == ["new"] * 8
    assert (fewest_serving(simulation), states(simulation)) == (7, {"serving"})


async def test_with_one_gpu_requests_wait_and_a_stream_finishes_first(running):
    simulation = await running(gpus=1)
    simulation.start_stream()
    simulation.apply(source="new")
    await simulation.run(LONG_S)
    assert (simulation.serving(), simulation.status.state) == (["old"], "loading")
    simulation.streams.clear()
    await simulation.run(LOAD_S + 5)
    assert (simulation.serving(), simulation.status.state) == (["new"], "serving")
    assert states(simulation) == {"serving", "loading"}


async def test_the_old_version_keeps_one_replica_for_as_long_as_a_stream_is_on_it(running):
    simulation = await running(gpus=4, min_replicas=2)
    simulation.start_stream()
    simulation.apply(source="new", min_replicas=2)
    await simulation.run(LONG_S)
    assert simulation.serving() == ["new", "new", "old"]
    assert sorted(simulation.status.versions.values()) == [0, 2]
    simulation.streams.clear()
    await simulation.run(3)
    assert simulation.serving() == ["new", "new"]


@pytest.mark.parametrize(
    ("gpus", "change", "cause"),
    [
        (2, {"source": "broken"}, "no config.json"),
        (1, {"source": "absent"}, "no such repository"),
        (1, {"source": "new", "num_gpus": 2}, "no node has more than 1"),
    ],
)
async def test_a_change_that_cannot_load_leaves_the_replica_alone(running, gpus, change, cause):
    simulation = await running(gpus)
    (replica,) = simulation.replicas
    simulation.apply(**change)
    await simulation.run(LONG_S)
    assert (simulation.replicas, states(simulation)) == ([replica], {"serving"})
    assert cause in simulation.model.failed_change
    assert not simulation.model.has_started

    simulation.apply(source="old")
    await simulation.run(3)
    assert (simulation.replicas, simulation.model.failed_change) == ([replica], None)
    assert simulation.model.has_started


@pytest.mark.parametrize("count", [1, 3])
async def test_the_old_version_comes_back_if_it_made_room_in_vain(running, count):
    simulation = await running(gpus=count, min_replicas=count)
    simulation.apply(source="broken", min_replicas=count)
    await simulation.run(LONG_S)
    assert simulation.serving() == ["old"] * count
    assert fewest_serving(simulation) == count - 1
    assert states(simulation) <= {"serving", "loading"}


async def test_a_version_that_needs_more_gpus_gets_as_many_old_replicas_as_it_takes(running):
    simulation = await running(gpus=4, min_replicas=4)
    simulation.apply(source="new", num_gpus=2, min_replicas=1, max_replicas=4)
    await simulation.run(LONG_S)
    assert (simulation.serving(), states(simulation)) == (["new", "new"], {"serving"})
    assert simulation.model.has_started


async def test_other_counts_and_times_restart_nothing(running):
    simulation = await running(gpus=4)
    (replica,) = simulation.replicas
    simulation.apply(source="old", min_replicas=2, target_ongoing_requests=3, scale_down_after_s=7)
    await simulation.run(LONG_S)
    assert replica in simulation.replicas
    assert list(simulation.models.scaling.values()) == [(2, 2, 3, 7)]


async def test_a_sleeping_model_takes_its_change_without_waking(running):
    simulation = await running(gpus=1, load="on_demand")
    simulation.apply(source="new", load="on_demand")
    await simulation.run(3)
    assert (simulation.status.source, states(simulation)) == ("new", {"sleeping"})


@pytest.mark.parametrize(("source", "served"), [("new", "new"), ("broken", "old")])
async def test_a_model_that_has_slept_tries_its_change_at_its_next_request(running, source, served):
    sleepy = {"load": "on_demand", "scale_down_after_s": 20}
    simulation = await running(gpus=1, **sleepy)

    async def request():
        simulation.waiting = 1
        await simulation.run(20)
        simulation.waiting = 0

    await request()
    await simulation.run(30)
    simulation.apply(source=source, **sleepy)
    await simulation.run(10)
    assert (states(simulation), simulation.model.has_started) == ({"sleeping"}, True)
    await request()
    assert (simulation.serving(), "failed" in states(simulation)) == ([served], False)


@pytest.mark.parametrize("other_change", [{"source": "other 2"}, {"max_replicas": 2}])
async def test_no_other_model_takes_the_gpu_that_a_rollout_frees(running, other_change):
    other = {"name": "other", "source": "other"}
    simulation = await running(gpus=2, others=[other])
    simulation.busy.add("other")
    other |= other_change
    simulation.apply(source="new", others=[other])
    await simulation.run(LONG_S)
    assert simulation.serving() == ["new", other["source"]]
    assert [state for state, _ in simulation.history].count("loading") <= LOAD_S + 5
    assert states(simulation) == {"serving", "loading"}


async def test_a_model_that_is_short_of_gpus_can_still_be_changed(running):
    simulation = await running(gpus=2, min_replicas=3)
    simulation.apply(source="new", min_replicas=3)
    await simulation.run(LONG_S)
    assert (simulation.serving(), states(simulation)) == (["new", "new"], {"serving"})
    assert simulation.model.failed_change is None


@pytest.mark.parametrize("restart_after_s", range(10, 26, 3))
async def test_control_may_restart_while_the_only_replica_is_away(running, restart_after_s):
    simulation = await running(gpus=1)
    simulation.apply(source="broken")
    await simulation.run(restart_after_s)
    simulation.apply(source="broken")
    await simulation.run(LONG_S)
    assert (simulation.serving(), "failed" in states(simulation)) == (["old"], False)


async def test_an_idle_model_does_not_give_up_its_gpu_for_a_wrong_name(running):
    simulation = await running(gpus=1, min_replicas=0)
    (replica,) = simulation.replicas
    simulation.apply(source="absent", min_replicas=0)
    simulation.model.current.last_used = 0
    await simulation.run(20)
    assert simulation.replicas == [replica]


async def test_changing_an_unloaded_model_starts_no_replica(running):
    simulation = await running(gpus=1, load="manual")
    simulation.model.propose(ModelConfig(name="m", source="new", load="manual"))
    for _ in range(5):
        await simulation.run(1)
        assert simulation.replicas == []


async def test_a_model_that_leaves_the_config_finishes_its_streams(running):
    simulation = await running(gpus=1)
    simulation.start_stream()
    simulation.apply(name="other", load="manual")
    await simulation.run(30)
    assert states(simulation) == {"draining"}
    simulation.streams.clear()
    await simulation.run(3)
    assert simulation.replicas == []


@pytest.mark.parametrize("seed", range(20))
async def test_control_may_restart_and_the_entry_change_again_at_any_moment(running, seed):
    chance = random.Random(seed)
    count = chance.randint(1, 4)
    spare_gpus = chance.choice([0, 1, 8])
    simulation = await running(gpus=count + spare_gpus, min_replicas=count)
    for _ in range(6):
        source = chance.choice(["old", "new", "newer", "broken"])
        # With no spare GPU, the only record of the old version may be the saved one.
        is_lost = spare_gpus > 0 and chance.random() < 0.5
        simulation.apply(source=source, min_replicas=count, saved_state_is_lost=is_lost)
        await simulation.run(chance.randint(1, 30))
        assert states(simulation) <= ({"serving"} if spare_gpus else {"serving", "loading"})
        assert fewest_serving(simulation) >= count - (spare_gpus == 0)
    await simulation.run(LONG_S)
    assert len(simulation.serving()) == count
    assert len(set(simulation.serving())) == len(simulation.model.versions) == 1
    assert source in ("broken", simulation.serving()[0])
