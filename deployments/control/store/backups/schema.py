"""Finds Rayloom's tables in a database, which may also hold other programs' tables."""

import functools

from sqlalchemy import Connection, MetaData, Table, create_engine, inspect

from deployments.control.store.database import known_versions, upgrade
from deployments.control.store.tables import VERSION_TABLE, key_stamp


def own_tables(connection: Connection, version: str) -> dict[str, Table]:
    """The tables of a database at this version, each after those that it refers to.

    Nothing tells a newer release's tables from another program's, so then all of them count.
    """
    # The stamp is not data. If it were restored, Control might not notice the restore.
    names = set(inspect(connection).get_table_names()) - {VERSION_TABLE, key_stamp.name}
    if version in known_versions():
        names &= _tables_that_migrations_make(version)
    reflected = MetaData()
    reflected.reflect(connection, only=sorted(names), resolve_fks=False)
    return {table.name: table for table in reflected.sorted_tables}


@functools.cache
def _tables_that_migrations_make(version: str) -> frozenset[str]:
    in_memory = create_engine("sqlite://")
    try:
        with in_memory.begin() as connection:
            upgrade(connection, version)
            return frozenset(inspect(connection).get_table_names())
    finally:
        in_memory.dispose()
