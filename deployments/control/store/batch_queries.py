"""The reads and writes of batches."""

import json
import time
from typing import Any, final

from pydantic import TypeAdapter
from sqlalchemy import ColumnElement, Connection, Engine, Row, and_, delete, select, true, update

from deployments.contracts.batches import (
    Batch,
    BatchCalls,
    BatchOrder,
    BatchWrite,
    Progress,
    WriteReceipt,
)
from deployments.contracts.records import LEASE_S, Page
from deployments.contracts.storage import Quota
from deployments.control.store import batch_leases, file_chunks, storage
from deployments.control.store.batch_leases import IS_ACTIVE
from deployments.control.store.file_queries import FileQueries, is_visible
from deployments.control.store.listing import read_rows
from deployments.control.store.queries import upsert
from deployments.control.store.record_rows import UnreadableRecordError
from deployments.control.store.rows import UsageRows
from deployments.control.store.tables import batches, files
from deployments.control.store.usage_queries import add_to_total

# All batches share the usage rows that have this name in place of an ingress's id.
_ALL_BATCHES = "batches"
_KEEP_ENDED_S = 30 * 86400
_MAX_DELETED_PER_SWEEP = 500
_ORDER = TypeAdapter(BatchOrder)
_PROGRESS = TypeAdapter(Progress)


def _batch_bytes(connection: Connection) -> ColumnElement[int]:
    order_bytes = storage.byte_length(connection, batches.c.request)
    return order_bytes + storage.byte_length(connection, batches.c.progress)


_BATCHES = storage.Source(batches.c.id, batches.c.key_id, _batch_bytes)


@final
class BatchQueries(FileQueries, BatchCalls):
    """Implements `BatchCalls`, which describes each method. The methods block."""

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self.billed: UsageRows = {}
        """The new totals of the usage rows that this object's calls have added to."""

    def add_batch(self, order: BatchOrder, quota: Quota) -> bool:
        row = {
            "id": order.id,
            "key_id": order.key_id,
            "position": time.time_ns(),
            "input_file_id": order.input_file_id,
            "request": _encode(_ORDER, order),
            "progress": _encode(_PROGRESS, Progress()),
            "writes": 0,
            "holder": batch_leases.NOBODY,
            "lease_ends": 0,
            "lapses": 0,
            "expires": order.expires_at,
        }
        find_file = select(files.c.id).where(is_visible(order.key_id, order.input_file_id))
        with self._engine.begin() as connection:
            if connection.scalar(find_file) is None:
                return False
            connection.execute(upsert(self._engine, batches).values(row).on_conflict_do_nothing())
            storage.count(connection, _BATCHES, [order.id])
            storage.require_room(connection, quota)
        return True

    def get_batch(self, key_id: str, batch_id: str) -> Batch | None:
        with self._engine.connect() as connection:
            return _find(connection, _owned_by(key_id), batches.c.id == batch_id)

    def list_batches(
        self, key_id: str | None, page: Page, only_active: bool = False
    ) -> tuple[list[Batch], bool] | None:
        query = select(batches).where(IS_ACTIVE if only_active else true())
        with self._engine.connect() as connection:
            found = read_rows(connection, batches, query, page, _owned_by(key_id))
        if found is None:
            return None
        rows, has_more = found
        return [_batch_from(row) for row in rows], has_more

    def cancel_batch(self, key_id: str | None, batch_id: str) -> Batch | None:
        is_the_batch = and_(_owned_by(key_id), batches.c.id == batch_id)
        cancel = update(batches).where(is_the_batch, IS_ACTIVE, batches.c.cancelling_at.is_(None))
        with self._engine.begin() as connection:
            connection.execute(cancel.values(cancelling_at=int(time.time())))
            return _find(connection, is_the_batch)

    def adopt_batch(self, holder: str) -> Batch | None:
        with self._engine.begin() as connection:
            batch_id = batch_leases.take_oldest(connection, holder)
        if batch_id is None:
            return None
        # The lease is committed first, so that an unreadable row does not hold up the others.
        with self._engine.connect() as connection:
            return _find(connection, batches.c.id == batch_id)

    def write_batch(self, write: BatchWrite) -> WriteReceipt | None:
        is_held = and_(batches.c.id == write.order.id, batches.c.holder == write.holder)
        is_next = batches.c.writes == write.number - 1
        advance = update(batches).where(is_held, IS_ACTIVE, is_next).values(_columns_after(write))
        billed: UsageRows = {}
        with self._engine.begin() as connection:
            # No row matches if this call is a repeat, or comes from a holder that was replaced.
            if connection.execute(advance).rowcount:
                _store_results(connection, write)
                # In one order, so that two clusters' transactions cannot wait for each other.
                for scope, used in sorted(write.bills.items()):
                    billed |= add_to_total(connection, _ALL_BATCHES, scope, used)
            is_stored = and_(is_held, batches.c.writes == write.number)
            row = connection.execute(select(batches.c.cancelling_at).where(is_stored)).first()
            over_quota = write.quota.refusal(storage.read_use(connection, write.quota))
        self.billed |= billed
        return WriteReceipt(row.cancelling_at is not None, over_quota) if row else None

    def release_batch(self, batch_id: str, holder: str) -> None:
        with self._engine.begin() as connection:
            batch_leases.release(connection, batch_id, holder)

    def sweep(self, end_leases: bool) -> bool:
        """Deletes expired files and old batches and, if asked, ends the leases that have run out.

        Returns whether a batch waits to be adopted.
        """
        is_old = and_(batches.c.expires < time.time(), batches.c.lease_ends.is_(None))
        old = select(batches.c.id).where(is_old).limit(_MAX_DELETED_PER_SWEEP)
        with self._engine.begin() as connection:
            _expire_of_revoked_keys(connection)
            file_chunks.sweep(connection)
        with self._engine.begin() as connection:
            if old_ids := connection.scalars(old).all():
                connection.execute(delete(batches).where(batches.c.id.in_(old_ids)))
                storage.count(connection, _BATCHES, old_ids)
            if end_leases:
                batch_leases.end_lapsed(connection)
            return batch_leases.any_to_adopt(connection)


def _expire_of_revoked_keys(connection: Connection) -> None:
    """A batch that has not ended keeps its row, and the files that it reads and writes."""
    if owners := storage.revoked_owners(connection):
        finished_files = update(files).where(files.c.key_id.in_(owners), files.c.expires > 0)
        connection.execute(finished_files.values(expires=0))
        has_ended = batches.c.lease_ends.is_(None)
        ended_batches = update(batches).where(batches.c.key_id.in_(owners), has_ended)
        connection.execute(ended_batches.where(batches.c.expires > 0).values(expires=0))


def _owned_by(key_id: str | None) -> ColumnElement[bool]:
    return true() if key_id is None else batches.c.key_id == key_id


def _find(connection: Connection, *conditions: ColumnElement[bool]) -> Batch | None:
    row = connection.execute(select(batches).where(*conditions)).first()
    return _batch_from(row) if row else None


def _batch_from(row: Row[Any]) -> Batch:
    try:
        order = _ORDER.validate_python(json.loads(row.request))
        progress = _PROGRESS.validate_python(json.loads(row.progress))
    except ValueError as error:
        raise UnreadableRecordError(row.id, "its JSON does not describe a batch") from error
    return Batch(order, progress, row.cancelling_at, row.writes, row.lapses)


def _encode(adapter: TypeAdapter[Any], value: Any) -> str:
    return json.dumps(adapter.dump_python(value, mode="json"))


def _columns_after(write: BatchWrite) -> dict[str, Any]:
    columns: dict[str, Any] = {
        "writes": write.number,
        "progress": _encode(_PROGRESS, write.progress),
        "lease_ends": time.time() + LEASE_S,
    }
    if write.output or write.errors:
        columns["lapses"] = 0
    if write.progress.ended_at:
        columns["lease_ends"] = None
        columns["expires"] = write.progress.ended_at + _KEEP_ENDED_S
    return columns


def _store_results(connection: Connection, write: BatchWrite) -> None:
    """Adds to the output file and the error file, and shows them to their key at the end."""
    order = write.order
    ended_at = write.progress.ended_at
    for file_id, name, data, size in (
        (order.output_file_id, "output", write.output, write.progress.output_bytes),
        (order.error_file_id, "error", write.errors, write.progress.error_bytes),
    ):
        start = size - len(data)
        if data and start == 0:
            file_chunks.create(connection, file_id, order.key_id)
        if data:
            file_chunks.append(connection, file_id, start, data)
        if ended_at:
            filename = f"{order.id}_{name}.jsonl"
            expires = ended_at + order.keep_results_s
            file_chunks.publish(connection, file_id, "batch_output", filename, ended_at, expires)
    if ended_at:
        storage.count(connection, _BATCHES, [order.id])
