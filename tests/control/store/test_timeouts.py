"""No statement holds the store's thread for ever, and Rayloom works behind PgBouncer."""

import asyncio
import contextlib
import threading

import pytest
from alembic import command
from sqlalchemy import text
from sqlalchemy.exc import OperationalError

from deployments.contracts.failures import RequestError
from deployments.contracts.keys import Key
from deployments.contracts.records import Record
from deployments.contracts.usage import Usage, UsageScope
from deployments.control.store import timeouts
from deployments.control.store.async_store import AsyncStore
from deployments.control.store.database import connect, database_url, migrate
from deployments.control.store.queries import Store
from deployments.control.store.record_queries import RecordQueries
from deployments.control.store.timeouts import Timeouts
from deployments.control.store.usage_queries import read_days, write_totals
from tests.support.postgres import running_pgbouncer

# A missing limit shows as a hang, which this turns into a failure.
pytestmark = pytest.mark.timeout(60, func_only=True)

SHORT = Timeouts(statement_s=0.2, lock_s=0.05, idle_transaction_s=30)
LONG = Timeouts(statement_s=600, lock_s=600, idle_transaction_s=600)
COUNT_TO = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE {}) "
ENDLESS = text(COUNT_TO.format("true") + "SELECT count(*) FROM n")
SLOW = text(COUNT_TO.format("i < 500000") + "SELECT count(*) FROM n")
LOCKED = "database is locked|lock timeout"
TOO_SLOW = "ran past its time limit|statement timeout"


@pytest.fixture
def engine(database):
    """An engine on a database that has not been migrated."""
    engine = connect(database_url())
    yield engine
    engine.dispose()


@pytest.fixture
def pooled_engine(postgres, monkeypatch):
    """An engine whose connections all share one server connection, through PgBouncer."""
    with running_pgbouncer(postgres.new_database()) as url:
        monkeypatch.setenv("RAYLOOM_DATABASE_URL", url)
        engine = connect(database_url())
        yield engine
        engine.dispose()


@contextlib.contextmanager
def locked(engine, table):
    """Holds a lock that keeps other connections from writing to the table."""
    with engine.connect() as connection:
        if engine.dialect.name == "sqlite":
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            connection.exec_driver_sql(f"LOCK TABLE {table}")
        yield connection


def test_a_write_gives_up_on_a_lock_and_works_once_it_is_free(open_store, monkeypatch):
    store = open_store()
    monkeypatch.setattr(timeouts, "FOR_QUERIES", LONG._replace(lock_s=0.05))
    with locked(store.engine, "facts"), pytest.raises(OperationalError, match=LOCKED):
        store.mark_had_key()
    store.mark_had_key()
    assert store.read_state().had_key


@pytest.mark.unmigrated
def test_an_endless_statement_is_stopped_and_the_next_one_runs(database, monkeypatch):
    async_store = AsyncStore()

    def run(statement):
        def work(store):
            with store.engine.connect() as connection:
                return connection.scalar(statement)

        return asyncio.run(async_store.run(work))

    with monkeypatch.context() as patch:
        patch.setattr(timeouts, "FOR_QUERIES", SHORT)
        with pytest.raises(RequestError, match=TOO_SLOW):
            run(ENDLESS)
    assert run(SLOW) == 500000


def test_a_frozen_control_loses_its_locks(postgres, monkeypatch):
    monkeypatch.setenv("RAYLOOM_DATABASE_URL", postgres.new_database())
    engine = connect(database_url())
    migrate(engine)
    monkeypatch.setattr(timeouts, "FOR_QUERIES", LONG._replace(idle_transaction_s=0.5))
    with locked(engine, "facts") as frozen:
        monkeypatch.setattr(timeouts, "FOR_QUERIES", LONG)
        Store(engine).mark_had_key()
        frozen.invalidate()
    assert Store(engine).read_state().had_key
    engine.dispose()


@pytest.mark.unmigrated
def test_a_migration_outlasts_the_limits_on_queries(engine, monkeypatch):
    upgrade = command.upgrade

    def slow_upgrade(config, version):
        config.attributes["connection"].execute(SLOW)
        upgrade(config, version)

    migrate(engine, "1")
    monkeypatch.setattr(command, "upgrade", slow_upgrade)
    with locked(engine, "model_overrides") as holder, monkeypatch.context() as patch:
        patch.setattr(timeouts, "FOR_QUERIES", Timeouts(0.01, 0.01, 0.01))
        release = threading.Timer(0.5, holder.rollback)
        release.start()
        migrate(engine)
        release.join()
    assert RecordQueries(engine).add([Record("r", "response", "k", {})])


@pytest.mark.unmigrated
def test_a_migration_gives_up_on_a_lock_and_can_be_tried_again(engine, monkeypatch):
    migrate(engine, "1")
    monkeypatch.setattr(timeouts, "FOR_MIGRATIONS", LONG._replace(lock_s=0.05))
    with locked(engine, "model_overrides"), pytest.raises(OperationalError, match=LOCKED):
        migrate(engine)
    migrate(engine)
    assert RecordQueries(engine).add([Record("r", "response", "k", {})])


def test_two_controls_share_a_server_connection_through_pgbouncer(pooled_engine):
    migrate(pooled_engine)
    other_engine = connect(database_url())
    scopes = [UsageScope("2027-01-02", "key_0", model) for model in ("a", "b")]
    # By default psycopg prepares a statement at its sixth use, and a batch at its first.
    for number, engine in enumerate([pooled_engine, other_engine] * 8):
        store = Store(engine)
        store.add_key(f"hash {number}", Key(f"key_{number}", "name", admin=True, created=1))
        write_totals(store, {("ingress", scope): Usage(number) for scope in scopes})
    assert len(store.read_state().keys) == 16
    assert list(read_days(store, ["2027-01-02"])[0].values()) == [Usage(15)] * 2
    other_engine.dispose()


def test_the_limits_hold_through_pgbouncer_and_spare_its_other_clients(pooled_engine, monkeypatch):
    migrate(pooled_engine)
    monkeypatch.setattr(timeouts, "FOR_QUERIES", SHORT)
    with pooled_engine.connect() as connection, pytest.raises(OperationalError, match=TOO_SLOW):
        connection.execute(ENDLESS)
    monkeypatch.setattr(timeouts, "FOR_QUERIES", LONG)
    with pooled_engine.begin() as connection:
        connection.execute(text("SELECT 1"))
    with contextlib.closing(pooled_engine.raw_connection()) as other_client:
        assert other_client.cursor().execute("SHOW statement_timeout").fetchone() == ("0",)
