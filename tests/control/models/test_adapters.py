"""Adapters in the real Control and database, with replicas whose loads are made up."""

import asyncio
import contextlib
import json

import pytest
from sqlalchemy import text

from deployments.config import AdapterConfig, ModelConfig
from deployments.contracts.actors import AdminCalls
from deployments.contracts.adapters import ADAPTER_LOAD_FAILED
from deployments.contracts.failures import Failure
from deployments.contracts.reports import Demand, PinKey, ReplicaReport
from deployments.control.models import adapter_admin, admin
from deployments.model.generate.adapter_checks import AdapterChecks
from tests.control.cluster import NAMES, code_of, until

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("database", ["sqlite"], indirect=True)]

LEGAL = {"name": "legal", "source": "/legal"}
WITH_LEGAL = {"name": "m", "adapters": [LEGAL]}
MANUAL = {"name": "m", "load": "manual"}


@pytest.fixture(autouse=True)
def store(open_store, monkeypatch):
    for module in (admin, adapter_admin):
        monkeypatch.setattr(module, "POLL_INTERVAL_S", 0.002)
    return open_store()


class Replica:
    """Reports as a replica does. `files` gives the version that each source has on its disk."""

    def __init__(self, cluster, files, name="replica", task="generate"):
        self.files = files
        self.loaded = []
        self.checks = AdapterChecks(self._load, on_result=lambda: None)
        self._cluster = cluster
        self._name = name
        self._task = task

    async def _load(self, adapter):
        self.loaded.append(adapter.name)
        return self.files.get(adapter.source) or Failure(422, "It uses DoRA.", ADAPTER_LOAD_FAILED)

    async def report(self, **fields):
        answer = await self._cluster.report(
            "m",
            self._name,
            "serving",
            task=self._task,
            adapter_checks=self.checks.results,
            **fields,
        )
        self.checks.follow(answer.adapters_to_check)
        await asyncio.sleep(0)

    async def settle(self):
        """Takes its checks, and reports their results."""
        await self.report()
        await self.report()

    @contextlib.asynccontextmanager
    async def running(self):
        async def keep_reporting():
            while True:
                await self.report()
                await asyncio.sleep(0.002)

        await self.report()
        reporter = asyncio.create_task(keep_reporting())
        try:
            yield self
        finally:
            reporter.cancel()


async def add(cluster, name="legal", source="/legal", model="m"):
    config = AdapterConfig(name=name, source=source)
    return await cluster.admin(AdminCalls.add_adapter, model, config)


async def with_syncs(cluster, method, *arguments):
    """Runs an admin's call that waits for the ingress."""
    call = asyncio.create_task(cluster.admin(method, *arguments))

    async def is_done():
        await cluster.view()
        return call.done()

    await until(is_done)
    return call.result()


async def listed(cluster):
    return {each["name"]: each for each in await cluster.admin(AdminCalls.list_adapters)}


async def versions(cluster):
    adapters = (await cluster.view()).models["m"].adapters
    return {name: status.adapter.version for name, status in adapters.items()}


async def test_a_name_added_again_gets_the_new_files_and_the_base_is_untouched(cluster):
    await cluster.start_control()
    async with Replica(cluster, {"/legal": "first"}).running() as replica:
        before = (await cluster.view()).models["m"]
        added = await add(cluster)
        assert (added["state"], added["version"], added["added"]) == ("ready", "first", True)
        replica.files["/legal"] = "second"
        assert code_of(await add(cluster)) == (409, "model_exists")
        assert await versions(cluster) == {"legal": "first"}

        assert await cluster.admin(AdminCalls.remove_adapter, "legal") is None
        assert (await cluster.view()).models["m"] == before
        await add(cluster)
        assert await versions(cluster) == {"legal": "second"}


async def test_a_removal_returns_only_when_every_ingress_knows(cluster):
    await cluster.start_control(MANUAL)
    await add(cluster)
    removal = asyncio.create_task(cluster.admin(AdminCalls.remove_adapter, "legal"))

    async def is_gone():
        return not await listed(cluster)

    await until(is_gone)
    await asyncio.sleep(0.02)
    assert not removal.done()
    assert await versions(cluster) == {}
    await removal


async def test_a_refused_adapter_gives_its_cause_and_is_not_kept(cluster, store):
    await cluster.start_control()
    async with Replica(cluster, {}).running():
        refusal = await add(cluster)
    assert refusal == Failure(422, "legal could not be loaded: It uses DoRA.", ADAPTER_LOAD_FAILED)
    assert (await listed(cluster), store.read_state().adapters) == ({}, [])


async def test_a_check_that_never_ends_is_given_up(cluster):
    await cluster.start_control()
    cluster.control._admin._adapter_admin._load_timeout_s = 0.01
    assert "load_timeout_s" in (await add(cluster)).message
    assert await listed(cluster) == {}


async def test_an_embedding_model_takes_none(cluster):
    await cluster.start_control()
    await Replica(cluster, {}, task="embed").report()
    assert "Only a model that generates text" in (await add(cluster)).message


async def test_a_bad_adapter_in_the_config_fails_alone_and_is_tried_again(cluster):
    await cluster.start_control({"name": "m", "adapters": [LEGAL, {"name": "b", "source": "/b"}]})
    replica = Replica(cluster, {"/legal": "v"})
    await replica.settle()
    await replica.settle()
    assert sorted(replica.loaded) == ["b", "legal"]
    status = (await cluster.view()).models["m"]
    assert (status.state, status.adapters["b"].error) == ("serving", "It uses DoRA.")
    states = {
        name: (each["state"], each["error"]) for name, each in (await listed(cluster)).items()
    }
    assert states == {"legal": ("ready", None), "b": ("failed", "It uses DoRA.")}
    refusal = await cluster.admin(AdminCalls.remove_adapter, "b")
    assert code_of(refusal) == (409, "adapter_is_configured")

    replica.files["/b"] = "mended"
    cluster.control._state.adapters.by_name["b"].retry_at = 0
    await replica.settle()
    assert await versions(cluster) == {"legal": "v", "b": "mended"}


async def test_a_sleeping_base_is_not_woken_to_check_and_a_failed_one_can_be_replaced(cluster):
    await cluster.start_control({"name": "m", "load": "on_demand"})
    assert (await add(cluster, source="/typo"))["state"] == "pending"
    assert (await cluster.view()).models["m"].state == "sleeping"
    await cluster.view(m=Demand(waiting=1, running=0, used=False, gate_open=False))
    replica = Replica(cluster, {"/legal": "v"})
    await replica.settle()
    assert (await listed(cluster))["legal"]["state"] == "failed"
    async with replica.running():
        assert (await add(cluster))["state"] == "ready"
    assert await versions(cluster) == {"legal": "v"}


async def test_one_replica_checks_each_adapter_and_an_awaited_one_goes_first(cluster):
    names = [f"adapter-{number}" for number in range(20)]
    entries = [{"name": name, "source": "/legal"} for name in names]
    await cluster.start_control({"name": "m", "adapters": entries})
    await cluster.view(m=Demand(0, 1, used=True, gate_open=True, awaited_adapters=(names[-1],)))
    report = ReplicaReport(
        NAMES.app_for(ModelConfig(name="m")), "m", "first", "node", 1, "cpu", "serving"
    )
    answer = await cluster.control.report(report, [])
    assert [each.name for each in answer.adapters_to_check.values()] == [names[-1], *names[:4]]

    await cluster.report("m", "second", "serving")
    replicas = [Replica(cluster, {"/legal": name}, name) for name in ("first", "second")]
    for replica in replicas * 5:
        await replica.settle()
    assert sorted(replicas[0].loaded + replicas[1].loaded) == sorted(names)
    assert None not in (await versions(cluster)).values()


async def test_a_pin_outlives_control_and_an_edit_of_other_adapters_but_not_an_unload(cluster):
    await cluster.start_control(WITH_LEGAL)
    key = PinKey.of(ModelConfig(name="m"))
    await cluster.control.pin_commits(key, {"m": "commit"})
    async with Replica(cluster, {"/legal": "v1", "/added": "v2"}).running():
        await add(cluster, "added", "/added")
        await cluster.admin(AdminCalls.load_model, "m", 1, 3, {})
    await cluster.control._state.save_models()

    await cluster.start_control({"name": "m", "adapters": [LEGAL, {"name": "b", "source": "/b"}]})
    assert await versions(cluster) == {"legal": "v1", "b": None, "added": "v2"}
    (model,) = await cluster.admin(AdminCalls.list_models)
    assert model["max_replicas"] == 3
    assert (await cluster.view()).models["m"].commits == {"m": "commit"}

    await with_syncs(cluster, AdminCalls.unload_model, "m")
    assert await versions(cluster) == {"legal": None, "b": None, "added": None}


async def test_the_listing_and_the_metrics_show_who_holds_it_and_a_later_failure(cluster):
    await cluster.start_control(WITH_LEGAL)
    replica = Replica(cluster, {"/legal": "v"})
    await replica.settle()
    replica.checks.note_event("v", Failure(422, "Its files have changed.", ADAPTER_LOAD_FAILED))
    await replica.report(adapter_errors=replica.checks.errors(held=()))
    assert (await listed(cluster))["legal"]["error"] == "Its files have changed."

    await replica.report(adapters=("v",), adapter_errors=replica.checks.errors(held=("v",)))
    assert (await listed(cluster))["legal"]["replicas"] == ["replica"]
    metrics = {each.name: each.samples for each in await cluster.admin(AdminCalls.metrics)}
    assert [sample.value for sample in metrics["rayloom_adapter_replicas"]] == [1]
    (state,) = [sample.labels for sample in metrics["rayloom_adapter_state"] if sample.value]
    assert state == {"adapter": "legal", "model": "m", "state": "ready"}


async def test_no_name_is_used_twice(cluster):
    await cluster.start_control(WITH_LEGAL | MANUAL)

    async def add_model(name, *adapters):
        entries = [{"name": adapter, "source": "/any"} for adapter in adapters]
        config = ModelConfig(name=name, load="manual", adapters=entries)
        return await cluster.admin(AdminCalls.add_model, config)

    refusals = [
        await add(cluster, "m"),
        await add(cluster, "legal"),
        await add_model("legal"),
        await add_model("new", "legal"),
        await add_model("new", "m"),
    ]
    assert [code_of(refusal) for refusal in refusals] == [(409, "model_exists")] * 5
    assert code_of(await add(cluster, "new", model="none")) == (404, "model_not_found")
    assert "an adapter itself" in (await add(cluster, "new", model="legal")).message
    assert "adapter of 'm'" in (await cluster.admin(AdminCalls.unload_model, "legal")).message
    assert code_of(await cluster.admin(AdminCalls.remove_adapter, "m")) == (
        404,
        "adapter_not_found",
    )
    assert list(await listed(cluster)) == ["legal"]


async def test_an_added_models_adapters_come_and_go_with_it(cluster, store):
    store.add_model(ModelConfig(name="added", load="manual", adapters=[LEGAL]))
    await cluster.start_control(MANUAL)
    apps = set(cluster.apps)
    await add(cluster, "second", model="added")
    await add(cluster, "others")
    assert list((await cluster.view()).models["added"].adapters) == ["legal", "second"]
    assert cluster.apps == apps
    await with_syncs(cluster, AdminCalls.remove_model, "added")
    assert list(await listed(cluster)) == ["others"]


async def test_an_adapter_whose_base_is_gone_or_whose_name_is_taken_says_so(cluster):
    await cluster.start_control(MANUAL, MANUAL | {"name": "gone"})
    await add(cluster, "orphan", model="gone")
    await add(cluster, "taken")
    await cluster.start_control(MANUAL, MANUAL | {"name": "taken"})
    errors = {name: each["error"] for name, each in (await listed(cluster)).items()}
    assert errors == {"orphan": "There is no model 'gone'.", "taken": "A model has the same name."}
    assert await versions(cluster) == {}
    await with_syncs(cluster, AdminCalls.remove_adapter, "orphan")
    assert list(await listed(cluster)) == ["taken"]


@pytest.mark.parametrize(
    "config", [json.dumps(LEGAL | {"scale": 2}), json.dumps(LEGAL | {"name": "other"}), "{"]
)
async def test_an_unreadable_row_is_skipped_reported_and_only_ever_removed(cluster, store, config):
    with store.engine.begin() as connection:
        insert = text("INSERT INTO adapters VALUES ('legal', 'm', :config, 1)")
        connection.execute(insert, {"config": config})
    await cluster.start_control(MANUAL)
    await add(cluster, "good")
    assert list(await versions(cluster)) == ["good"]
    entries = await listed(cluster)
    assert entries["legal"].keys() == entries["good"].keys()
    assert "cannot read" in entries["legal"]["error"]
    assert cluster.control._state.store.unreadable.counts()["adapters"] == 1
    assert code_of(await add(cluster)) == (409, "adapter_unreadable")
    await with_syncs(cluster, AdminCalls.remove_adapter, "legal")
    assert list(await listed(cluster)) == ["good"]
