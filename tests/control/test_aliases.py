"""Aliases in the real Control and database."""

import asyncio

import pytest
from sqlalchemy import text

from deployments.config import AdapterConfig, AliasConfig, ModelConfig
from deployments.contracts.actors import AdminCalls
from deployments.control import loops
from tests.control.cluster import code_of, until

pytestmark = pytest.mark.anyio
sqlite_only = pytest.mark.parametrize("database", ["sqlite"], indirect=True)

MODELS = [{"name": name, "load": "manual"} for name in "ab"]


@pytest.fixture(autouse=True)
def store(open_store, monkeypatch):
    monkeypatch.setattr(loops, "POLL_INTERVAL_S", 0.002)
    return open_store()


def alias(target, name="chat", **fields):
    return AliasConfig(name=name, targets=[{"model": target}], **fields)


async def call(cluster, method, *arguments):
    task = asyncio.create_task(cluster.admin(method, *arguments))

    async def is_done():
        return await cluster.view() and task.done()

    await until(is_done)
    return task.result()


async def in_force(cluster):
    return list((await cluster.view()).aliases.values())


async def test_an_alias_is_set_replaced_kept_and_removed(cluster):
    await cluster.start_control(*MODELS)
    await call(cluster, AdminCalls.set_alias, alias("a"))
    assert await call(cluster, AdminCalls.set_alias, alias("b", fallbacks=["a"])) == {
        "name": "chat",
        "targets": [{"model": "b", "weight": 1}],
        "fallbacks": ["a"],
        "added": True,
        "error": None,
    }
    await cluster.start_control(MODELS[1])
    assert await in_force(cluster) == [alias("b", fallbacks=["a"])]
    (listed,) = await cluster.admin(AdminCalls.list_aliases)
    assert listed["error"] == "There is no model 'a'."
    await call(cluster, AdminCalls.remove_alias, "chat")
    assert await in_force(cluster) == []
    assert code_of(await call(cluster, AdminCalls.remove_alias, "chat")) == (404, "alias_not_found")


@sqlite_only
async def test_an_admins_alias_replaces_the_files_until_it_is_removed_or_the_file_edited(cluster):
    await cluster.start_control(*MODELS, aliases=[alias("a")])
    await call(cluster, AdminCalls.set_alias, alias("b"))
    await call(cluster, AdminCalls.remove_alias, "chat")
    assert await in_force(cluster) == [alias("a")]
    refusal = await call(cluster, AdminCalls.remove_alias, "chat")
    assert code_of(refusal) == (409, "alias_is_configured")

    await call(cluster, AdminCalls.set_alias, alias("b"))
    await cluster.start_control(*MODELS, aliases=[alias("a")], log_level="error")
    assert await in_force(cluster) == [alias("b")]
    await cluster.start_control(*MODELS, aliases=[alias("a", fallbacks=["b"])])
    assert await in_force(cluster) == [alias("a", fallbacks=["b"])]


@sqlite_only
async def test_names_must_exist_and_must_not_clash(cluster):
    await cluster.start_control(*MODELS, aliases=[alias("a")])
    for method, *arguments, expected in [
        (AdminCalls.set_alias, alias("typo", name="new"), (404, "model_not_found")),
        (AdminCalls.set_alias, alias("a", name="new", fallbacks=["c"]), (404, "model_not_found")),
        (AdminCalls.set_alias, alias("chat", name="new"), (400, "invalid_value")),
        (AdminCalls.set_alias, alias("a", name="b"), (409, "model_exists")),
        (AdminCalls.add_model, ModelConfig(name="chat"), (409, "model_exists")),
        (
            AdminCalls.add_adapter,
            "a",
            AdapterConfig(name="chat", source="/"),
            (409, "model_exists"),
        ),
    ]:
        assert code_of(await call(cluster, method, *arguments)) == expected


@sqlite_only
async def test_an_alias_outlives_a_row_that_a_newer_release_has_rewritten(cluster, store):
    await cluster.start_control(*MODELS)
    await call(cluster, AdminCalls.set_alias, alias("a"))
    with store.engine.begin() as connection:
        connection.execute(text("""UPDATE aliases SET config = '{"name": "chat", "mirror": 1}'"""))
    await cluster.reread()
    assert await in_force(cluster) == [alias("a")]
    (listed,) = await cluster.admin(AdminCalls.list_aliases)
    assert "cannot read" in listed["error"]
