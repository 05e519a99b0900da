"""Notices each row that an admin's operation writes, and adds it to the audit log.

It listens to the engine's statements, so a new query or table is audited with no code of its own.
The entry is written on the statement's connection, and so commits or rolls back with the change.
"""

import json
from contextvars import ContextVar
from functools import partial
from typing import Any

from sqlalchemy import (
    JSON,
    ColumnElement,
    Connection,
    Delete,
    Engine,
    Insert,
    Table,
    Text,
    Update,
    cast,
    event,
    select,
    true,
    tuple_,
)

from deployments.config import AppConfig
from deployments.contracts.audit import Attempt
from deployments.contracts.redaction import REDACTED, is_secret_name, redact, redact_text
from deployments.control.store.audit_log import Change, add_changes
from deployments.control.store.tables import (
    aliases,
    audit_log,
    facts,
    key_stamp,
    model_changes,
    retired_secrets,
    usage,
)

current_attempt: ContextVar[Attempt | None] = ContextVar("current_attempt", default=None)
"""The attempt for which the running task works. `AsyncStore` carries it to the store's thread."""

# An operation may write these along the way, but they hold nothing that an admin has set.
# A rotation shows as a change of its key's own row.
_NOT_AUDITED = {audit_log, facts, key_stamp, retired_secrets, usage}
# The fields of these JSON columns are shown as the row's own, as the admin routes show them.
_SPREAD_COLUMNS = ("limits", "config", "options")
_ROWS_BEFORE = "rayloom_rows_before"

_Row = dict[str, Any]
_PrimaryKey = tuple[Any, ...]
FileEntries = dict[tuple[Table, str], _Row]
"""The config file's entries, by the table and the name of the row that can take their place."""


def file_entries(config: AppConfig) -> FileEntries:
    models = {(model_changes, each.name): each.as_written for each in config.models}
    return models | {(aliases, each.name): each.as_written for each in config.aliases}


def capture_changes(engine: Engine, from_file: FileEntries) -> None:
    event.listen(engine, "before_execute", _read_old_rows)
    event.listen(engine, "after_execute", partial(_log_changed_rows, from_file))


def _audited_table(statement: Any) -> Table | None:
    if not isinstance(statement, Insert | Update | Delete) or current_attempt.get() is None:
        return None
    table = statement.table
    assert isinstance(table, Table)
    return None if table in _NOT_AUDITED else table


def _read_old_rows(
    connection: Connection, statement: Any, many: list[_Row], single: _Row, _: Any
) -> None:
    table = _audited_table(statement)
    if table is None:
        return
    before: dict[_PrimaryKey, _Row | None] = {}
    for parameters in many or [single]:
        if isinstance(statement, Insert):
            values = statement.compile(dialect=connection.dialect).params
            primary_key = _primary_key(table, {**values, **parameters})
            before[primary_key] = _read_row(connection, table, primary_key)
        else:
            matching = true() if statement.whereclause is None else statement.whereclause
            before |= _read_rows(connection, table, matching, parameters)
    connection.info[_ROWS_BEFORE] = before


def _log_changed_rows(
    from_file: FileEntries, connection: Connection, statement: Any, *_: Any
) -> None:
    table = _audited_table(statement)
    attempt = current_attempt.get()
    if table is None or attempt is None:
        return
    changes = []
    for primary_key, old in connection.info.pop(_ROWS_BEFORE).items():
        new = _read_row(connection, table, primary_key)
        if new != old:
            # Where an admin has stored no row, the file's entry is what is in force.
            written = from_file.get((table, primary_key[0]))
            in_file = (old or new or {}) | {"config": json.dumps(written)} if written else None
            changes.append(_describe(table, old or in_file, new or in_file))
    if changes:
        add_changes(connection, attempt, changes)


def _primary_key(table: Table, row: _Row) -> _PrimaryKey:
    return tuple(row[column.name] for column in table.primary_key)


def _read_row(connection: Connection, table: Table, primary_key: _PrimaryKey) -> _Row | None:
    is_the_row = tuple_(*table.primary_key) == tuple_(*primary_key)
    return _read_rows(connection, table, is_the_row).get(primary_key)


def _read_rows(
    connection: Connection,
    table: Table,
    matching: ColumnElement[bool],
    parameters: _Row | None = None,
) -> dict[_PrimaryKey, _Row]:
    # JSON is read as text, because an admin must be able to remove a row that is corrupt.
    columns = [
        cast(column, Text).label(column.name) if isinstance(column.type, JSON) else column
        for column in table.columns
    ]
    query = select(*columns).where(matching).with_for_update()
    rows = connection.execute(query, parameters).mappings()
    return {_primary_key(table, dict(row)): dict(row) for row in rows}


def _describe(table: Table, old: _Row | None, new: _Row | None) -> Change:
    row = new or old or {}
    public_ids = [row[name] for name in row if name.endswith(("id", "name")) and row[name]]
    old_fields = None if old is None else _public_fields(table, old)
    new_fields = None if new is None else _public_fields(table, new)
    if old and new and new_fields is not None and _secrets(old) != _secrets(new):
        new_fields["secret"] = REDACTED
    row_id = redact_text(str(public_ids[0])) if public_ids else ""
    return Change(table.name, row_id, old_fields, new_fields)


def _secrets(row: _Row) -> _Row:
    return {name: value for name, value in row.items() if is_secret_name(name)}


def _public_fields(table: Table, row: _Row) -> _Row:
    fields: _Row = {}
    for name, value in row.items():
        if value is None or is_secret_name(name):
            continue
        if isinstance(table.c[name].type, JSON):
            value = _decode(value)
        if name in _SPREAD_COLUMNS and isinstance(value, dict):
            fields |= value
        else:
            fields[name] = value
    public: _Row = redact(fields)
    return public


def _decode(text: str) -> Any:
    try:
        # A reply cannot hold NaN or Infinity as numbers.
        return json.loads(text, parse_constant=str)
    except ValueError:
        return "[unreadable]"
