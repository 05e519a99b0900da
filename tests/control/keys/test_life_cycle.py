"""Expiry, disabling, metadata, rotation and import, from the route to the database and back."""

import asyncio
import pickle
import time

import pytest

from deployments.contracts.failures import RequestError
from tests.control.keys.conftest import ADMIN_SECRET

pytestmark = pytest.mark.anyio

HOUR = 3600
WRONG = (401, "invalid_api_key")
IMPORTED = "sk-Xq3vT8mLw0pZr5NcYb7HdK"


async def test_expiry_and_a_grace_period_end_while_control_is_away(server):
    _, expiring = await server.new_key(expires_at=time.time() + HOUR)
    key_id, old = await server.new_key()
    new = (await server.admin("POST", f"keys/{key_id}/rotate", grace_s=HOUR))["key"]
    away = asyncio.Event()

    async def no_answer(report):
        away.set()
        raise TimeoutError

    server.ingress.control.sync.remote = no_answer
    await away.wait()
    assert [await server.outcome(each) for each in (expiring, old, new)] == ["ok"] * 3
    server.seconds_ahead = 2 * HOUR
    outcomes = [await server.outcome(each) for each in (expiring, old, new)]
    assert outcomes == [(401, "key_expired"), WRONG, "ok"]


@pytest.mark.parametrize(
    ("lock", "unlock", "code"),
    [
        ({"disabled": True}, {"disabled": False}, "key_disabled"),
        ({"expires_at": 0}, {"expires_at": None}, "key_expired"),
    ],
)
async def test_a_lockout_holds_for_each_secret_and_for_jobs_until_undone(
    server, lock, unlock, code
):
    key_id, old = await server.new_key()
    new = (await server.admin("POST", f"keys/{key_id}/rotate", grace_s=HOUR))["key"]
    await server.admin("POST", f"keys/{key_id}", **lock)
    assert [await server.outcome(each) for each in (old, new)] == [(401, code)] * 2
    with pytest.raises(RequestError) as refused:
        await server.authenticator.key_by_id(key_id)
    # Without a time to retry after, an adopted job fails at once.
    assert (refused.value.failure.code, refused.value.failure.retry_after_s) == (code, None)
    await server.admin("POST", f"keys/{key_id}", **unlock)
    assert await server.outcome(old) == "ok"
    assert (await server.authenticator.key_by_id(key_id)).id == key_id


async def test_a_rotation_keeps_the_key_and_can_cut_an_earlier_grace_period_short(server):
    key_id, first = await server.new_key(tokens_per_day=5)
    listed = await server.admin("GET", "keys")
    second = (await server.admin("POST", f"keys/{key_id}/rotate", grace_s=HOUR))["key"]
    assert await server.caller(first) == await server.caller(second)
    assert await server.admin("GET", "keys") == listed
    third = await server.admin("POST", f"keys/{key_id}/rotate")
    server.seconds_ahead = -HOUR
    assert third["id"] == key_id
    assert [await server.outcome(each) for each in (first, second)] == [WRONG] * 2
    await server.admin("POST", f"keys/{key_id}/rotate", grace_s=HOUR)
    assert [await server.outcome(each) for each in (second, third["key"])] == [WRONG, "ok"]
    await server.admin("DELETE", f"keys/{key_id}")
    assert await server.outcome(third["key"]) == WRONG
    await server.refused(404, "POST", f"keys/{key_id}/rotate")


async def test_fields_come_back_as_given_and_a_revoked_key_can_still_be_listed(server):
    fields = {
        "metadata": {"owner": "Zoë\0", "cost center": 42, "tags": [None, 1.5]},
        "budget": {"amount": 123456789.000001, "period": "month"},
        "tokens_per_minute": 7,
        "storage_mb": 0.5,
        "expires_at": 4_000_000_000,
    }
    key_id, secret = await server.new_key(**fields)
    limits = (await server.caller(secret)).limits
    assert (str(limits.budget.amount), limits.max_concurrent) == ("123456789.000001", 9)
    assert fields.items() <= (await server.admin("POST", f"keys/{key_id}", name="new")).items()
    cleared = await server.admin("POST", f"keys/{key_id}", metadata=None, budget=None)
    assert (cleared["metadata"], cleared["budget"], cleared["storage_mb"]) == ({}, None, 0.5)
    await server.admin("DELETE", f"keys/{key_id}")
    assert len((await server.admin("GET", "keys"))["data"]) == 1
    _, revoked = (await server.admin("GET", "keys?include_revoked=true"))["data"]
    assert revoked["revoked"]
    assert revoked | {"revoked": None} == cleared


async def test_a_bad_field_is_named(server):
    for param, value in [
        ("expires_at", 1_900_000_000_000),
        ("expires_at", True),
        ("metadata", {"a": "x" * 4096}),
        ("metadata", ["a"]),
        ("budget", {"amount": 123456789012.123456, "period": "day"}),
        ("team", "team_unknown"),
    ]:
        error = await server.refused(400, "POST", "keys", name="k", **{param: value})
        assert error["param"].startswith(param)
    key_id, _ = await server.new_key()
    await server.refused(400, "POST", f"keys/{key_id}/rotate", grace_s=-1)


async def test_an_imported_secret_works_and_is_never_shown_or_sent_on(server, cluster, caplog):
    calls = []

    async def note_and_answer(call):
        calls.append(call)
        return await cluster.control.administer(call)

    server.ingress.control.answer = note_and_answer
    caplog.set_level("DEBUG")
    replies = [await server.send("POST", "keys", name="k", key=f"{IMPORTED}\n")]
    assert "warnings" not in replies[0].json()
    assert await server.outcome(IMPORTED) == "ok"
    bad_values = (IMPORTED[:15], f"{IMPORTED} x", f"{IMPORTED}é", IMPORTED * 30, [IMPORTED], 10**20)
    for value in bad_values:
        replies.append(await server.send("POST", "keys", name="k", key=value))
    replies.append(await server.send("POST", "keys", key=IMPORTED))
    replies.append(await server.send("POST", "keys", name="k", secret=IMPORTED))
    replies.append(await server.send("POST", f"keys/{replies[0].json()['id']}", key=IMPORTED))
    assert {reply.status_code for reply in replies[1:]} == {400}
    shown = "".join(reply.text for reply in replies) + caplog.text + str(pickle.dumps(calls))
    assert IMPORTED[:15] not in shown
    assert str(10**20) not in shown


async def test_a_secret_that_any_key_has_or_had_cannot_be_imported(server):
    rotated_id, rotated_out = await server.new_key()
    current = (await server.admin("POST", f"keys/{rotated_id}/rotate"))["key"]
    revoked_id, revoked = await server.new_key()
    await server.admin("DELETE", f"keys/{revoked_id}")
    for secret in (current, rotated_out, revoked, ADMIN_SECRET):
        error = await server.refused(409, "POST", "keys", name="k", key=secret)
        assert error["code"] == "key_exists"


async def test_probable_mistakes_get_warnings(server):
    models = ["llama", "Lama", "other"]
    created = await server.admin(
        "POST", "keys", name="k", models=models, expires_at=1, key="a" * 40
    )
    near, far, expired, weak = created["warnings"]
    assert near.endswith("named 'Lama'; the nearest is 'llama'.")
    assert far.endswith("named 'other'.")
    assert "expired" in expired
    assert "guess" in weak
    changes = {"models": ["other"], "expires_at": None}
    assert (await server.admin("POST", f"keys/{created['id']}", **changes))["warnings"] == [far]
    assert (await server.admin("POST", "teams", name="t", models=["other"]))["warnings"] == [far]


async def test_one_admin_key_stays_that_nothing_can_lock_out(server, cluster, monkeypatch):
    lockouts = ({"disabled": True}, {"expires_at": 2**32}, {"team": await server.new_team()})
    key_id, server.secret = await server.new_key(admin=True)
    for lockout in lockouts:
        await server.new_key(admin=True, **lockout)
    monkeypatch.delenv("RAYLOOM_ADMIN_KEYS")
    await cluster.control._state.keys.reread_configured()
    for lockout in lockouts:
        error = await server.refused(409, "POST", f"keys/{key_id}", **lockout)
        assert error["code"] == "last_admin_key"
    await server.admin("POST", f"keys/{key_id}", name="boss", disabled=False, team=None)
    await server.new_key(admin=True)
    assert (await server.admin("POST", f"keys/{key_id}", disabled=True))["disabled"]
