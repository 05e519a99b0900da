"""Reads and writes a database through its driver alone, as the oracle for backups."""

import contextlib
import sqlite3

import psycopg
from psycopg.types.string import TextLoader

_SQLITE = "sqlite:///"


@contextlib.contextmanager
def connected(url):
    """A connection that commits each statement, and gives JSON as the text that is stored."""
    if url.startswith(_SQLITE):
        connection = sqlite3.connect(url.removeprefix(_SQLITE), isolation_level=None, timeout=60)
    else:
        connection = psycopg.connect(url, autocommit=True)
        connection.adapters.register_loader("json", TextLoader)
    with contextlib.closing(connection):
        yield connection


def execute(url, *statements):
    with connected(url) as connection:
        for statement in statements:
            connection.execute(statement)


def contents(url):
    """Every table's rows, as dicts in a fixed order. SQLite's 1 equals PostgreSQL's True."""
    if url.startswith(_SQLITE):
        list_tables = "SELECT name FROM sqlite_master WHERE type = 'table'"
    else:
        list_tables = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
    found = {}
    with connected(url) as connection:
        for (table,) in connection.execute(list_tables).fetchall():
            cursor = connection.execute(f'SELECT * FROM "{table}"')
            names = [column[0] for column in cursor.description]
            found[table] = sorted(
                (dict(zip(names, row, strict=True)) for row in cursor), key=_order
            )
    found.pop("key_stamp", None)  # It is random, and a backup leaves it out.
    return found


def _order(row):
    return [repr(int(value) if isinstance(value, bool) else value) for value in row.values()]
