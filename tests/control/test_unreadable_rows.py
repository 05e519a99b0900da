"""Control on a database with rows that a newer release wrote, or that are corrupt."""

import json

import pytest
from sqlalchemy import text

from deployments.config import KeyLimits, ModelConfig
from deployments.contracts.actors import AdminCalls
from deployments.contracts.keys import Key
from deployments.contracts.requests import LoadOptions
from deployments.contracts.usage import Usage, UsageScope, today
from deployments.control.shared_state import Writer
from deployments.control.store.rows import Override
from deployments.control.store.usage_queries import write_totals
from tests.control.cluster import APP, code_of

pytestmark = pytest.mark.anyio
sqlite_only = pytest.mark.parametrize("database", ["sqlite"], indirect=True)

CONFIGURED = ModelConfig(name="m")
ADDED = ModelConfig(name="added", load="manual")
NEWER_ENTRY = json.dumps(ADDED.as_written | {"from_a_later_release": 2})


@pytest.fixture
def store(open_store):
    """A database with two keys, and an added model that an admin has loaded."""
    store = open_store()
    store.add_key("admin hash", Key("key_admin", "admin", admin=True, created=1))
    store.add_key("user hash", Key("key_user", "user", admin=False, created=2))
    store.add_model(ADDED)
    store.set_override("added", Override(ADDED.digest, loaded=True))
    return store


def write(store, statement, value=None):
    """Changes the database behind Control's back."""
    with store.engine.begin() as connection:
        connection.execute(text(statement), {"value": value})


def read(store, column, table):
    with store.engine.connect() as connection:
        return set(connection.scalars(text(f"SELECT CAST({column} AS TEXT) FROM {table}")))


async def listed(cluster, name):
    models = await cluster.admin(AdminCalls.list_models)
    return next(model for model in models if model["name"] == name)


async def unreadable_counts(cluster):
    metrics = {metric.name: metric for metric in await cluster.admin(AdminCalls.metrics)}
    samples = metrics["rayloom_unreadable_rows"].samples
    return {sample.labels["table"]: sample.value for sample in samples if sample.value}


async def test_a_model_with_an_unknown_key_is_reported_and_keys_are_still_revoked(
    cluster, store, caplog
):
    await cluster.start_control()
    write(store, "INSERT INTO added_models VALUES ('new', :value, 1)", '{"name": "new", "tp": 2}')
    store.revoke_key("key_user")
    for _ in range(3):
        await cluster.reread()
    view = await cluster.view()
    assert set(view.keys.by_hash) == {"admin hash"}
    assert set(view.models) == {"m", "added"}

    entry = await listed(cluster, "new")
    assert entry.keys() == (await listed(cluster, "m")).keys()
    assert (entry["state"], entry["added"]) == ("failed", True)
    assert "unknown key 'tp'" in entry["error"]
    assert await unreadable_counts(cluster) == {"added_models": 1}
    assert sum("unknown key 'tp'" in message for message in caplog.messages) == 1

    write(store, "UPDATE added_models SET config = :value WHERE name = 'new'", '{"name": "new"}')
    await cluster.reread()
    assert "new" in (await cluster.view()).models
    assert await unreadable_counts(cluster) == {}


@sqlite_only
@pytest.mark.parametrize(
    "damage",
    [
        """UPDATE added_models SET config = '{"name": "added", "load": "nightly"}'""",
        """UPDATE added_models SET config = '{"name": "another"}'""",
        """UPDATE added_models SET config = '{"name": '""",
        "UPDATE added_models SET config = '[]'",
        "UPDATE model_overrides SET options = 'nonsense'",
        """UPDATE model_overrides SET options = '{"max_prompt_tokens": "many"}'""",
        "UPDATE model_overrides SET min_replicas = 'two'",
        "UPDATE keys SET limits = 'null' WHERE name = 'user'",
        "UPDATE keys SET limits = '{' WHERE name = 'user'",
        "UPDATE keys SET weight = 0 WHERE name = 'user'",
        "UPDATE usage SET prompt_tokens = 'many'",
    ],
)
async def test_control_starts_beside_a_corrupt_row(cluster, store, damage):
    write_totals(store, {("gone", UsageScope(today(), "key_user", "m")): Usage(1, 2, 3)})
    write(store, damage)
    await cluster.start_control()
    view = await cluster.view()
    assert "admin hash" in view.keys.by_hash
    assert view.models["m"].state == "loading"
    assert await unreadable_counts(cluster) == {damage.split()[1]: 1}


@sqlite_only
@pytest.mark.parametrize(
    "changes",
    [
        [
            f"UPDATE added_models SET config = '{NEWER_ENTRY}'",
            "UPDATE model_overrides SET config_digest = 'of the newer entry'",
        ],
        ["UPDATE model_overrides SET options = 'nonsense'"],
    ],
    ids=["entry", "override"],
)
async def test_a_running_model_outlives_its_row_and_a_restart_of_control(cluster, store, changes):
    await cluster.start_control()
    app = await cluster.app_of("added")
    apps = set(cluster.apps)
    for change in changes:
        write(store, change)
    rows = read(store, "config", "added_models"), read(store, "options", "model_overrides")
    for next_step in (cluster.reread, cluster.start_control):
        await next_step()
        await cluster.report("added", "replica", "serving")
        status = (await cluster.view()).models["added"]
        assert (status.state, status.versions, cluster.apps) == ("serving", {app: 1}, apps)
        assert "cannot read" in (await listed(cluster, "added"))["error"]
    assert rows == (
        read(store, "config", "added_models"),
        read(store, "options", "model_overrides"),
    )


@sqlite_only
async def test_only_an_explicit_removal_touches_an_unreadable_model(cluster, store):
    write(store, "UPDATE added_models SET config = :value", NEWER_ENTRY)
    await cluster.start_control()
    refusals = [
        await cluster.admin(AdminCalls.add_model, ADDED),
        await cluster.admin(AdminCalls.load_model, "added", None, None, {}),
        await cluster.admin(AdminCalls.unload_model, "added"),
    ]
    assert [code_of(refusal) for refusal in refusals] == [(409, "model_unreadable")] * 3
    assert read(store, "config", "added_models") == {NEWER_ENTRY}
    assert await cluster.admin(AdminCalls.remove_model, "added") is True
    assert read(store, "config", "added_models") == set()


async def test_an_unknown_load_option_is_ignored_and_kept(cluster, store):
    options = {"max_prompt_tokens": 9, "adapter": "legal"}
    store.set_override("m", Override(CONFIGURED.digest, loaded=True, options=options))
    await cluster.start_control()
    assert (await cluster.view()).models["m"].load_options == LoadOptions(max_prompt_tokens=9)
    assert "'adapter'" in (await listed(cluster, "m"))["error"]
    assert await cluster.admin(AdminCalls.unload_model, "m") is True
    assert (await cluster.view()).models["m"].state == "unloaded"
    assert read(store, "options", "model_overrides") == {"{}", json.dumps(options)}

    await cluster.start_control({"name": "m", "max_context": 100})
    assert read(store, "name", "model_overrides") == {"added", "m"}


async def test_a_key_with_an_unknown_limit_is_refused_and_can_be_revoked(cluster, store):
    await cluster.start_control()
    write(store, "UPDATE keys SET limits = :value WHERE name = 'user'", '{"networks": []}')
    await cluster.reread()
    keys = (await cluster.view()).keys
    assert (set(keys.by_hash), set(keys.unreadable)) == ({"admin hash"}, {"user hash"})
    _, user = await cluster.admin(AdminCalls.list_keys)
    assert "unknown key 'networks'" in user.error
    refusal = await cluster.admin(AdminCalls.change_key, "key_user", {"name": "other"})
    assert code_of(refusal) == (409, "key_unreadable")
    assert await cluster.admin(AdminCalls.revoke_key, "key_user") is None
    assert [key.id for key in await cluster.admin(AdminCalls.list_keys)] == ["key_admin"]


def test_changing_a_key_keeps_a_limit_that_was_added_since_control_read_it(open_store):
    store = open_store()
    store.add_key("hash", Key("key", "name", False, KeyLimits(max_concurrent=1), created=1))
    write(store, "UPDATE keys SET limits = :value", '{"max_concurrent": 1, "budget": 5}')
    store.change_key("key", {"max_concurrent": None, "tokens_per_day": 7})
    assert read(store, "limits", "keys") == {'{"budget": 5, "tokens_per_day": 7}'}


async def test_control_restarts_on_a_schema_that_a_newer_release_has_added_to(cluster, store):
    write(store, "ALTER TABLE keys ADD COLUMN team VARCHAR")
    write(store, "CREATE TABLE projects (id VARCHAR)")
    write(store, "UPDATE rayloom_schema SET version_num = '999'")
    await cluster.start_control()
    key, _ = await cluster.admin(AdminCalls.create_key, "third", False, KeyLimits(), 1)
    assert key in (await cluster.view()).keys.by_hash.values()
    assert read(store, "version_num", "rayloom_schema") == {"999"}


@sqlite_only
async def test_control_starts_when_another_release_saved_what_it_cannot_load(cluster, store):
    # In pickle's text form, this names a class from a module that does not exist.
    from_another_release = b"cdeployments.gone\nTotals\n."
    for name in ("metrics", "entries", "versions"):
        cluster.shared_state.target.save(Writer(APP, "earlier"), name, from_another_release)
    await cluster.start_control()
    assert set((await cluster.view()).models) == {"m", "added"}
