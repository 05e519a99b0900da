"""Connecting and migrating, on SQLite and on a real PostgreSQL."""

import subprocess
import sys

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from deployments.control.store import tables, timeouts
from deployments.control.store.database import connect, database_url, migrate, take_migration_lock
from deployments.control.store.rows import Override, StoredState
from deployments.validation import ConfigError

pytestmark = pytest.mark.unmigrated


@pytest.mark.parametrize(
    "url", ["hunter2", "mysql://user:hunter2@host/name", "sqlite://", "postgres://u:hunter2@h:x/n"]
)
def test_a_bad_url_is_named_without_its_password(monkeypatch, url):
    monkeypatch.setenv("RAYLOOM_DATABASE_URL", url)
    with pytest.raises(ConfigError, match="RAYLOOM_DATABASE_URL") as caught:
        database_url()
    assert "hunter2" not in str(caught.value)


def test_the_migrations_build_the_declared_schema(open_store):
    store = open_store()
    with store.engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "rayloom_schema"})
        assert compare_metadata(context, tables.metadata) == []
    assert store.read_state() == StoredState()


def test_several_processes_can_migrate_at_once(open_store):
    script = (
        "from deployments.control.store.database import connect, database_url, migrate\n"
        "engine = connect(database_url())\n"
        "input()\n"
        "migrate(engine)"
    )
    processes = [
        subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE) for _ in range(3)
    ]
    for process in processes:
        process.stdin.write(b"\n")
        process.stdin.close()
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert open_store().read_state().keys == {}


def test_a_database_of_the_first_schema_is_upgraded(open_store):
    engine = connect(database_url())
    migrate(engine, "1")
    with engine.begin() as connection:
        connection.execute(text("INSERT INTO model_overrides VALUES ('m', 'digest', true, 1, 2)"))
    engine.dispose()
    assert open_store().read_state().overrides == {"m": Override("digest", True, 1, 2)}


def test_a_current_schema_is_used_without_waiting_for_another_migration(open_store, monkeypatch):
    engine = open_store().engine
    monkeypatch.setattr(timeouts, "FOR_MIGRATIONS", timeouts.FOR_MIGRATIONS._replace(lock_s=0.01))
    with engine.begin() as other_cluster:
        take_migration_lock(other_cluster)
        assert open_store().read_state() == StoredState()
