"""Writes one consistent snapshot of a database, while servers go on writing to it."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from sqlalchemy import (
    Boolean,
    Column,
    ColumnElement,
    Connection,
    Engine,
    Float,
    Integer,
    LargeBinary,
    String,
    Table,
    Text,
    cast,
    select,
    type_coerce,
)
from sqlalchemy.types import NullType

from deployments.control.store.backups.errors import (
    BackupError,
    describe_database,
    explain_database_errors,
)
from deployments.control.store.backups.file import RowCounts, TableRows, write_backup
from deployments.control.store.backups.schema import own_tables
from deployments.control.store.backups.write_ahead_log import use_write_ahead_log
from deployments.control.store.database import schema_version
from deployments.control.store.timeouts import with_migration_timeouts

# Few, as one stored response can hold megabytes of images.
_ROWS_PER_FETCH = 50
_PLAIN_TYPES = (Boolean, Integer, Float, String, LargeBinary)


class Saved(NamedTuple):
    """What a backup holds."""

    schema: str
    rows: RowCounts


def back_up(engine: Engine, output: IO[bytes]) -> Saved:
    """Raises BackupError if the database cannot be read, and OSError if `output` fails."""
    with explain_database_errors(engine):
        _require_used_database(engine)
        use_write_ahead_log(engine)
        with _snapshot(engine) as connection:
            schema = str(schema_version(connection))
            tables = own_tables(connection, schema).values()
            contents = (_read_table(connection, table) for table in tables)
            return Saved(schema, write_backup(output, schema, contents))


def _require_used_database(engine: Engine) -> None:
    """An empty backup of the wrong database would look like a success."""
    database = describe_database(engine.url)
    advice = "Set RAYLOOM_DATABASE_URL as it is set for the server"
    # Connecting would create the file.
    if engine.dialect.name == "sqlite" and not Path(engine.url.database or "").exists():
        raise BackupError(f"{database} does not exist. {advice}")
    with engine.connect() as connection:
        if schema_version(connection) is None:
            raise BackupError(f"{database} has none of Rayloom's tables. {advice}")


@contextmanager
def _snapshot(engine: Engine) -> Iterator[Connection]:
    """A transaction in which every query sees the database as the first one did."""
    with with_migration_timeouts(engine).connect() as connection:
        driver_connection = connection.connection.driver_connection
        if isinstance(driver_connection, sqlite3.Connection):
            driver_connection.text_factory = _text_or_bytes
            # Python's driver begins a transaction by itself only before a write.
            connection.exec_driver_sql("BEGIN")
        else:
            connection.execution_options(
                isolation_level="REPEATABLE READ", postgresql_readonly=True
            )
        yield connection


def _text_or_bytes(stored: bytes) -> str | bytes:
    """SQLite can hold text that is not UTF-8. One such value must not stop every backup."""
    try:
        return stored.decode()
    except UnicodeError:
        return stored


def _read_table(connection: Connection, table: Table) -> TableRows:
    query = select(*(_as_stored(connection, column) for column in table.columns))
    rows = connection.execute(query.execution_options(yield_per=_ROWS_PER_FETCH))
    return TableRows(table.name, table.columns.keys(), rows)


def _as_stored(connection: Connection, column: Column[Any]) -> ColumnElement[Any]:
    """Keeps SQLAlchemy and the driver from parsing a value, which they may change or refuse."""
    if connection.dialect.name == "sqlite" or isinstance(column.type, _PLAIN_TYPES):
        return type_coerce(column, NullType())
    return cast(column, Text)
