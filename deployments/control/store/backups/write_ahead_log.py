"""Turns on SQLite's write-ahead log, without which a reader and a writer wait for each other."""

import sqlite3
import time

from sqlalchemy import Engine
from sqlalchemy.exc import OperationalError

from deployments.control.store.timeouts import FOR_MIGRATIONS

_RETRY_INTERVAL_S = 0.02
_PRIMARY_CODE_MASK = 0xFF


def use_write_ahead_log(engine: Engine) -> None:
    """The setting stays in the file. A running server of any release follows it at its next query.

    It does nothing to PostgreSQL, or to a file that may only be read.
    """
    if engine.dialect.name != "sqlite":
        return
    give_up_at = time.monotonic() + FOR_MIGRATIONS.lock_s
    while True:
        try:
            with engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL").all()
            return
        except OperationalError as error:
            code = getattr(error.orig, "sqlite_errorcode", 0) & _PRIMARY_CODE_MASK
            if code == sqlite3.SQLITE_READONLY:
                return
            # Unlike other statements, this one does not wait for a writer to finish.
            if code != sqlite3.SQLITE_BUSY or time.monotonic() > give_up_at:
                raise
        time.sleep(_RETRY_INTERVAL_S)
