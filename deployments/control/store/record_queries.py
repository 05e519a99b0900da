"""The reads and writes of records."""

import json
import time
from collections.abc import Collection
from typing import Any, final

from sqlalchemy import (
    ColumnElement,
    Connection,
    Engine,
    Select,
    and_,
    case,
    delete,
    exists,
    or_,
    select,
    update,
)
from sqlalchemy.exc import IntegrityError

from deployments.contracts.records import (
    LEASE_S,
    JournalEntry,
    Lease,
    LeasedJob,
    Page,
    Record,
    RecordCalls,
)
from deployments.contracts.storage import Quota, StorageUse
from deployments.control.store import record_journal, record_leases, storage
from deployments.control.store.queries import upsert
from deployments.control.store.record_pages import cursor_conditions, read_page
from deployments.control.store.record_rows import (
    KNOWN_STATES,
    columns_for_state,
    decode_json,
    record_from_row,
    rows_from_records,
    select_records,
)
from deployments.control.store.record_sizes import RECORDS
from deployments.control.store.rows import UsageRows
from deployments.control.store.tables import record_events, records

_MAX_EVENTS_PER_READ = 2000
_MAX_DELETED_PER_SWEEP = 500
_IS_RUNNING = records.c.state == "running"
# A record in a state that this release does not know is left to the release that wrote it.
_IS_KNOWN = records.c.state.in_(KNOWN_STATES)


@final
class RecordQueries(RecordCalls):
    """Implements `RecordCalls`, which describes each method. The methods block."""

    def __init__(self, engine: Engine) -> None:
        self.billed: UsageRows = {}
        """The new totals of the usage rows that this object's calls have added to."""
        self._engine = engine

    def add(
        self,
        new: list[Record],
        keep_s: float | None = None,
        job: JournalEntry | None = None,
        quota: Quota | None = None,
    ) -> bool:
        new_ids = {record.id for record in new}
        stored_parents = {record.parent for record in new if record.parent} - new_ids
        starts_a_job = any(record.parent and record.state == "running" for record in new)
        expires = time.time() + keep_s if keep_s else None
        insert = upsert(self._engine, records).on_conflict_do_nothing(index_elements=["id"])
        try:
            with self._engine.begin() as connection:
                if not _can_take_children(connection, stored_parents, new_ids):
                    return False
                if starts_a_job:
                    # Clients read the events of a parent's latest job only, so earlier ones can go.
                    _delete_siblings_events(connection, stored_parents, new_ids)
                rows = rows_from_records(new, expires)
                for row in rows:
                    if job and row["id"] == job.lease.record_id:
                        row["holder"] = job.lease.holder
                connection.execute(insert, rows)
                _count_within(connection, new_ids, quota)
                billed = record_journal.add_entry(connection, job) if job else None
        except IntegrityError:
            # Another cluster's Control gave the parent an active child after the check above.
            return False
        self.billed |= billed or {}
        return True

    def get(
        self, key_id: str, kind: str, record_id: str, with_context: bool = False
    ) -> Record | None:
        query = select_records(with_context).where(_visible_to(key_id, kind, record_id))
        with self._engine.connect() as connection:
            row = connection.execute(query).first()
        return record_from_row(row) if row else None

    def children(
        self,
        key_id: str,
        kind: str,
        parent: str | None,
        page: Page,
        label: str | None = None,
        with_context: bool = False,
    ) -> tuple[list[Record], bool] | None:
        in_list = and_(
            records.c.parent == parent, records.c.kind == kind, records.c.key_id == key_id
        )
        query = select_records(with_context).where(in_list)
        if label:
            query = query.where(records.c.label == label)
        # With only `before`, the page is the one that ends at the cursor. Its records are found by
        # reading away from the cursor, and are then put back in order.
        reads_backwards = page.before is not None and page.after is None
        if page.descending == reads_backwards:
            query = query.order_by(records.c.position)
        else:
            query = query.order_by(records.c.position.desc())

        with self._engine.connect() as connection:
            within_cursors = cursor_conditions(connection, in_list, page)
            if within_cursors is None:
                return None
            found, has_more = read_page(connection, query.where(*within_cursors), page.limit)
        if reads_backwards:
            found.reverse()
        return found, has_more

    def edit(
        self,
        key_id: str,
        kind: str,
        record_id: str,
        changes: dict[str, Any],
        quota: Quota | None = None,
    ) -> Record | None:
        is_the_record = _visible_to(key_id, kind, record_id)
        find = select_records(with_context=False).where(is_the_record)
        with self._engine.begin() as connection:
            row = connection.execute(find.with_for_update()).first()
            if row:
                # This call raises if the row is unreadable, and so keeps it from being changed.
                record_from_row(row)
                edits = json.dumps(json.loads(row.edits) | changes)
                connection.execute(update(records).where(is_the_record).values(edits=edits))
                _count_within(connection, [record_id], quota)
        return self.get(key_id, kind, record_id)

    def storage_use(self, quota: Quota) -> StorageUse:
        with self._engine.connect() as connection:
            return storage.read_use(connection, quota)

    def remove(self, key_id: str, kind: str, record_id: str) -> bool:
        with self._engine.begin() as connection:
            return _delete_with_children(connection, _visible_to(key_id, kind, record_id))

    def cancel(self, key_id: str, kind: str, record_id: str) -> Record | None:
        is_active = records.c.lease_ends.is_not(None)
        cancel = update(records).where(_visible_to(key_id, kind, record_id), _IS_KNOWN, is_active)
        with self._engine.begin() as connection:
            if connection.execute(cancel.values(columns_for_state("cancelled"))).rowcount:
                storage.count(connection, RECORDS, [record_id])
            record_journal.delete_ended(connection)
        return self.get(key_id, kind, record_id)

    def resume(self, record: Record, job: JournalEntry) -> bool:
        resume = (
            update(records)
            .where(records.c.id == record.id)
            .where(records.c.state == "waiting", records.c.event_count == record.event_count)
            .values(body=json.dumps(record.body), holder=job.lease.holder, lapses=0)
            .values(columns_for_state("running"))
        )
        with self._engine.begin() as connection:
            if connection.execute(resume).rowcount == 0:
                return False
            billed = record_journal.add_entry(connection, job)
        self.billed |= billed or {}
        return True

    def append(
        self, entry: JournalEntry, first_sequence: int, events: list[Any], changed: list[Record]
    ) -> bool:
        record, *made = changed
        # However long the job has run, clients get some time after its last write to fetch the end.
        earliest_expiry = time.time() + 2 * LEASE_S
        expires_too_soon = records.c.expires < earliest_expiry
        columns = columns_for_state(record.state) | {
            "body": json.dumps(record.body),
            "event_count": first_sequence + len(events),
            "expires": case((expires_too_soon, earliest_expiry), else_=records.c.expires),
        }
        rewrite = update(records).where(record_leases.is_held(entry.lease)).values(columns)
        with self._engine.connect() as connection:
            if connection.execute(rewrite).rowcount == 0:
                return False
            if record_journal.would_leave_gap(connection, entry):
                return False
            billed = record_journal.add_entry(connection, entry)
            if billed is None:
                # This call is a repeat, and may even come after later ones. Nothing is committed.
                return True
            _insert_events(connection, record.id, first_sequence, events)
            _insert_or_rewrite(connection, made)
            written_ids = [each.id for each in made]
            if record.state != "running":
                record_journal.delete_entries(connection, record.id)
                # Counting adds up all of a record's events, so it is not done at every write.
                written_ids.append(record.id)
            storage.count(connection, RECORDS, written_ids)
            connection.commit()
        self.billed |= billed
        return True

    def renew(self, lease: Lease) -> bool:
        with self._engine.begin() as connection:
            return record_leases.renew(connection, lease)

    def release(self, lease: Lease) -> None:
        with self._engine.begin() as connection:
            record_leases.release(connection, lease)

    def adopt(self, holder: str) -> LeasedJob | None:
        with self._engine.begin() as connection:
            lease = record_leases.take_oldest(connection, holder)
            if lease is None:
                return None
            count_events = select(records.c.event_count).where(records.c.id == lease.record_id)
            journal = record_journal.read_entries(connection, lease.record_id)
            return LeasedJob(lease, connection.scalars(count_events).one(), journal)

    def events_after(
        self, key_id: str, kind: str, record_id: str, after: int
    ) -> tuple[bool, list[Any]]:
        next_events = (
            select(record_events.c.event)
            .where(record_events.c.record_id == record_id, record_events.c.sequence > after)
            .order_by(record_events.c.sequence)
            .limit(_MAX_EVENTS_PER_READ)
        )
        with self._engine.connect() as connection:
            # The state is read before the events, so that no event of an ended record is missed.
            state = connection.scalar(
                select(records.c.state).where(_visible_to(key_id, kind, record_id))
            )
            if state is None:
                return False, []
            found = connection.scalars(next_events).all()
        more_may_follow = state == "running" or len(found) == _MAX_EVENTS_PER_READ
        return more_may_follow, [decode_json(record_id, event) for event in found]

    def sweep(self, end_leases: bool) -> bool:
        """Deletes expired records and revoked keys' ones. If asked, ends leases that have run out.

        Returns whether a job waits to be adopted.
        """
        expired = _ids(records.c.expires < time.time(), _IS_KNOWN, ~_IS_RUNNING)
        with self._engine.begin() as connection:
            expired_ids = connection.scalars(expired.limit(_MAX_DELETED_PER_SWEEP)).all()
            if expired_ids:
                _delete_with_children(connection, records.c.id.in_(expired_ids))
            _delete_of_revoked_keys(connection)
            if end_leases:
                record_leases.end_lapsed(connection)
            record_journal.delete_ended(connection)
            return record_leases.any_unheld(connection)

    def recount(self, after: str) -> str | None:
        """Corrects the counts of the next few records, as `storage.recount` describes."""
        with self._engine.begin() as connection:
            return storage.recount(connection, RECORDS, after)


def _ids(*conditions: ColumnElement[bool]) -> Select[Any]:
    """Selects the ids of the records that meet all the conditions."""
    return select(records.c.id).where(*conditions)


def _visible_to(key_id: str, kind: str, record_id: str) -> ColumnElement[bool]:
    """Matches the record if it belongs to the key, and has not expired or is still running."""
    is_kept = or_(records.c.expires.is_(None), records.c.expires >= time.time(), _IS_RUNNING)
    is_owned = and_(records.c.key_id == key_id, records.c.kind == kind)
    return and_(records.c.id == record_id, is_owned, is_kept)


def _can_take_children(connection: Connection, parents: set[str], new_ids: set[str]) -> bool:
    """Whether every parent exists, and has no running or waiting child other than the new ones."""
    existing = connection.scalars(_ids(records.c.id.in_(parents))).all()
    if len(existing) < len(parents):
        return False
    active_children = _ids(records.c.active_in.in_(parents), records.c.id.not_in(new_ids))
    return connection.execute(active_children).first() is None


def _count_within(connection: Connection, ids: Collection[str], quota: Quota | None) -> None:
    """A write that adds nothing always passes. So does a repeat, whose first try has worked."""
    growth = storage.count(connection, RECORDS, ids)
    if quota and growth > 0:
        storage.require_room(connection, quota)


def _insert_events(
    connection: Connection, record_id: str, first_sequence: int, events: list[Any]
) -> None:
    rows = [
        {"record_id": record_id, "sequence": sequence, "event": json.dumps(event)}
        for sequence, event in enumerate(events, start=first_sequence)
    ]
    if rows:
        connection.execute(upsert(connection.engine, record_events).on_conflict_do_nothing(), rows)


def _insert_or_rewrite(connection: Connection, made: list[Record]) -> None:
    """Stores the records that a job has made. One that is already stored gets its new body."""
    if made:
        insert = upsert(connection.engine, records)
        statement = insert.on_conflict_do_update(
            index_elements=["id"], set_={"body": insert.excluded.body}
        )
        connection.execute(statement, rows_from_records(made, expires=None))


def _delete_events(connection: Connection, record_ids: Select[Any] | list[str]) -> None:
    connection.execute(delete(record_events).where(record_events.c.record_id.in_(record_ids)))


def _delete_siblings_events(connection: Connection, parents: set[str], new_ids: set[str]) -> None:
    has_events = exists().where(record_events.c.record_id == records.c.id)
    siblings = _ids(records.c.parent.in_(parents), records.c.id.not_in(new_ids), has_events)
    sibling_ids = list(connection.scalars(siblings))
    _delete_events(connection, sibling_ids)
    storage.count(connection, RECORDS, sibling_ids)


def _delete_of_revoked_keys(connection: Connection) -> None:
    """A running job finishes first, as a revoked key's other requests do."""
    owners = storage.revoked_owners(connection)
    if not owners:
        return
    child = records.alias("child")
    has_running_child = exists().where(
        child.c.active_in == records.c.id, child.c.state == "running"
    )
    unused = _ids(records.c.parent.is_(None), records.c.key_id.in_(owners), _IS_KNOWN, ~_IS_RUNNING)
    unused = unused.where(~has_running_child)
    if unused_ids := connection.scalars(unused.limit(_MAX_DELETED_PER_SWEEP)).all():
        _delete_with_children(connection, records.c.id.in_(unused_ids))


def _delete_with_children(connection: Connection, which: ColumnElement[bool]) -> bool:
    """Deletes records, their children and the events of both. Returns whether any matched."""
    deleted_ids = list(connection.scalars(delete(records).where(which).returning(records.c.id)))
    is_child = records.c.parent.in_(deleted_ids)
    _delete_events(connection, deleted_ids)
    _delete_events(connection, _ids(is_child))
    child_ids = connection.scalars(delete(records).where(is_child).returning(records.c.id)).all()
    storage.count(connection, RECORDS, [*deleted_ids, *child_ids])
    record_journal.delete_ended(connection)
    return bool(deleted_ids)
