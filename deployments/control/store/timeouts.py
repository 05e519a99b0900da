"""Limits on how long a statement may run or wait for a lock.

Each `AsyncStore` has one thread, so a statement that never ends would stop all of its work.
"""

import sqlite3
import time
from typing import Any, NamedTuple

from sqlalchemy import Connection, Engine, event, func, select


class Timeouts(NamedTuple):
    """The limits of one transaction, in seconds."""

    statement_s: float
    lock_s: float
    idle_transaction_s: float
    """PostgreSQL ends a transaction that is idle this long, to free a frozen process's locks."""


# These limits are below the time for which `AsyncStore` lets a caller wait, so that the caller
# gets the database's own error.
FOR_QUERIES = Timeouts(statement_s=8, lock_s=5, idle_transaction_s=30)
# A migration may rewrite a large table. Its wait for a lock is kept much shorter, because other
# clusters' queries on the table queue behind it. Control then tries the migration again.
FOR_MIGRATIONS = Timeouts(statement_s=3600, lock_s=60, idle_transaction_s=600)

_MIGRATING_OPTION = "rayloom_migrating"
_SQLITE_STEPS_BETWEEN_CHECKS = 100_000


def enforce_timeouts(engine: Engine) -> None:
    """Puts every transaction of the engine under the limits."""
    if engine.dialect.name == "sqlite":
        event.listen(engine, "begin", _limit_sqlite_lock_wait)
        event.listen(engine, "before_cursor_execute", _start_sqlite_deadline)
        event.listen(engine, "commit", _clear_sqlite_deadline)
        event.listen(engine, "rollback", _clear_sqlite_deadline)
    else:
        event.listen(engine, "begin", _limit_postgres_transaction)


def with_migration_timeouts(engine: Engine) -> Engine:
    """A view of the engine whose transactions have the longer limits that a migration needs."""
    return engine.execution_options(**{_MIGRATING_OPTION: True})


def _timeouts_of(connection: Connection) -> Timeouts:
    if connection.get_execution_options().get(_MIGRATING_OPTION):
        return FOR_MIGRATIONS
    return FOR_QUERIES


def _limit_postgres_transaction(connection: Connection) -> None:
    """Sets the limits for one transaction only, which is the one way that works behind PgBouncer.

    PgBouncer refuses these settings as start-up options. Set for the session, they would stay on
    a server connection that PgBouncer goes on to lend to other clients.
    """
    timeouts = _timeouts_of(connection)
    settings = {
        "statement_timeout": timeouts.statement_s,
        "lock_timeout": timeouts.lock_s,
        "idle_in_transaction_session_timeout": timeouts.idle_transaction_s,
    }
    is_local = True
    calls = [func.set_config(name, f"{seconds}s", is_local) for name, seconds in settings.items()]
    connection.execute(select(*calls))


def _limit_sqlite_lock_wait(connection: Connection) -> None:
    milliseconds = round(1000 * _timeouts_of(connection).lock_s)
    _sqlite_connection(connection).execute(f"PRAGMA busy_timeout = {milliseconds}")


def _start_sqlite_deadline(connection: Connection, *statement: Any) -> None:
    """SQLite has no statement timeout, but it stops a statement when a callback returns true."""
    deadline = time.monotonic() + _timeouts_of(connection).statement_s
    _sqlite_connection(connection).set_progress_handler(
        lambda: time.monotonic() > deadline, _SQLITE_STEPS_BETWEEN_CHECKS
    )


def _clear_sqlite_deadline(connection: Connection) -> None:
    """Keeps an old deadline from stopping the commit, or the pool's check of the connection."""
    if not connection.invalidated:
        _sqlite_connection(connection).set_progress_handler(None, 0)


def _sqlite_connection(connection: Connection) -> sqlite3.Connection:
    driver_connection = connection.connection.driver_connection
    assert isinstance(driver_connection, sqlite3.Connection)
    return driver_connection
