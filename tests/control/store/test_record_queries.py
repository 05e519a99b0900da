"""Stored records, on SQLite and on a real PostgreSQL."""

import contextlib
import time
from dataclasses import replace

import pytest
from sqlalchemy import text

from deployments.contracts.failures import RequestError
from deployments.contracts.records import LEASE_S, WAIT_S, Page, Record
from deployments.control.store import tables
from deployments.control.store.record_queries import RecordQueries
from tests.control.store import AWKWARD
from tests.support.traffic import at_once


def move_clock(monkeypatch, seconds):
    now = time.time() + seconds
    monkeypatch.setattr(time, "time", lambda: now)


def test_a_record_is_its_keys_alone_and_expires_with_its_events(open_store, monkeypatch):
    records = RecordQueries(open_store().engine)
    record = Record("r", "response", "k", {"text": AWKWARD + "\0"}, [AWKWARD], "running")
    for _ in range(2):  # A caller that got no answer tries again.
        assert records.add([record], 100)
        assert records.append("r", 0, ["a", "\0"], [])
    assert records.append("r", 1, ["\0", "c"], [replace(record, state="done")])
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


def test_a_writer_learns_that_it_was_cancelled_or_given_up(open_store, monkeypatch):
    records = RecordQueries(open_store().engine)
    for name in ("cancelled", "lost", "running"):
        records.add([Record(name, "response", "k", {}, state="running")])
    records.cancel("k", "response", "cancelled")
    move_clock(monkeypatch, LEASE_S + 1)
    records.sweep(end_leases=False)
    assert records.append("running", 0, [], [])
    records.sweep(end_leases=True)
    for name in ("cancelled", "lost", "running"):
        assert records.get("k", "response", name).state == name
        assert records.append(name, 0, ["late"], []) == (name == "running")


def test_a_parent_has_one_active_child_and_takes_its_children_along(open_store, monkeypatch):
    records = RecordQueries(open_store().engine)
    assert records.add([Record("t", "thread", "k", {})])
    runs = iter(
        [
            Record(f"r{number}", "run", "k", {"a": 1}, state="running", parent="t")
            for number in range(9)
        ]
    )
    assert sorted(at_once(8, lambda: records.add([next(runs)]))) == [False] * 7 + [True]
    (run,), _ = records.children("k", "run", "t", Page(9))
    message = Record("m", "message", "k", {}, parent="t")
    assert not records.add([message])
    records.edit("k", "run", run.id, {"metadata": AWKWARD})
    assert records.append(run.id, 0, ["e"], [replace(run, body={"a": 2}, state="waiting"), message])
    waiting = records.get("k", "run", run.id)
    assert waiting.body == {"a": 2, "metadata": AWKWARD}
    assert [records.resume(each) for each in (run, waiting, waiting)] == [False, True, False]
    assert records.append(run.id, 1, [], [replace(run, state="waiting")])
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
