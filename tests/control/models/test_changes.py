"""PATCH and re-applied configs in the real Control and database, with made-up replicas."""

import asyncio

import pytest
from ray.serve.schema import ApplicationStatus

from deployments.config import ModelConfig
from deployments.contracts.actors import AdminCalls
from deployments.contracts.calls import Call
from deployments.contracts.failures import CONTROL_STARTING
from deployments.control import deployment, loops
from deployments.control.deployment import Control
from deployments.control.models import adapter_admin, admin, changes
from deployments.control.policy import NO_REPLICAS
from tests.control.cluster import APP, GATE, NAMES, code_of, until

pytestmark = pytest.mark.anyio
sqlite_only = pytest.mark.parametrize("database", ["sqlite"], indirect=True)

OLD = {"name": "m", "source": "/old"}
NEW = {"name": "m", "source": "/new"}


@pytest.fixture(autouse=True)
def store(open_store, monkeypatch):
    for module in (admin, adapter_admin, changes, loops):
        monkeypatch.setattr(module, "POLL_INTERVAL_S", 0.002)
    return open_store()


async def report(cluster, entry, state="serving"):
    config = ModelConfig(**entry)
    details = {"config": config, "error": "it has no config.json"}
    await cluster.report("m", config.digest, state, NAMES.app_for(config), **details)


async def call(cluster, method, *arguments, while_reporting=()):
    """Makes an admin's call, while an ingress syncs and replicas report these states."""
    task = asyncio.create_task(cluster.admin(method, *arguments))

    async def is_done():
        for entry, state in while_reporting:
            await report(cluster, entry, state)
        await cluster.view()
        return task.done()

    await until(is_done)
    return task.result()


async def patch(cluster, body, *while_reporting):
    return await call(cluster, AdminCalls.change_model, "m", body, while_reporting=while_reporting)


async def listed(cluster):
    models = await cluster.admin(AdminCalls.list_models)
    return next(model for model in models if model["name"] == "m")


async def on_a_new_cluster(cluster, *entries):
    cluster.lose_the_head()
    await cluster.start_control(*entries)
    return await listed(cluster)


@pytest.mark.parametrize("is_added", [False, True])
async def test_a_change_is_stored_once_it_serves_and_keeps_an_admins_load(cluster, store, is_added):
    manual = OLD | {"load": "manual", "max_context": 64}
    in_file = {"name": "other", "load": "manual"} if is_added else manual
    if is_added:
        store.add_model(ModelConfig(**manual))
    await cluster.start_control(in_file)
    await call(
        cluster, AdminCalls.load_model, "m", None, 3, {}, while_reporting=[(manual, "serving")]
    )
    version = await patch(cluster, {"source": "/new", "max_context": None}, (NEW, "serving"))
    assert [replica["version"] for replica in (await listed(cluster))["replicas"]] == [version]

    model = await on_a_new_cluster(cluster, in_file)
    assert (model["source"], model["version"]) == ("/new", version)
    assert (model["state"], model["max_replicas"]) == ("loading", 3)


@sqlite_only
async def test_a_change_that_fails_is_refused_with_its_cause_and_not_stored(cluster):
    await cluster.start_control(OLD)
    await report(cluster, OLD)
    refusal = await patch(cluster, NEW, (OLD, "serving"), (NEW, "failed"))
    assert code_of(refusal) == (422, "model_load_failed")
    assert refusal.message.endswith("it has no config.json")
    model = await listed(cluster)
    assert (model["state"], model["source"], model["rollout"]) == ("serving", "/old", None)
    assert (await on_a_new_cluster(cluster, OLD))["source"] == "/old"


@sqlite_only
async def test_new_counts_replace_those_of_a_load_and_keep_the_version(cluster):
    await cluster.start_control(OLD)
    await report(cluster, OLD)
    await call(cluster, AdminCalls.load_model, "m", 1, 2, {})
    before = await listed(cluster)
    assert await patch(cluster, {"max_replicas": "5", "load": "on_demand"}) == before["version"]
    after = await listed(cluster)
    assert (after["max_replicas"], after["replicas"]) == (5, before["replicas"])
    assert after["state"] == "serving"


@sqlite_only
async def test_a_change_lapses_for_good_once_an_edited_entry_serves(cluster, store):
    await cluster.start_control(OLD)
    await report(cluster, OLD)
    await patch(cluster, {"max_replicas": 5})
    assert (await on_a_new_cluster(cluster, NEW))["max_replicas"] == 1
    # The earlier cluster may still be serving by it.
    assert store.read_state().changed_models
    await report(cluster, NEW)

    async def is_deleted():
        return await cluster.view() and not store.read_state().changed_models

    await until(is_deleted)


@sqlite_only
async def test_a_later_change_or_an_unload_ends_the_wait_of_an_earlier_change(cluster):
    await cluster.start_control(OLD)
    await report(cluster, OLD)

    async def is_rolling():
        return await cluster.view() and (await listed(cluster))["rollout"]

    for method, arguments in ((AdminCalls.change_model, [OLD]), (AdminCalls.unload_model, [])):
        first = asyncio.create_task(patch(cluster, NEW))
        await until(is_rolling)
        assert code_of(await patch(cluster, {"min_replicas": 2})) == (409, "change_in_progress")
        second = asyncio.create_task(call(cluster, method, "m", *arguments))
        assert code_of(await first) == (409, "superseded")
        await report(cluster, OLD, "stopped" if method is AdminCalls.unload_model else "serving")
        await second
        assert (await listed(cluster))["source"] == "/old"


@sqlite_only
@pytest.mark.parametrize(
    ("body", "param", "words"),
    [
        ({"max_replicas": 0}, "max_replicas", "greater than or equal to 1"),
        ({"min_replicas": 3}, None, "min_replicas (3) is above max_replicas (2)"),
        ({"name": "other"}, "name", "renamed"),
        ({"sampling": {"temprature": 1}}, "sampling", "'temperature'"),
    ],
)
async def test_a_bad_change_names_its_cause(cluster, body, param, words):
    await cluster.start_control(OLD | {"max_replicas": 2})
    refusal = await patch(cluster, body)
    assert (refusal.status, refusal.param) == (400, param)
    assert words in refusal.message


@sqlite_only
async def test_a_price_is_stored_and_reaches_the_ingress_without_a_new_version(cluster):
    await cluster.start_control(OLD)
    await report(cluster, OLD)
    version = (await listed(cluster))["version"]
    assert await patch(cluster, {"price": {"input": 0.1, "output": 2}}) == version
    assert (await cluster.view()).models["m"].prices == (100_000, 100_000, 2_000_000)
    stored = await on_a_new_cluster(cluster, OLD)
    assert stored["price"] == {"input": 0.1, "cached_input": 0.1, "output": 2}
    assert (await on_a_new_cluster(cluster, OLD | {"price": {"input": 3}}))["version"] == version
    assert ModelConfig(**OLD).as_written == OLD


@sqlite_only
async def test_adapters_in_a_change_become_the_models_adapters(cluster):
    fixed, first, second = ({"name": name, "source": f"/{name}"} for name in "abc")
    await cluster.start_control(OLD | {"load": "manual", "adapters": [fixed]})
    await patch(cluster, {"adapters": [fixed, first, second]})
    await patch(cluster, {"adapters": [fixed, second | {"source": "/other"}]})
    refusal = await patch(cluster, {"adapters": None})
    assert code_of(refusal) == (409, "adapter_is_configured")
    adapters = await cluster.admin(AdminCalls.list_adapters)
    assert {each["name"]: each["source"] for each in adapters} == {"a": "/a", "c": "/other"}


@sqlite_only
async def test_counts_that_cannot_be_reached_are_refused_and_not_kept(cluster):
    await cluster.start_control(OLD)
    await report(cluster, OLD)
    changing = asyncio.create_task(patch(cluster, {"min_replicas": 8}))

    async def fails_again():
        for state in ("loading", "failed"):
            await cluster.report("m", "second", state, error="out of memory")
        return changing.done()

    await until(fails_again)
    assert code_of(await changing) == (422, "model_load_failed")
    assert (await on_a_new_cluster(cluster, OLD))["min_replicas"] == 1


@sqlite_only
async def test_changes_at_once_all_hold_and_an_unchanged_load_unloads_nothing(cluster):
    manual = OLD | {"load": "manual"}
    await cluster.start_control(manual)
    serving = [(manual, "serving")]
    await call(cluster, AdminCalls.load_model, "m", None, None, {}, while_reporting=serving)
    bodies = {"max_replicas": 5}, {"min_replicas": 0}, {"load": "manual"}
    await asyncio.gather(*(patch(cluster, body) for body in bodies))
    model = await listed(cluster)
    assert (model["min_replicas"], model["max_replicas"], model["state"]) == (0, 5, "serving")


@sqlite_only
async def test_a_deploy_after_a_delete_does_not_bring_the_earlier_version_back(cluster):
    await cluster.start_control(OLD)
    await report(cluster, OLD)
    await cluster.control._state.save_models()
    cluster.apps.clear()
    await cluster.start_control(NEW)
    assert cluster.apps == {NAMES.app_for(ModelConfig(**NEW))}


@sqlite_only
async def test_an_operation_that_a_handover_interrupts_says_so(cluster, monkeypatch):
    monkeypatch.setattr(deployment, "REPORT_INTERVAL_S", 0.002)
    await cluster.start_control(OLD)
    earlier = cluster.control
    loading = asyncio.create_task(cluster.admin(AdminCalls.load_model, "m", None, None, {}))
    await asyncio.sleep(0)
    await cluster.start_control(OLD, kills_earlier=False)
    assert "may still take effect" in (await loading).message
    earlier._background.cancel()


@sqlite_only
async def test_a_failed_added_model_holds_back_only_a_new_cluster(cluster, store):
    store.add_model(ModelConfig(name="added"))

    async def has_started():
        await report(cluster, OLD)
        await cluster.report("added", "replica", "failed")
        await cluster.view()
        return (await cluster.control.startup_state(GATE)).has_started

    await cluster.start_control(OLD)
    for _ in range(10):
        assert not await has_started()
        await asyncio.sleep(0.003)
    await cluster.start_control(OLD)
    await until(has_started)


def published(cluster):
    return cluster.shared_state.target._scaling.get(APP, {})


@sqlite_only
async def test_the_gate_opens_when_the_models_serve_and_no_failure_shuts_it(cluster):
    await cluster.start_control(OLD, {"name": "asleep", "load": "on_demand"})
    await report(cluster, OLD, "failed")
    await cluster.control._state.publish_scaling()
    assert (APP, GATE) not in published(cluster)

    async def has_started():
        await report(cluster, OLD)
        return await cluster.view() and (await cluster.control.startup_state(GATE)).has_started

    await until(has_started)
    for state in ("stopped", "failed"):
        await report(cluster, OLD, state)
        await cluster.control._state.publish_scaling()
        assert published(cluster)[APP, GATE] == NO_REPLICAS
    assert not (await cluster.control.startup_state("the next config's")).has_started


@sqlite_only
async def test_a_control_that_has_been_replaced_changes_nothing_more(cluster):
    await cluster.start_control(OLD)
    earlier = cluster.control
    await cluster.start_control(OLD, {"name": "second"}, kills_earlier=False)
    await cluster.control._state.publish_scaling()
    apps = set(cluster.apps)
    scaling = dict(published(cluster))
    assert len(apps) == len(scaling) == 2

    earlier._state.models.get("m").current.unload(now=0)
    earlier._state.models.applications.deployed.clear()
    await earlier._state.supervise_models()
    await earlier._state.publish_scaling()
    await asyncio.sleep(0.01)
    assert (cluster.apps, published(cluster)) == (apps, scaling)
    assert await earlier.administer(Call(AdminCalls.list_models)) == CONTROL_STARTING
    earlier._background.cancel()


@sqlite_only
async def test_editing_a_manual_model_that_is_running_does_not_unload_it(cluster):
    manual = OLD | {"load": "manual"}
    await cluster.start_control(manual)
    serving = [(manual, "serving")]
    await call(cluster, AdminCalls.load_model, "m", None, None, {}, while_reporting=serving)
    await cluster.start_control(manual | {"max_replicas": 4}, wait=False)
    await report(cluster, manual)
    await until(cluster.view)
    model = await listed(cluster)
    assert (model["state"], model["max_replicas"]) == ("serving", 4)


@sqlite_only
@pytest.mark.parametrize(
    ("status", "left"), [(ApplicationStatus.DEPLOYING, 1), (ApplicationStatus.DELETING, 0)]
)
async def test_the_models_go_only_when_their_application_is_deleted(cluster, status, left):
    await cluster.start_control(OLD)
    cluster.apps.add("another-model-0123456789abcdef")
    cluster.own_status = status
    await Control.__del__(cluster.control)
    assert len(cluster.apps) == 1 + left


@pytest.mark.parametrize(("load", "state"), [("startup", "unloaded"), ("on_demand", "sleeping")])
async def test_an_unload_ends_a_loads_settings_but_lists_them_for_the_next(cluster, load, state):
    entry = OLD | {"load": load}
    settings = {"max_replicas": 3, "max_prompt_tokens": 9}

    async def load_with(max_replicas, options):
        arguments = ("m", None, max_replicas, options)
        await call(cluster, AdminCalls.load_model, *arguments, while_reporting=[(entry, "serving")])

    async def listed(*fields):
        (model,) = await cluster.admin(AdminCalls.list_models)
        return [model[field] for field in fields]

    await cluster.start_control(entry)
    await load_with(3, {"max_prompt_tokens": 9})
    for _ in range(2):
        await call(cluster, AdminCalls.unload_model, "m", while_reporting=[(entry, "stopped")])
    await cluster.start_control(entry)
    assert await listed("state", "max_replicas", "load_settings") == [state, 1, settings]
    assert (await cluster.view()).models["m"].load_options.max_prompt_tokens is None
    await load_with(None, {})
    assert await listed("max_replicas", "load_settings") == [1, {}]


@sqlite_only
@pytest.mark.parametrize("is_added", [False, True])
@pytest.mark.parametrize(
    ("body", "state"),
    [
        ({"max_replicas": 2}, "sleeping"),
        ({"price": {"input": 1}}, "sleeping"),
        ({"load": "manual"}, "unloaded"),
    ],
)
async def test_a_change_keeps_the_settings_for_the_next_load(cluster, store, is_added, body, state):
    entry = OLD | {"load": "on_demand"}
    if is_added:
        store.add_model(ModelConfig(**entry))
    await cluster.start_control({"name": "other", "load": "manual"} if is_added else entry)
    settings = {"max_prompt_tokens": 9}
    arguments = ("m", None, None, settings)
    await call(cluster, AdminCalls.load_model, *arguments, while_reporting=[(entry, "serving")])
    await call(cluster, AdminCalls.unload_model, "m", while_reporting=[(entry, "stopped")])
    await patch(cluster, body)
    model = await listed(cluster)
    assert (model["state"], model["load_settings"]) == (state, settings)
