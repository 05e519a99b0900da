"""Replaces a database's rows with a backup's, in one transaction.

Servers read the old rows until it commits, and their writes wait for it.
"""

import time
from collections.abc import Collection
from typing import IO, NamedTuple

from psycopg.errors import DeadlockDetected, LockNotAvailable
from sqlalchemy import Connection, Engine, Table, delete, exists, select, update
from sqlalchemy.exc import OperationalError

from deployments.control.store import storage
from deployments.control.store.backups.carried_over import CarriedOver
from deployments.control.store.backups.errors import (
    BackupError,
    describe_database,
    explain_database_errors,
)
from deployments.control.store.backups.file import BackupReader, RowCounts, TableRows
from deployments.control.store.backups.inserting import insert_rows
from deployments.control.store.backups.schema import own_tables
from deployments.control.store.backups.write_ahead_log import use_write_ahead_log
from deployments.control.store.database import (
    known_versions,
    make_sqlite_folder,
    schema_version,
    take_migration_lock,
    upgrade,
)
from deployments.control.store.key_writing import admin_keys_limits
from deployments.control.store.record_sizes import RECORDS
from deployments.control.store.tables import audit_log, facts, keys, storage_totals
from deployments.control.store.timeouts import FOR_MIGRATIONS, with_migration_timeouts


class Restored(NamedTuple):
    """What a restore has done."""

    created: str
    """When the backup was taken."""
    schema: str
    """The database's version now, which is the backup's unless the database had a later one."""
    rows: RowCounts
    left_out: list[str]
    """The backup's tables that are not Rayloom's."""
    still_revoked: int
    """How many keys stay revoked although the backup has them in force."""
    lacks_admin_key: bool
    """Whether the database asks for keys, yet holds no admin key that is in force."""


def restore(engine: Engine, file: IO[bytes], replace: bool = False) -> Restored:
    """Raises BackupError, and changes no row, unless the whole backup can be restored.

    A database that holds data is refused without `replace`. `file` must be able to seek.
    """
    # A first reading finds a bad file before any server has to wait.
    trial = BackupReader(file)
    _require_known(trial.schema, "the backup", "Restore it with that release")
    trial.read_through()

    backup = BackupReader(file)
    make_sqlite_folder(engine)
    with explain_database_errors(engine):
        use_write_ahead_log(engine)
        with with_migration_timeouts(engine).begin() as connection:
            take_migration_lock(connection)
            schema = _upgrade_for(connection, backup.schema)
            tables = own_tables(connection, schema)
            _keep_writers_out(connection, tables.values())
            if not replace:
                _require_no_data(connection, tables.values())
            carried_over = CarriedOver(connection, tables)
            rows, left_out = _replace_rows(connection, tables, backup)
            if storage_totals.name in tables and storage_totals.name not in rows:
                _count_storage(connection)
                _keep_revoked_keys_objects(connection)
            still_revoked = carried_over.apply()
            lacks_admin_key = _lacks_admin_key(connection)
    return Restored(backup.created, schema, rows, left_out, still_revoked, lacks_admin_key)


def _require_known(schema: str, holder: str, advice: str) -> None:
    known = known_versions()
    if schema not in known:
        raise BackupError(
            f"{holder} has schema {schema}, from a newer release, and this release knows schemas "
            f"up to {known[-1]}. {advice}"
        )


def _upgrade_for(connection: Connection, backup_schema: str) -> str:
    """Upgrades the database as far as the backup needs, and returns its version.

    An empty database gets the backup's schema, so that the release that wrote the data can start
    on it. A later schema stays, as a server may be using it. Migrations only add, so old rows fit.
    """
    current = schema_version(connection)
    if current is not None:
        advice = "Restore with that release, or into an empty database"
        _require_known(current, describe_database(connection.engine.url), advice)
        known = known_versions()
        if known.index(current) >= known.index(backup_schema):
            return current
    upgrade(connection, backup_schema)
    return backup_schema


def _keep_writers_out(connection: Connection, tables: Collection[Table]) -> None:
    """On SQLite the migration lock has done so already."""
    if connection.dialect.name == "sqlite":
        return
    names = ", ".join(map(connection.dialect.identifier_preparer.format_table, tables))
    give_up_at = time.monotonic() + FOR_MIGRATIONS.lock_s
    while True:
        try:
            with connection.begin_nested():
                # A server's transaction may hold one table and wait for another that is locked
                # here. Giving way this soon keeps PostgreSQL from ending it as a deadlock.
                connection.exec_driver_sql("SET LOCAL lock_timeout = '200ms'")
                connection.exec_driver_sql(f"LOCK TABLE {names} IN EXCLUSIVE MODE")
            return
        except OperationalError as error:
            is_busy = isinstance(error.orig, LockNotAvailable | DeadlockDetected)
            if not is_busy or time.monotonic() > give_up_at:
                raise


def _require_no_data(connection: Connection, tables: Collection[Table]) -> None:
    # A server notes a fact as soon as it starts with a key, and a restore keeps the facts anyway.
    filled = [
        table.name
        for table in tables
        if table.name != facts.name and connection.scalar(select(exists().select_from(table)))
    ]
    if filled:
        raise BackupError(
            f"{describe_database(connection.engine.url)} already has rows in "
            f"{', '.join(filled)}. --force replaces them"
        )


def _replace_rows(
    connection: Connection, tables: dict[str, Table], backup: BackupReader
) -> tuple[RowCounts, list[str]]:
    """Returns the rows restored to each table, and the names of the tables that were left out."""
    # TRUNCATE would be quicker, but it blocks readers, and a backup under way would see no rows.
    for table in reversed(tables.values()):
        # The audit log must still show what was changed after the backup.
        if table.name != audit_log.name:
            connection.execute(delete(table))
    rows = {}
    left_out = []
    for stored in backup.tables():
        if stored.name in tables:
            if stored.name == audit_log.name:
                stored = _missing_entries(connection, stored)
            rows[stored.name] = insert_rows(connection, tables[stored.name], stored)
        else:
            left_out.append(stored.name)
    return rows, left_out


def _missing_entries(connection: Connection, stored: TableRows) -> TableRows:
    """The backup's audit entries that the database does not have."""
    present = set(connection.scalars(select(audit_log.c.id)))
    id_at = stored.columns.index("id")
    return stored._replace(rows=(row for row in stored.rows if row[id_at] not in present))


def _count_storage(connection: Connection) -> None:
    """A backup from before there were quotas holds records, but no count of them."""
    after: str | None = ""
    while after is not None:
        after = storage.recount(connection, RECORDS, after)


def _keep_revoked_keys_objects(connection: Connection) -> None:
    """Such a backup's revoked keys keep their objects, as they do in an upgrade."""
    connection.execute(update(keys).where(keys.c.revoked.is_not(None)).values(keeps_objects=True))


def _lacks_admin_key(connection: Connection) -> bool:
    had_key = connection.scalar(select(exists().where(facts.c.name == "had_key")))
    has_admin = any(limits.is_in_force for limits in admin_keys_limits(connection))
    return bool(had_key and not has_admin)
