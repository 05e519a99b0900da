"""The audit log, through a real ingress and the real Control on each kind of database."""

import asyncio
import re
from dataclasses import replace
from types import SimpleNamespace

import pytest
from sqlalchemy import text

from deployments.config import AliasConfig, ModelConfig
from deployments.contracts.actors import AdminCalls
from deployments.contracts.audit import MOST_DENIALS_A_DAY, Attempt, AuditFilter, Outcome
from deployments.contracts.calls import Call
from deployments.contracts.keys import hash_key
from deployments.control.store import audit_log
from deployments.control.store.audit_capture import current_attempt
from tests.support.databases import contents
from tests.support.ingress import ADMIN, USER, running_ingress

pytestmark = pytest.mark.anyio

ALIAS = {"name": "chat", "targets": [{"model": "m"}]}
ATTEMPT = Attempt("key_admin", "admin", None, "test", None)


@pytest.fixture
async def server(cluster, open_store, monkeypatch):
    monkeypatch.setenv("RAYLOOM_ADMIN_KEYS", "admin")
    await cluster.start_control({"name": "m", "load": "manual", "max_replicas": 2})
    control = cluster.control
    # No ingress reports to this Control, so it would wait for the silent one to be lost.
    monkeypatch.setattr(control._state.ingresses, "wait_until_all_synced", lambda: asyncio.sleep(0))

    def handle(method):
        return SimpleNamespace(remote=lambda *arguments: asyncio.ensure_future(method(*arguments)))

    async with running_ingress() as ingress:
        ingress.control.administer = handle(control.administer)
        ingress.control.audit = handle(control.audit)
        ingress.http.headers.update(ADMIN)
        yield ingress
    control._background.cancel()


async def entries(server, **query):
    reply = await server.http.get("/admin/audit", params=query)
    return reply.raise_for_status().json()["data"]


async def test_a_change_has_its_old_and_new_values(server):
    body = {"name": "app", "tokens_per_day": 5}
    key = (await server.http.post("/admin/keys", json=body)).json()
    await server.http.post(f"/admin/keys/{key['id']}", json={"tokens_per_day": None, "weight": 2})
    changed, created = await entries(server)
    assert (created["key_id"], created["key_name"]) == ("key_admin", "admin")
    assert (created["action"], created["target"]) == ("create_key", key["id"])
    assert (created["status"], created["request"]) == (200, body)
    assert created["changes"][0]["old"] is None
    assert created["changes"][0]["new"].items() >= body.items()
    old = {"tokens_per_day": 5, "weight": 1}
    new = {"tokens_per_day": None, "weight": 2}
    assert changed["changes"] == [{"table": "keys", "id": key["id"], "old": old, "new": new}]


async def test_the_old_values_of_a_configured_model_are_the_files(server):
    (await server.http.patch("/admin/models/m", json={"max_replicas": 3})).raise_for_status()
    await server.http.post("/api/v1/unload", json={"model_name": "m"})
    unloaded, changed = await entries(server)
    (change,) = changed["changes"]
    assert (change["old"], change["new"]) == ({"max_replicas": 2}, {"max_replicas": 3})
    assert (unloaded["action"], unloaded["target"]) == ("unload_model", "m")
    assert unloaded["changes"][0]["new"]["loaded"] is False


async def test_teams_and_rotation(server, database):
    team = (await server.http.post("/admin/teams", json={"name": "search"})).json()["id"]
    budget = {"amount": 0.1, "period": "day"}
    await server.http.post(f"/admin/teams/{team}", json={"budget": budget})
    body = {"name": "app", "team": team, "key": "hunter2" * 5, "metadata": {"apiKey": "hunter2"}}
    key_id = (await server.http.post("/admin/keys", json=body)).json()["id"]
    assert (await server.http.post("/admin/keys", json=body)).status_code == 409
    secret = (await server.http.post(f"/admin/keys/{key_id}/rotate")).json()["key"]
    await server.http.delete(f"/admin/teams/{team}")
    kept, rotated, _, _, changed, created = await entries(server)
    assert (created["action"], created["target"]) == ("create_team", team)
    assert changed["changes"][0]["new"] == {"budget": budget}
    assert [change["new"] for change in rotated["changes"]] == [{"secret": "[redacted]"}]
    assert (kept["target"], kept["error"]) == (team, "team_has_keys")
    for each in ("hunter2", hash_key(body["key"]), secret, hash_key(secret)):
        assert each not in str(contents(database)["audit_log"])


async def test_a_disabled_key_is_a_known_one():
    async with running_ingress() as ingress:
        keys = ingress.control.keys
        keys[hash_key("admin")] = replace(keys[hash_key("admin")], disabled=True)
        await ingress.control.wait_for_syncs(2)
        await ingress.http.post("/admin/keys", headers=ADMIN)
    (outcome,) = ingress.control.outcomes
    assert (outcome.attempt.key_id, outcome.error) == ("key_admin", "key_disabled")


async def test_an_upsert_a_removal_and_a_refusal_by_control_each_get_an_entry(server):
    await server.http.post("/admin/aliases", json=ALIAS)
    await server.http.post("/admin/aliases", json=ALIAS | {"fallbacks": ["m"]})
    await server.http.delete("/admin/aliases/chat")
    await server.http.post("/admin/aliases", json=ALIAS | {"name": "m"})
    refused, removed, replaced, _ = await entries(server)
    assert replaced["changes"][0]["new"] == {"fallbacks": ["m"]}
    assert (removed["target"], removed["changes"][0]["new"]) == ("chat", None)
    assert (refused["target"], refused["status"], refused["error"]) == ("m", 409, "model_exists")
    assert refused["changes"] == []


async def test_every_admin_route_that_is_not_a_listing_is_audited(server):
    expected = []
    for route in server.app.routes:
        (method,) = route.methods
        path = re.sub(r"{.*?}", "x", route.path)
        is_listing = method == "GET" and path.startswith("/admin/")
        if is_listing or not re.fullmatch(r"/admin/.*|/flush_cache|.*/(pull|load|unload)", path):
            continue
        reply = await server.http.request(method, path, headers=USER)
        expected.append((route.name, "key_user", reply.status_code))
    logged = [(each["action"], each["key_id"], each["status"]) for each in await entries(server)]
    assert logged[::-1] == expected
    # An action is its handler's name, and operators filter by it.
    assert {action for action, _, _ in logged} >= {
        *("create_key", "change_key", "revoke_key", "set_alias", "remove_alias", "flush_cache"),
        *("add_model", "change_model", "load_model", "unload_model", "remove_model", "pull_model"),
        *("add_adapter", "remove_adapter", "rotate_key"),
        *("create_team", "change_team", "delete_team"),
    }


async def test_no_secret_is_stored(server, database):
    key = (await server.http.post("/admin/keys", json={"name": "app"})).json()
    source = "https://me:hunter2/x@example.com/weights?signature=hunter2"
    requests = [
        ("DELETE", "/admin/keys/hunter2", None),
        ("DELETE", f"/admin/models/{key['key']}%00", None),
        ("POST", "/admin/keys", {"name": "app", "weight": "hunter2", "hunter2": 1}),
        ("POST", "/admin/adapters", {"name": "a", "model": "m", "source": source}),
        ("POST", "/admin/adapters", {"name": "b", "model": "missing", "source": source}),
        ("POST", "/admin/adapters", {"name": "c", "model": "m", "source": "me:hunter2@host/c"}),
        ("PATCH", "/admin/models/m", {"max_replicas": "hunter2"}),
        ("PATCH", "/admin/models/m", {"sampling": {"hf_token": "hunter2"}}),
    ]
    for method, path, body in requests:
        await server.http.request(method, path, json=body)
    stored = contents(database)["audit_log"]
    assert len(stored) == 1 + len(requests)
    for secret in ("hunter2", key["key"], hash_key(key["key"])):
        assert secret not in str(stored)


async def test_a_change_and_its_entry_are_stored_together_or_not_at_all(server, cluster, database):
    state = cluster.control._state
    adapters = [{"name": "taken", "source": "/a"}]
    first, second = (ModelConfig(name=name, load="manual", adapters=adapters) for name in "ab")
    await state.store.run(lambda store: store.add_model(first))
    token = current_attempt.set(ATTEMPT)
    # This inserts the model, finds its adapter's name taken, and rolls back.
    assert not await state.store.run(lambda store: store.add_model(second))
    current_attempt.reset(token)
    assert contents(database)["audit_log"] == []

    # An ingress that dies before it has replied leaves the change without a status.
    await cluster.control.administer(Call(AdminCalls.set_alias, AliasConfig(**ALIAS)), ATTEMPT)
    (entry,) = await entries(server)
    assert (entry["target"], entry["status"]) == ("chat", None)

    with state.store._store.engine.begin() as connection:
        connection.execute(text("DROP TABLE audit_log"))
    assert (await server.http.delete("/admin/aliases/chat")).status_code == 503
    assert len(contents(database)["aliases"]) == 1


async def test_pages_and_filters(server):
    for name in "abc":
        await server.http.delete(f"/admin/aliases/{name}")
    await server.http.get("/flush_cache", headers=USER)
    await server.http.get("/flush_cache", headers={"x-api-key": "unknown"})
    page = (await server.http.get("/admin/audit?limit=2")).json()
    assert [entry["target"] for entry in page["data"]] == [None, "c"] and page["has_more"]
    assert [entry["target"] for entry in await entries(server, after=page["last_id"])] == ["b", "a"]
    for query, count in [
        ({"key_id": "key_user"}, 1),
        ({"action": "remove_alias"}, 3),
        ({"target": "b", "status": 404}, 1),
        ({"start": "0001-01-01", "end": "9999-12-31"}, 4),
        ({"end": "2020-01-01"}, 0),
        ({"start": "9999-01-01"}, 0),
    ]:
        assert len(await entries(server, **query)) == count, query
    for bad in ("limit=0", "after=x", "target=%00", "start=soon", "who=me"):
        assert (await server.http.get(f"/admin/audit?{bad}")).status_code == 400


async def test_a_flood_of_denied_attempts_is_one_call_to_control(monkeypatch):
    monkeypatch.setattr("deployments.ingress.cluster.audit._SEND_INTERVAL_S", 3600)
    async with running_ingress() as ingress:
        for _ in range(MOST_DENIALS_A_DAY + 20):
            await ingress.http.post("/admin/keys", headers=USER)
        assert ingress.control.outcomes == []
    assert [each.count for each in ingress.control.outcomes] == [1] * MOST_DENIALS_A_DAY + [20]


def test_a_key_without_rights_leaves_a_bounded_number_of_entries(open_store, monkeypatch):
    monkeypatch.setattr(audit_log, "MOST_DENIALS_A_DAY", 3)
    engine = open_store().engine

    def deny(day, count):
        start = day * 86400
        times = [start + offset + 10 * count for offset in range(count)]
        attempts = [replace(ATTEMPT, time=at, id=f"{audit_log._lowest_id(at)}0") for at in times]
        audit_log.add_outcomes(engine, [Outcome(attempt, 403) for attempt in attempts])
        found, _ = audit_log.read_page(engine, AuditFilter(100))
        return [entry["count"] for entry in found]

    assert deny(day=1, count=2) == [1, 1]
    assert deny(day=1, count=4) == [3, 1, 1, 1]
    assert deny(day=1, count=5) == [8, 1, 1, 1]
    assert deny(day=2, count=1) == [1, 8, 1, 1, 1]
    assert deny(day=100, count=1) == [1]
