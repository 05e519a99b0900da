"""Real replicas and a real Control in this process, with a mock Hub whose branch keeps moving."""

import asyncio
import itertools
import sys
import threading
from types import SimpleNamespace

import pytest
import ray
from ray import serve

from deployments.config import ModelConfig
from deployments.contracts.actors import AdminCalls
from deployments.control.shared_state import SharedState
from deployments.model import replica as replica_module
from deployments.model.replica import ModelReplica, ReplicaSettings
from tests.control.cluster import NAMES, LocalHandle, until
from tests.model.checkpoint.conftest import hub  # noqa: F401

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.parametrize("database", ["sqlite"], indirect=True),
]

ENTRY = {"name": "m", "source": "org/model", "max_replicas": 4}
_numbers = itertools.count()


class _Replica(ModelReplica):
    def __del__(self):
        """Serve awaits the real method. The garbage collector would only warn about it."""


class Replicas:
    """Starts and stops replicas as Serve would. They download their files, but load no weights."""

    def __init__(self, cluster, monkeypatch):
        self.control_is_away = False
        self.calls_to_control = []
        self._cluster = cluster
        self._monkeypatch = monkeypatch
        monkeypatch.setattr(ray, "get_gpu_ids", list)
        monkeypatch.setattr(ray, "get_runtime_context", lambda: SimpleNamespace(get_node_id=str))
        monkeypatch.setattr(sys, "setswitchinterval", lambda seconds: None)
        monkeypatch.setattr(replica_module, "configure_logging", lambda level: None)
        monkeypatch.setattr(replica_module, "REPORT_INTERVAL_S", 0.01)
        monkeypatch.setattr(replica_module, "_start_service", self._start_service)

    def __getattr__(self, method):
        """This object is also the replicas' handle to whichever Control is the current one."""

        async def remote(*arguments):
            self.calls_to_control.append(method)
            if self.control_is_away:
                raise ConnectionError("Control has died")
            return await getattr(self._cluster.control, method)(*arguments)

        return SimpleNamespace(remote=remote)

    async def start(self, entry=ENTRY):
        """Returns a replica once it serves or has failed."""
        replica = object.__new__(_Replica)
        settings = ReplicaSettings(ModelConfig(**entry), 0, 1, "INFO", stall_timeout_s=9)
        context = SimpleNamespace(app_name=NAMES.app_for(settings.entry))
        self._monkeypatch.setattr(serve, "get_replica_context", lambda: self._with_new_id(context))
        replica.starting = asyncio.create_task(replica.__init__(settings, self))
        await asyncio.sleep(0)

        async def has_settled():
            return replica._base_report.state != "loading"

        await until(has_settled)
        return replica

    async def stop(self, replica):
        replica.starting.cancel()
        await ModelReplica.__del__(replica)

    @staticmethod
    def _with_new_id(context):
        context.replica_id = SimpleNamespace(unique_id=str(next(_numbers)))
        return context

    @staticmethod
    def _start_service(settings, checkpoint, device, metrics, ranks):
        return SimpleNamespace(checkpoint=checkpoint, problem=None, report=dict, held_adapters=())


@pytest.fixture
def replicas(cluster, database, monkeypatch):
    return Replicas(cluster, monkeypatch)


@pytest.fixture
def publish(hub):  # noqa: F811
    """A function that moves a repository's branch to a new commit, and returns the commit."""

    def publish_next(repository="org/model", branch="main"):
        files = {"config.json": b"{}", "model.safetensors": str(next(_numbers)).encode()}
        return hub.publish(repository, files, branch)

    return publish_next


def commit_of(replica):
    """The commit whose files the replica has loaded."""
    return replica._service.checkpoint.folder.name


async def listed(cluster):
    (model,) = await cluster.admin(AdminCalls.list_models)
    return model


async def until_state(cluster, state):
    async def has_state():
        return (await cluster.view()).models["m"].state == state

    await until(has_state)


async def test_later_replicas_serve_the_first_commit_of_the_model_and_of_its_draft(
    cluster, replicas, publish
):
    entry = ENTRY | {"draft_model": "org/draft"}
    commit = publish()
    draft_commit = publish("org/draft")
    await cluster.start_control(entry)
    first = await replicas.start(entry)
    publish()
    publish("org/draft")
    second = await replicas.start(entry)
    assert [commit_of(first), commit_of(second)] == [commit, commit]
    assert second._service.checkpoint.draft_folder.name == draft_commit

    model = await listed(cluster)
    assert model["commit"] == commit
    assert [replica["commit"] for replica in model["replicas"]] == [commit, commit]
    status = (await cluster.view()).models["m"]
    assert status.commits == {"org/model": commit, "org/draft": draft_commit}


async def test_of_two_replicas_that_resolve_at_once_the_first_to_propose_wins(
    cluster, replicas, publish, monkeypatch
):
    commits = [publish(), publish()]
    answers = iter(commits)
    both_are_asking = threading.Barrier(2)

    def resolve_commit(repository, revision):
        both_are_asking.wait(timeout=30)
        return next(answers)

    monkeypatch.setattr("deployments.model.checkpoint.hub.resolve_commit", resolve_commit)
    await cluster.start_control(ENTRY)
    first, second = await asyncio.gather(replicas.start(), replicas.start())
    assert commit_of(first) == commit_of(second)


async def test_a_replacement_serves_the_same_commit_after_a_restart_of_control(
    cluster, replicas, publish
):
    commit = publish()
    await cluster.start_control(ENTRY)
    await replicas.stop(await replicas.start())
    await cluster.control._state.save_models()
    publish()
    await cluster.start_control(ENTRY, wait=False)
    assert commit_of(await replicas.start()) == commit


async def test_running_replicas_restore_a_pin_that_was_lost_with_the_head_node(
    cluster, replicas, publish
):
    commit = publish()
    await cluster.start_control(ENTRY)
    await replicas.start()
    publish()
    cluster.shared_state = LocalHandle(SharedState())
    await cluster.start_control(ENTRY)
    await until_state(cluster, "serving")
    assert commit_of(await replicas.start()) == commit


async def test_a_model_that_slept_wakes_on_the_same_commit(cluster, replicas, publish, monkeypatch):
    monkeypatch.setattr("deployments.control.models.lifecycle._SHORTEST_IDLE_S", 0)
    entry = ENTRY | {"min_replicas": 0, "scale_down_after_s": 0.01}
    commit = publish()
    await cluster.start_control(entry)
    first = await replicas.start(entry)
    await until_state(cluster, "sleeping")
    await replicas.stop(first)
    await cluster.view()
    publish()
    assert commit_of(await replicas.start(entry)) == commit


@pytest.mark.parametrize("load", ["startup", "on_demand"])
async def test_an_unload_lets_the_next_load_take_a_new_commit(cluster, replicas, publish, load):
    entry = ENTRY | {"load": load}
    publish()
    await cluster.start_control(entry)
    first = await replicas.start(entry)
    newer = publish()
    unloading = asyncio.create_task(cluster.admin(AdminCalls.unload_model, "m"))
    await until_state(cluster, "draining")
    await replicas.stop(first)
    assert await unloading is True
    assert (await listed(cluster))["commit"] is None
    assert commit_of(await replicas.start(entry)) == newer


@pytest.mark.parametrize("another_serves", [False, True])
async def test_a_failed_load_drops_the_pin_unless_another_replica_serves(
    cluster, replicas, publish, monkeypatch, another_serves
):
    commit = publish()
    await cluster.start_control(ENTRY)
    if another_serves:
        await replicas.start()

    async def shows_the_failure():
        return (await cluster.view()).models["m"].error

    with monkeypatch.context() as patches:
        patches.setattr(replica_module, "_start_service", lambda *arguments: 1 / 0)
        await replicas.start()
        await until(shows_the_failure)
    corrected = publish()
    assert commit_of(await replicas.start()) == (commit if another_serves else corrected)


async def test_a_new_revision_in_the_config_is_not_held_back_by_the_old_replicas(
    cluster, replicas, publish
):
    publish()
    tagged = publish(branch="v2")
    await cluster.start_control(ENTRY)
    old = await replicas.start()
    await cluster.control._state.save_models()
    edited = ENTRY | {"revision": "v2"}
    await cluster.start_control(edited)
    await until_state(cluster, "serving")
    assert commit_of(await replicas.start(edited)) == tagged
    await old.check_health()


async def test_a_replica_starts_without_control_and_is_replaced_if_it_chose_another_commit(
    cluster, replicas, publish, monkeypatch
):
    monkeypatch.setattr("deployments.model.pinning._CONTROL_WAIT_S", 0.05)
    commit = publish()
    await cluster.start_control(ENTRY)
    first = await replicas.start()
    newer = publish()
    replicas.control_is_away = True
    stray = await replicas.start()
    assert commit_of(stray) == newer
    await stray.check_health()

    replicas.control_is_away = False
    await stray._send_report()
    with pytest.raises(RuntimeError, match=f"{newer}.*{commit}"):
        await stray.check_health()
    await first.check_health()
    assert commit_of(await replicas.start()) == commit


async def test_a_model_in_a_local_folder_never_waits_for_a_pin(cluster, replicas, tmp_path):
    entry = {"name": "m", "source": str(tmp_path)}
    await cluster.start_control(entry)
    await replicas.start(entry)
    assert set(replicas.calls_to_control) == {"report"}
    assert (await listed(cluster))["commit"] is None
