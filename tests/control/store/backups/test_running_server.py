"""A restore under a server that goes on using the database."""

import gzip
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from deployments.contracts.audit import Attempt, Outcome
from deployments.contracts.keys import Key
from deployments.contracts.usage import Usage, UsageScope
from deployments.control.store.audit_log import add_outcomes
from deployments.control.store.backups import restoring, write_ahead_log
from deployments.control.store.record_queries import RecordQueries
from deployments.control.store.usage_queries import read_days, write_totals
from tests.control.store.backups import JOB, KINDS, back_up, journal_entry, restore, store_at
from tests.support.databases import connected, contents, execute
from tests.support.server import eventually


@pytest.mark.anyio
async def test_control_follows_a_restore_and_never_runs_keyless_again(
    cluster, filled, empty, monkeypatch
):
    keyless = empty()
    with store_at(keyless):
        keyless_backup = back_up(keyless)
    url = filled()
    with_keys = back_up(url)
    monkeypatch.setenv("RAYLOOM_DATABASE_URL", url)
    await cluster.start_control()

    assert restore(url, keyless_backup, replace=True).lacks_admin_key
    await cluster.reread()
    view = await cluster.view()
    assert (view.keys.by_hash, set(view.models)) == ({}, {"m"})
    await cluster.start_control()
    assert (await cluster.view()).keys.ever_had_key

    assert not restore(url, with_keys, replace=True).lacks_admin_key
    await cluster.reread()
    view = await cluster.view()
    assert set(view.keys.by_hash) == {"admin hash", "user hash"}
    assert "added" in view.models


@pytest.mark.parametrize("kind", KINDS)
def test_a_revoked_key_stays_revoked_and_a_newer_key_is_gone(filled, kind):
    url = filled(kind)
    backup = back_up(url)
    with store_at(url) as server:
        server.revoke_key("key_user")
        server.add_key("newer hash", Key("key_newer", "newer", admin=False, created=3))
        assert restore(url, backup, replace=True).still_revoked == 1
        assert set(server.read_state().keys) == {"admin hash"}


@pytest.mark.parametrize("kind", KINDS)
def test_a_restore_erases_nothing_from_the_audit_log(filled, kind):
    lost, earlier, later = (
        Outcome(Attempt("key_admin", "admin", None, action, None), 200)
        for action in ("lost", "earlier", "later")
    )
    url = filled(kind)
    with store_at(url) as server:
        add_outcomes(server.engine, [lost, earlier])
        backup = back_up(url)
        add_outcomes(server.engine, [later])
    execute(url, "DELETE FROM audit_log WHERE action = 'lost'")
    restore(url, backup, replace=True)
    actions = sorted(row["action"] for row in contents(url)["audit_log"])
    assert actions == ["earlier", "later", "lost"]


def test_an_ingress_writes_its_total_again_and_nothing_counts_twice(filled):
    url = filled()
    row = ("ingress", UsageScope("2026-01-02", "key_user", "m"))
    with store_at(url) as server:
        write_totals(server, {row: Usage(1, 10)})
        backup = back_up(url)
        write_totals(server, {row: Usage(2, 20)})
        restore(url, backup, replace=True)
        assert read_days(server, ["2026-01-02"])[0] == {row: Usage(1, 10)}
        write_totals(server, {row: Usage(3, 30)})
        assert read_days(server, ["2026-01-02"])[0] == {row: Usage(3, 30)}


@pytest.mark.parametrize("kind", KINDS)
def test_a_job_that_is_ahead_of_the_backup_is_stopped_and_leaves_no_gap(filled, kind):
    url = filled(kind)
    backup = back_up(url)
    with store_at(url) as server:
        records = RecordQueries(server.engine)
        restore(url, backup, replace=True)
        assert records.append(journal_entry(2), 2, ["third"], [JOB])
        restore(url, backup, replace=True)
        assert not records.append(journal_entry(3), 3, ["fourth"], [JOB])
    found = contents(url)
    assert [row["state"] for row in found["records"]] == ["lost"]
    assert [row["sequence"] for row in found["record_events"]] == [0, 1]


@pytest.mark.parametrize("kind", KINDS)
def test_a_server_reads_the_old_rows_until_the_restore_ends(filled, kind, monkeypatch):
    url = filled(kind)
    backup = back_up(url)
    insert_rows = restoring.insert_rows
    seen = []
    with store_at(url) as server:
        server.change_key("key_user", {"name": "since"})

        def read_and_insert(*arguments):
            seen.append(server.read_state().keys["user hash"].name)
            return insert_rows(*arguments)

        monkeypatch.setattr(restoring, "insert_rows", read_and_insert)
        restore(url, backup, replace=True)
        assert set(seen) == {"since"}
        assert server.read_state().keys["user hash"].name == ""


def test_a_first_backup_waits_for_a_write_under_way_on_sqlite(filled, monkeypatch):
    url = filled()
    with connected(url) as server:
        server.execute("BEGIN IMMEDIATE")
        server.execute("UPDATE keys SET name = 'written meanwhile'")
        clock = SimpleNamespace(monotonic=lambda: 0, sleep=lambda seconds: server.commit())
        monkeypatch.setattr(write_ahead_log, "time", clock)
        assert b"written meanwhile" in gzip.decompress(back_up(url))


def test_a_restore_gives_way_to_a_write_under_way_and_keeps_its_revocation(filled):
    url = filled("postgresql")
    backup = back_up(url)
    waiting = "SELECT 1 FROM pg_locks WHERE NOT granted AND relation = 'keys'::regclass"
    with ThreadPoolExecutor(1) as pool, connected(url) as server:
        # However slow the machine is, only the restore can then end the deadlock below.
        server.execute("SET deadlock_timeout = '1h'")
        with server.transaction():
            server.execute("UPDATE keys SET revoked = 1 WHERE id = 'key_user'")
            restored = pool.submit(restore, url, backup, replace=True)
            eventually(lambda: server.execute(waiting).fetchone())
            server.execute("DELETE FROM facts WHERE name = 'other'")
        assert restored.result().still_revoked == 1
