"""Stored records, on SQLite and on a real PostgreSQL."""

import contextlib
import time
from dataclasses import replace

import pytest
from sqlalchemy import text

from deployments.contracts.failures import RequestError
from deployments.contracts.records import (
    LEASE_S,
    MOST_LAPSES,
    WAIT_S,
    JournalEntry,
    Lease,
    Page,
    Record,
)
from deployments.contracts.usage import Usage
from deployments.control.store import tables
from deployments.control.store.record_queries import RecordQueries
from tests.control.store import AWKWARD
from tests.support.traffic import at_once


def move_clock(monkeypatch, seconds):
    now = time.time() + seconds
    monkeypatch.setattr(time, "time", lambda: now)


def entry(record_id, position=0, holder="first", tokens=0):
    lease = Lease(record_id, holder)
    return JournalEntry(lease, position, f"entry {position}", "k", "m", Usage(0, 0, tokens))


def start_job(records, record_id="r"):
    record = Record(record_id, "response", "k", {}, state="running")
    assert records.add([record], job=entry(record_id, tokens=1))
    return record


def rows_of(store, table):
    with store.engine.connect() as connection:
        return connection.execute(table.select()).all()


def test_a_record_is_its_keys_alone_and_expires_with_its_events(open_store, monkeypatch):
    records = RecordQueries(open_store().engine)
    record = Record("r", "response", "k", {"text": AWKWARD + "\0"}, [AWKWARD], "running")
    for _ in range(2):  # A caller that got no answer tries again.
        assert records.add([record], 100, entry("r"))
        assert records.append(entry("r", 1), 0, ["a", "\0"], [record])
    assert records.append(entry("r", 2), 2, ["c"], [replace(record, state="done")])
    records = RecordQueries(open_store().engine)
    assert records.get("k", "response", "r", True) == replace(record, state="done", event_count=3)
    assert records.events_after("k", "response", "r", 0) == (False, ["\0", "c"])
    assert records.get("other", "response", "r") is None
    assert not records.remove("other", "response", "r")
    assert records.get("k", "thread", "r") is None
    assert records.events_after("other", "response", "r", -1) == (False, [])
    move_clock(monkeypatch, 101)
    assert records.get("k", "response", "r") is None
    records.sweep(end_leases=False)
    with open_store().engine.connect() as connection:
        for table in (tables.records, tables.record_events):
            assert connection.execute(table.select()).all() == []


def test_a_writer_learns_that_it_was_cancelled_or_has_lost_its_lease(open_store, monkeypatch):
    records = RecordQueries(open_store().engine)
    jobs = {name: start_job(records, name) for name in ("cancelled", "lapsed", "renewed")}
    records.cancel("k", "response", "cancelled")
    move_clock(monkeypatch, LEASE_S + 1)
    assert not records.sweep(end_leases=False)
    assert records.renew(Lease("renewed", "first"))
    assert records.sweep(end_leases=True)
    for name, record in jobs.items():
        assert records.renew(Lease(name, "first")) == (name == "renewed")
        assert records.append(entry(name, 1), 0, ["late"], [record]) == (name == "renewed")


def test_a_job_goes_to_one_adopter_and_its_old_holder_can_change_nothing(open_store):
    store = open_store()
    records = RecordQueries(store.engine)
    record = start_job(records)
    records.append(entry("r", 1, tokens=2), 0, ["a", "b"], [record])
    assert records.adopt("too early") is None
    records.release(Lease("r", "first"))
    holders = iter("abcdefgh")
    (leased,) = filter(None, at_once(8, lambda: records.adopt(next(holders))))
    assert (leased.event_count, leased.journal) == (2, ["entry 0", "entry 1"])
    assert records.adopt(leased.lease.holder) == leased

    assert not records.append(entry("r", 2, tokens=50), 2, ["stale"], [record])
    records.release(Lease("r", "first"))
    assert records.append(entry("r", 2, leased.lease.holder, tokens=4), 2, ["c"], [record])
    assert records.events_after("k", "response", "r", -1) == (True, ["a", "b", "c"])
    assert [row.completion_tokens for row in rows_of(store, tables.usage)] == [7]
    assert list(records.billed.values()) == [Usage(0, 0, 7)]


def test_a_write_that_arrives_again_after_a_later_one_changes_nothing(open_store):
    store = open_store()
    records = RecordQueries(store.engine)
    start_job(records)
    record = start_job(records)
    first = entry("r", 1, tokens=2), 0, ["a"], [replace(record, body={"text": "a"})]
    second = entry("r", 2, tokens=4), 1, ["b"], [replace(record, body={"text": "ab"})]
    assert all(records.append(*write) for write in (first, second, first))
    stored = records.get("k", "response", "r")
    assert (stored.body, stored.event_count) == ({"text": "ab"}, 2)
    assert [row.completion_tokens for row in rows_of(store, tables.usage)] == [7]


def test_a_job_that_is_ahead_of_its_journal_may_not_write(open_store):
    records = RecordQueries(open_store().engine)
    record = start_job(records)
    assert not records.append(entry("r", 2), 0, ["a"], [record])
    assert records.get("k", "response", "r").event_count == 0


def test_a_job_is_lost_after_too_many_lapses_and_never_for_its_handovers(open_store, monkeypatch):
    records = RecordQueries(open_store().engine)
    start_job(records)
    lease = Lease("r", "first")
    for number in range(MOST_LAPSES + 2):
        records.release(lease)
        move_clock(monkeypatch, 10 * LEASE_S)
        assert records.sweep(end_leases=True)
        lease = records.adopt(f"handed {number}").lease
    for number in range(MOST_LAPSES):
        move_clock(monkeypatch, LEASE_S + 1)
        assert records.sweep(end_leases=True)
        assert records.adopt(f"killed {number}")
    move_clock(monkeypatch, LEASE_S + 1)
    assert not records.sweep(end_leases=True)
    assert records.get("k", "response", "r").state == "lost"


def test_an_older_releases_job_has_no_journal_and_is_lost(open_store, monkeypatch):
    records = RecordQueries(open_store().engine)
    records.add([Record("r", "response", "k", {}, state="running")])
    move_clock(monkeypatch, LEASE_S + 1)
    assert not records.sweep(end_leases=True)
    assert records.get("k", "response", "r").state == "lost"


def test_a_journal_is_deleted_however_its_job_ends(open_store):
    store = open_store()
    records = RecordQueries(store.engine)
    names = ["cancelled", "deleted", "done", "ended by an older release", "running"]
    jobs = {name: start_job(records, name) for name in names}

    def journals():
        return sorted(row.record_id for row in rows_of(store, tables.job_journal))

    records.cancel("k", "response", "cancelled")
    assert journals() == names[1:]
    records.remove("k", "response", "deleted")
    assert journals() == names[2:]
    records.append(entry("done", 1), 0, [], [replace(jobs["done"], state="done")])
    assert journals() == names[3:]
    with store.engine.begin() as connection:
        connection.execute(text(f"DELETE FROM records WHERE id = '{names[3]}'"))
    records.sweep(end_leases=False)
    assert journals() == ["running"]


def test_a_parent_has_one_active_child_and_takes_its_children_along(open_store, monkeypatch):
    records = RecordQueries(open_store().engine)
    assert records.add([Record("t", "thread", "k", {})])
    runs = iter(
        [
            Record(f"r{number}", "run", "k", {"a": 1}, state="running", parent="t")
            for number in range(9)
        ]
    )

    def start_run():
        run = next(runs)
        return records.add([run], job=entry(run.id))

    assert sorted(at_once(8, start_run)) == [False] * 7 + [True]
    (run,), _ = records.children("k", "run", "t", Page(9))
    message = Record("m", "message", "k", {}, parent="t")
    assert not records.add([message])
    records.edit("k", "run", run.id, {"metadata": AWKWARD})
    changed = [replace(run, body={"a": 2}, state="waiting"), message]
    assert records.append(entry(run.id, 1), 0, ["e"], changed)
    waiting = records.get("k", "run", run.id)
    assert waiting.body == {"a": 2, "metadata": AWKWARD}
    again = entry(run.id, holder="second")
    assert [records.resume(each, again) for each in (run, waiting, waiting)] == [False, True, False]
    assert not records.append(entry(run.id, 1), 0, ["e"], changed)
    assert records.append(entry(run.id, 1, "second"), 1, [], [replace(run, state="waiting")])
    move_clock(monkeypatch, WAIT_S + 1)
    records.sweep(end_leases=True)
    assert records.add([next(runs)])
    assert records.remove("k", "thread", "t")
    assert (records.get("k", "message", "m"), records.add([message])) == (None, False)


def damaged_thread(open_store, assignment):
    """A thread of the messages a to d, whose b and c have had the SQL assignment applied."""
    store = open_store()
    records = RecordQueries(store.engine)
    messages = [Record(name, "message", "k", {}, parent="t") for name in "abcd"]
    records.add([Record("t", "thread", "k", {}), *messages])
    with store.engine.begin() as connection:
        connection.execute(text(f"UPDATE records SET {assignment} WHERE id IN ('b', 'c')"))
    return store, records


@pytest.mark.parametrize("assignment", ["state = 'queued'", "body = '{'", "edits = '[]'"])
def test_an_unreadable_record_is_left_out_of_lists_and_named_when_asked_for(open_store, assignment):
    _, records = damaged_thread(open_store, assignment)
    page, has_more = records.children("k", "message", "t", Page(1, after="a"))
    assert ([record.id for record in page], has_more) == (["d"], False)
    with pytest.raises(RequestError, match="record_unreadable"):
        records.get("k", "message", "b")
    with pytest.raises(RequestError, match="record_unreadable"):
        records.edit("k", "message", "b", {"metadata": {}})


def test_a_record_in_an_unknown_state_is_neither_ended_nor_deleted(open_store):
    store, records = damaged_thread(open_store, "state = 'queued', lease_ends = 1")
    with contextlib.suppress(RequestError):
        records.cancel("k", "message", "b")
    records.sweep(end_leases=True)
    with store.engine.begin() as connection:
        connection.execute(text("UPDATE records SET expires = 1 WHERE id = 'c'"))
    records.sweep(end_leases=True)
    with store.engine.connect() as connection:
        queued = connection.scalars(text("SELECT id FROM records WHERE state = 'queued'"))
        assert set(queued) == {"b", "c"}


def test_an_unreadable_event_is_named(open_store):
    store = open_store()
    records = RecordQueries(store.engine)
    records.add([Record("r", "response", "k", {}, state="running")])
    with store.engine.begin() as connection:
        connection.execute(text("INSERT INTO record_events VALUES ('r', 0, '{')"))
    with pytest.raises(RequestError, match="record_unreadable"):
        records.events_after("k", "response", "r", -1)
