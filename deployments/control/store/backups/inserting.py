"""Writes a backup's rows into a table, each value unchanged or not at all."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import psycopg
from sqlalchemy import Connection, LargeBinary, Table, func, select
from sqlalchemy.exc import DataError, IntegrityError

from deployments.control.store.backups.errors import BackupError, first_line
from deployments.control.store.backups.file import TableRows

_Row = Sequence[Any]

_ROWS_PER_BATCH = 5000
_CHARACTERS_PER_BATCH = 4 * 2**20
_REFUSED_VALUE = (
    DataError,
    IntegrityError,
    psycopg.DataError,
    psycopg.IntegrityError,
    OverflowError,
    UnicodeError,
)


def insert_rows(connection: Connection, table: Table, stored: TableRows) -> int:
    """Returns the number of rows. Raises a BackupError that names a row that the table refuses.

    SQLite takes any value in any column, so it may have held one that PostgreSQL cannot.
    """
    for name in stored.columns:
        if name not in table.columns:
            raise BackupError(f"the database's table {table.name} has no column {name}")
    count = 0
    for batch in _batches(stored.rows):
        try:
            with connection.begin_nested():
                _insert(connection, table, stored.columns, batch)
        except _REFUSED_VALUE:
            _insert_singly(connection, table, stored.columns, batch)
        count += len(batch)
    _advance_sequence(connection, table)
    return count


def _batches(rows: Iterable[_Row]) -> Iterator[list[_Row]]:
    batch = []
    characters = 0
    for row in rows:
        batch.append(row)
        characters += sum(len(value) for value in row if isinstance(value, str | bytes))
        if len(batch) == _ROWS_PER_BATCH or characters >= _CHARACTERS_PER_BATCH:
            yield batch
            batch = []
            characters = 0
    if batch:
        yield batch


def _insert_singly(
    connection: Connection, table: Table, columns: list[str], rows: list[_Row]
) -> None:
    """Finds the row for which a batch was refused."""
    for row in rows:
        try:
            _insert(connection, table, columns, [row])
        except _REFUSED_VALUE as error:
            values = dict(zip(columns, row, strict=True))
            key = ", ".join(repr(values.get(column.name)) for column in table.primary_key)
            raise BackupError(
                f"the database cannot hold the row {key} of {table.name}: {first_line(error)}"
            ) from error


def _insert(connection: Connection, table: Table, columns: list[str], rows: list[_Row]) -> None:
    """Hands the rows straight to the driver, as SQLAlchemy would encode JSON a second time."""
    quote = connection.dialect.identifier_preparer.quote
    target = f"{quote(table.name)} ({', '.join(map(quote, columns))})"
    driver_connection = connection.connection.driver_connection
    if not isinstance(driver_connection, psycopg.Connection):
        places = ", ".join("?" for _ in columns)
        statement = f"INSERT INTO {target} VALUES ({places})"
        connection.exec_driver_sql(statement, [tuple(row) for row in rows])
        return
    _refuse_bytes_as_text(table, columns, rows)
    # COPY is quicker than INSERT, and stricter: INSERT would round 1.5 to fit an integer column.
    with driver_connection.cursor() as cursor, cursor.copy(f"COPY {target} FROM STDIN") as copy:
        for row in rows:
            copy.write_row(row)


def _refuse_bytes_as_text(table: Table, columns: list[str], rows: list[_Row]) -> None:
    """PostgreSQL would silently store the bytes' hexadecimal digits."""
    for index, name in enumerate(columns):
        takes_bytes = isinstance(table.columns[name].type, LargeBinary)
        if not takes_bytes and any(isinstance(row[index], bytes) for row in rows):
            raise psycopg.DataError(f"its {name} holds bytes that are not text")


def _advance_sequence(connection: Connection, table: Table) -> None:
    """Keeps PostgreSQL from numbering a new row as one of the restored rows is numbered."""
    numbered = table.autoincrement_column
    if connection.dialect.name != "postgresql" or numbered is None:
        return
    table_name = connection.dialect.identifier_preparer.quote(table.name)
    sequence = func.pg_get_serial_sequence(table_name, numbered.name)
    # A rollback does not undo this, so the sequence must never go down.
    highest = func.greatest(func.max(numbered), func.nextval(sequence))
    connection.execute(select(func.setval(sequence, highest)))
