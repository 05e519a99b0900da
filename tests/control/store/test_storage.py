"""Each key's count of stored bytes, against the rows themselves."""

from collections import Counter
from dataclasses import replace

import pytest
from sqlalchemy import event

from deployments.contracts.failures import RequestError
from deployments.contracts.keys import Key
from deployments.contracts.records import JournalEntry, Lease, Record
from deployments.contracts.storage import MIB, Quota, StorageUse
from deployments.contracts.usage import Usage
from deployments.control.store import storage
from deployments.control.store.database import connect, database_url, migrate
from deployments.control.store.record_queries import RecordQueries
from tests.control.store.backups import back_up, restore
from tests.support.databases import contents, execute

THREAD = Record("thread", "thread", "key", {"text": "é" * 100}, context=["input"])
OLD_RELEASE_ADDS = (
    "INSERT INTO records (id, kind, key_id, position, state, event_count, body, edits, context) "
    "VALUES ('{}', 'response', 'key', 1, 'done', 0, '{{}}', '{{}}', 'null')"
)


def entry(record, position):
    return JournalEntry(Lease(record.id, "holder"), position, "[]", "key", "m", Usage())


def assert_counts_are_right(database):
    rows = contents(database)
    owners = {row["id"]: row["key_id"] for row in rows["records"]}
    stored = Counter()
    for row in rows["records"]:
        stored[row["key_id"]] += len(row["body"] + row["edits"] + row["context"])
    for row in rows["record_events"]:
        stored[owners[row["record_id"]]] += len(row["event"])
    assert {row["key_id"]: row["bytes"] for row in rows["storage_totals"] if row["bytes"]} == stored


def test_the_count_follows_every_kind_of_write(open_store, database):
    records = RecordQueries(open_store().engine)
    first, second = (
        Record(name, "run", "key", {}, state="running", parent="thread") for name in "ab"
    )
    message = Record("message", "message", "key", {"text": "Hi"}, parent="thread")
    ended = replace(first, state="done")
    writes = [
        lambda: records.add([THREAD, Record("other", "thread", "other key", {})]),
        lambda: records.add([THREAD]),
        lambda: records.edit("key", "thread", "thread", {"more": "text"}),
        lambda: records.add([first], job=entry(first, 0)),
        lambda: records.append(entry(first, 1), 0, ["one", "two"], [ended, message]),
        lambda: records.add([second], job=entry(second, 0)),
        lambda: (
            records.append(entry(second, 1), 0, ["three"], [second])
            and records.cancel("key", "run", "b")
        ),
        lambda: records.remove("key", "thread", "thread"),
        lambda: records.add([THREAD], keep_s=-1) and not records.sweep(end_leases=False),
    ]
    for write in writes:
        assert write()
        assert_counts_are_right(database)
    assert records.storage_use(Quota("key", None)) == StorageUse(0, 0)


def test_what_does_not_fit_is_not_stored_but_a_repeat_and_a_shrinking_edit_pass(open_store):
    records = RecordQueries(open_store().engine)
    quota = Quota("key", 1000 / MIB)
    assert records.add([THREAD], quota=quota)
    records.edit("key", "thread", "thread", {"note": "x" * 100}, quota)
    with pytest.raises(RequestError, match="storage_quota_exceeded"):
        records.add([replace(THREAD, id="second")], quota=quota)
    with pytest.raises(RequestError, match="storage_quota_exceeded"):
        records.edit("key", "thread", "thread", {"note": "x" * 1000}, quota)
    assert records.get("key", "thread", "second") is None
    lowered = Quota("key", 1 / MIB)
    assert records.add([THREAD], quota=lowered)
    assert records.edit("key", "thread", "thread", {"note": ""}, lowered)


@pytest.mark.unmigrated
def test_records_from_before_the_migration_are_counted(open_store, database):
    engine = connect(database_url())
    migrate(engine, "5")
    engine.dispose()
    execute(
        database, OLD_RELEASE_ADDS.format("a"), "INSERT INTO record_events VALUES ('a', 0, '1')"
    )
    open_store()
    assert_counts_are_right(database)


def test_a_recount_corrects_what_an_older_release_has_done(open_store, database, monkeypatch):
    monkeypatch.setattr(storage, "_IDS_PER_RECOUNT", 2)
    records = RecordQueries(open_store().engine)
    records.add([replace(THREAD, id=name) for name in ("a", "B", "e", "z")])
    execute(
        database,
        *map(OLD_RELEASE_ADDS.format, ("A", "c", "d")),
        "DELETE FROM records WHERE id IN ('B', 'z')",
        """UPDATE records SET edits = '{"a": 1}' WHERE id = 'e'""",
    )
    after = ""
    while after is not None:
        after = records.recount(after)
    assert_counts_are_right(database)


def test_a_revoked_keys_objects_are_deleted_once_its_jobs_have_ended(open_store, database):
    store = open_store()
    records = RecordQueries(store.engine)
    for name in ("key", "other key"):
        store.add_key(name, Key(name, name, False, created=1))
    run = Record("run", "run", "key", {}, state="running", parent="thread")
    response = Record("response", "response", "key", {}, state="running")
    others = Record("other", "thread", "other key", {})
    records.add([THREAD, Record("assistant", "assistant", "key", {}), others])
    for job in (run, response):
        records.add([job], job=entry(job, 0))
    store.revoke_key("key")

    def left_by_a_sweep():
        records.sweep(end_leases=False)
        assert_counts_are_right(database)
        return {row["id"] for row in contents(database)["records"]}

    assert left_by_a_sweep() == {"thread", "run", "response", "other"}
    for job in (run, response):
        records.append(entry(job, 1), 0, ["event"], [replace(job, state="done")])
    assert left_by_a_sweep() == {"other"}


@pytest.mark.unmigrated
def test_a_key_that_was_revoked_before_the_migration_keeps_its_objects(open_store, database):
    engine = connect(database_url())
    migrate(engine, "5")
    engine.dispose()
    revoked_key = "INSERT INTO keys VALUES ('key', 'hash', 'name', false, '{}', 1, 1, 2)"
    execute(database, revoked_key, OLD_RELEASE_ADDS.format("a"))
    old_backup = back_up(database)
    records = RecordQueries(open_store().engine)
    records.sweep(end_leases=False)
    assert len(contents(database)["records"]) == 1
    restore(database, old_backup, replace=True)
    records.sweep(end_leases=False)
    assert len(contents(database)["records"]) == 1


def test_a_check_reads_no_record(open_store):
    engine = open_store().engine
    statements = []
    event.listen(engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
    RecordQueries(engine).storage_use(Quota("key", 1, 1, ("key", "it's")))
    assert statements and not any("record" in each or "objects" in each for each in statements)
