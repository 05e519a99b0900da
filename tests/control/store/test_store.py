"""The store, on SQLite and on a real PostgreSQL."""

import subprocess
import sys
import time
from dataclasses import replace

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from deployments.config import ConfigError, KeyLimits, ModelConfig
from deployments.contracts.keys import Key
from deployments.contracts.records import LEASE_S, WAIT_S, Page, Record
from deployments.contracts.usage import Usage, UsageScope
from deployments.control.store import tables
from deployments.control.store.database import connect, database_url, migrate
from deployments.control.store.queries import Override, Settings, Store
from deployments.control.store.records import RecordQueries
from tests.support.traffic import at_once

AWKWARD = "O'Brien\"; DROP TABLE keys; -- 🦩 %s"


@pytest.fixture(params=["sqlite", "postgresql"])
def open_store(request, tmp_path, monkeypatch):
    """Each call is what a new Control does."""
    sqlite = f"sqlite:///{tmp_path}/new folder/rayloom.db"
    url = (
        sqlite if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
    )
    monkeypatch.setenv("RAYLOOM_DATABASE_URL", f" {url}\n")
    engines = []

    def opened():
        engines.append(connect(database_url()))
        migrate(engines[-1])
        return Store(engines[-1])

    yield opened
    for engine in engines:
        engine.dispose()


def test_the_migrations_build_the_declared_schema(open_store):
    store = open_store()
    with store.engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "rayloom_schema"})
        assert compare_metadata(context, tables.metadata) == []
    assert store.read_settings() == Settings({}, False, {}, [])


def test_several_processes_can_migrate_at_once(open_store):
    script = "from deployments.control.store.database import *; e = connect(database_url()); input(); migrate(e)"
    processes = [
        subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE) for _ in range(3)
    ]
    for process in processes:
        process.stdin.write(b"\n")
        process.stdin.close()
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert open_store().read_settings().keys == {}


def test_a_newer_schema_is_left_alone(open_store):
    with open_store().engine.begin() as connection:
        connection.execute(text("UPDATE rayloom_schema SET version_num = '999'"))
    with pytest.raises(ConfigError, match="newer Rayloom"):
        open_store()


def test_keys_survive_and_revoking_the_last_is_remembered(open_store):
    key = Key(
        "key_1", AWKWARD, True, KeyLimits(models=[AWKWARD], tokens_per_day=2**62), 2.5, created=7
    )
    open_store().add_key("hash", key)
    assert open_store().read_settings().keys == {"hash": key}
    open_store().revoke_key("key_1")
    assert open_store().read_settings() == Settings({}, True, {}, [])


def test_models_and_overrides_survive(open_store):
    store, model = (
        open_store(),
        ModelConfig(name=AWKWARD, load="on_demand", num_gpus=0.5, chat_template="{{ 1 }}\n"),
    )
    assert [store.add_model(model), store.add_model(model)] == [True, False]
    store.set_override(AWKWARD, Override("a", False))
    store.set_override(AWKWARD, Override(model.digest, True, 0, 3))
    settings = open_store().read_settings()
    assert (settings.added_models, settings.overrides) == (
        [model],
        {AWKWARD: Override(model.digest, True, 0, 3)},
    )
    assert settings.added_models[0].digest == model.digest
    store.remove_model(AWKWARD)
    assert store.read_settings() == Settings({}, False, {}, [])


def test_usage_of_several_writers_adds_and_a_repeat_or_a_stale_write_does_not(open_store):
    store, scope = open_store(), UsageScope("2027-01-02", "key_1", AWKWARD)
    store.add_key("hash", Key("key_1", "team", False, created=1))
    writers = iter(range(4))

    def write():
        ingress = str(next(writers))
        for used in (
            Usage(1, 10, 1, 0),
            Usage(3, 2**40, 4, 2),
            Usage(3, 2**40, 5, 2),
            Usage(3, 2**40, 5, 2),
            Usage(2, 20, 2, 1),
        ):
            store.write_usage({(ingress, scope): used})

    at_once(4, write)
    store.write_usage(
        {("0", scope._replace(day="2027-01-03", key_id="keyless")): Usage(1, 1, 1, 0)}
    )
    (row,) = open_store().report_usage(None, AWKWARD, "2027-01-01", "2027-01-02")
    totals = {"requests": 12, "prompt_tokens": 2**42, "completion_tokens": 20, "cached_tokens": 8}
    assert row == scope._asdict() | totals | {"key_name": "team", "total_tokens": 2**42 + 20}
    assert [
        row["day"] for row in store.report_usage("keyless", None, "0001-01-01", "9999-12-31")
    ] == ["2027-01-03"]
    assert store.read_day("2027-01-02") == {
        (str(i), scope): Usage(3, 2**40, 5, 2) for i in range(4)
    }


@pytest.mark.parametrize(
    "url", ["hunter2", "mysql://user:hunter2@host/name", "sqlite://", "postgres://u:hunter2@h:x/n"]
)
def test_a_bad_url_is_named_without_its_password(monkeypatch, url):
    monkeypatch.setenv("RAYLOOM_DATABASE_URL", url)
    with pytest.raises(ConfigError, match="RAYLOOM_DATABASE_URL") as caught:
        database_url()
    assert "hunter2" not in str(caught.value)


def later(monkeypatch, seconds):
    now = time.time() + seconds
    monkeypatch.setattr(time, "time", lambda: now)


def test_a_record_is_its_keys_alone_and_expires_with_its_events(open_store, monkeypatch):
    records = RecordQueries(open_store().engine)
    record = Record("r", "response", "k", {"text": AWKWARD + "\0"}, [AWKWARD], "running")
    for _ in range(2):  # a caller that heard nothing tries again
        assert records.add([record], 100)
        assert records.append("r", 0, ["a", "\0"], [])
    assert records.append("r", 1, ["\0", "c"], [replace(record, state="done")])
    records = RecordQueries(open_store().engine)
    assert records.get("k", "response", "r", True) == replace(record, state="done", event_count=3)
    assert records.events_after("k", "response", "r", 0) == (False, ["\0", "c"])
    assert (records.get("other", "response", "r"), records.remove("other", "response", "r")) == (
        None,
        False,
    )
    assert (
        records.get("k", "thread", "r"),
        records.events_after("other", "response", "r", -1),
    ) == (None, (False, []))
    later(monkeypatch, 101)
    assert records.get("k", "response", "r") is None
    records.sweep(end_leases=False)
    with open_store().engine.connect() as connection:
        assert [
            connection.execute(table.select()).all()
            for table in (tables.records, tables.record_events)
        ] == [
            [],
            [],
        ]


def test_a_writer_learns_that_it_was_cancelled_or_given_up(open_store, monkeypatch):
    records = RecordQueries(open_store().engine)
    for name in ("cancelled", "lost", "running"):
        records.add([Record(name, "response", "k", {}, state="running")])
    records.cancel("k", "response", "cancelled")
    later(monkeypatch, LEASE_S + 1)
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
    ((run,), _), message = (
        records.children("k", "run", "t", Page(9)),
        Record("m", "message", "k", {}, parent="t"),
    )
    assert not records.add([message])
    records.edit("k", "run", run.id, {"metadata": AWKWARD})
    assert records.append(run.id, 0, ["e"], [replace(run, body={"a": 2}, state="waiting"), message])
    waiting = records.get("k", "run", run.id)
    assert waiting.body == {"a": 2, "metadata": AWKWARD}
    assert [records.resume(each) for each in (run, waiting, waiting)] == [False, True, False]
    assert records.append(run.id, 1, [], [replace(run, state="waiting")])
    later(monkeypatch, WAIT_S + 1)
    records.sweep(end_leases=True)
    assert records.add([next(runs)])
    assert records.remove("k", "thread", "t")
    assert (records.get("k", "message", "m"), records.add([message])) == (None, False)


def test_a_database_of_the_first_schema_is_upgraded(open_store):
    engine = connect(database_url())
    migrate(engine, "1")
    with engine.begin() as connection:
        connection.execute(text("INSERT INTO model_overrides VALUES ('m', 'digest', true, 1, 2)"))
    engine.dispose()
    assert open_store().read_settings().overrides == {"m": Override("digest", True, 1, 2)}
