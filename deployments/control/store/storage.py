"""Counts the bytes that each key has stored, in whichever table they lie.

A table takes part by describing its objects in a `Source`. It calls `count` in each transaction
that writes or deletes some, and then `require_room` if a quota applies and they have grown.
A key's total is one row, so a check costs the same however much the key has stored.
The table's sweep deletes the objects of `revoked_owners`.
"""

import sqlite3
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from sqlalchemy import (
    BindParameter,
    Column,
    ColumnElement,
    Connection,
    bindparam,
    delete,
    func,
    select,
    union,
)

from deployments.contracts.failures import RequestError
from deployments.contracts.storage import Quota, StorageUse
from deployments.control.store.queries import upsert
from deployments.control.store.tables import keys, storage_objects, storage_totals

_IDS_PER_STATEMENT = 500
_IDS_PER_RECOUNT = 250
_KEYS_PER_SWEEP = 500


class Source(NamedTuple):
    """The columns of a table whose rows count against their key's quota."""

    id: Column[str]
    key_id: Column[str]
    size: Callable[[Connection], ColumnElement[int]]
    """Gives the expression for one row's bytes."""

    @property
    def name(self) -> str:
        return self.id.table.name


def byte_length(connection: Connection, column: Column[Any]) -> ColumnElement[int]:
    """`octet_length` need not read the value. Older SQLites count characters in its place."""
    if connection.dialect.name == "sqlite" and sqlite3.sqlite_version_info < (3, 43):
        return func.length(column)
    return func.octet_length(column)


def count(connection: Connection, source: Source, object_ids: Collection[str]) -> int:
    """Counts the objects as they now are, or as gone. Returns by how many bytes they have grown."""
    ids = sorted(object_ids)
    growth: Counter[str] = Counter()
    for start in range(0, len(ids), _IDS_PER_STATEMENT):
        growth.update(_measure(connection, source, ids[start : start + _IDS_PER_STATEMENT]))
    # In one order, so that two clusters' transactions cannot wait for each other.
    for key_id in sorted(growth):
        insert = upsert(connection.engine, storage_totals)
        insert = insert.values(key_id=key_id, bytes=growth[key_id])
        total = {"bytes": storage_totals.c.bytes + insert.excluded.bytes}
        connection.execute(insert.on_conflict_do_update(index_elements=["key_id"], set_=total))
    return growth.total()


def require_room(connection: Connection, quota: Quota, more_bytes: int = 0) -> None:
    """Raises a 429 if the quota is exceeded, which rolls the caller's transaction back."""
    if refusal := quota.refusal(read_use(connection, quota), more_bytes):
        raise RequestError(refusal)


def read_use(connection: Connection, quota: Quota) -> StorageUse:
    key_bytes = _total_of(connection, [quota.key_id])
    team_bytes = _total_of(connection, quota.team_key_ids) if quota.team_key_ids else 0
    return StorageUse(key_bytes, team_bytes)


def revoked_owners(connection: Connection) -> list[str]:
    """The ids of some revoked keys that still have objects.

    Nobody can read or delete those, and they no longer count for the key's team. If they stayed,
    each new key would add to what the team stores.
    """
    query = (
        select(keys.c.id)
        .join(storage_totals, storage_totals.c.key_id == keys.c.id)
        .where(keys.c.revoked.is_not(None), keys.c.keeps_objects.is_(None))
        .where(storage_totals.c.bytes > 0)
    )
    return list(connection.scalars(query.limit(_KEYS_PER_SWEEP)))


def recount(connection: Connection, source: Source, after: str) -> str | None:
    """Counts the next few objects again, as an older release writes and deletes them uncounted.

    Returns the `after` for the next call, or None at the end.
    """
    stored = select(source.id.label("id")).where(source.id > after)
    counted = select(storage_objects.c.id).where(
        storage_objects.c.source == source.name, storage_objects.c.id > after
    )
    firsts = [each.order_by("id").limit(_IDS_PER_RECOUNT).subquery() for each in (stored, counted)]
    either = union(*(select(each) for each in firsts)).order_by("id").limit(_IDS_PER_RECOUNT)
    ids: list[str] = list(connection.scalars(either))
    count(connection, source, ids)
    return ids[-1] if len(ids) == _IDS_PER_RECOUNT else None


def _total_of(connection: Connection, key_ids: Collection[str]) -> int:
    # A team may have more keys than a statement may have parameters.
    listed: BindParameter[Any] = bindparam(
        "key_ids", list(key_ids), expanding=True, literal_execute=True
    )
    total = select(func.sum(storage_totals.c.bytes)).where(storage_totals.c.key_id.in_(listed))
    return int(connection.scalar(total) or 0)


def _measure(connection: Connection, source: Source, ids: list[str]) -> Counter[str]:
    """Brings the objects' rows in `storage_objects` up to date. Returns each key's growth."""
    columns = (storage_objects.c.id, storage_objects.c.key_id, storage_objects.c.bytes)
    of_source = storage_objects.c.source == source.name
    measure = select(source.id, source.key_id, source.size(connection)).where(source.id.in_(ids))
    actual = {tuple(row) for row in connection.execute(measure)}
    find_counted = select(*columns).where(of_source, storage_objects.c.id.in_(ids))
    counted = {tuple(row) for row in connection.execute(find_counted)}

    # Only the rows that a statement returns change a total, as another cluster may count them too.
    growth: Counter[str] = Counter()
    if stale_ids := [object_id for object_id, _, _ in counted - actual]:
        forget = delete(storage_objects).where(of_source, storage_objects.c.id.in_(stale_ids))
        for row in connection.execute(forget.returning(*columns)):
            growth[row.key_id] -= row.bytes
    if new := sorted(actual - counted):
        rows = [
            {"source": source.name, "id": object_id, "key_id": key_id, "bytes": size}
            for object_id, key_id, size in new
        ]
        note = upsert(connection.engine, storage_objects).on_conflict_do_nothing()
        for row in connection.execute(note.returning(*columns), rows):
            growth[row.key_id] += row.bytes
    return growth
