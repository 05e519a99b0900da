"""The reads and writes of records. Each can be repeated safely, as a caller may not learn that it worked."""

import json
import time
from typing import Any

from sqlalchemy import ColumnElement, Connection, Engine, and_, case, delete, or_, select, update

from deployments.control.store.queries import upsert
from deployments.control.store.tables import record_events as events
from deployments.control.store.tables import records
from deployments.messages import LEASE_S, Record, RecordState

_EVENTS_A_READ = 2000
_EXPIRED_A_SWEEP = 500
_RUNNING = records.c.state == "running"


class RecordQueries:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def add(self, record: Record, keep_s: float | None) -> None:
        row = vars(record) | {
            "body": json.dumps(record.body),
            "context": json.dumps(record.context),
            "expires": keep_s and time.time() + keep_s,
            "lease_ends": _lease_end(record.state),
        }
        with self._engine.begin() as connection:
            connection.execute(upsert(self._engine, records).values(row).on_conflict_do_nothing())

    def get(self, key_id: str, kind: str, record_id: str, with_context: bool = False) -> Record | None:
        columns = [records.c.state, records.c.event_count, records.c.body] + [records.c.context] * with_context
        with self._engine.connect() as connection:
            row = connection.execute(select(*columns).where(_owned(key_id, kind, record_id))).first()
        if row is None:
            return None
        context = json.loads(row.context) if with_context else None
        return Record(record_id, kind, key_id, json.loads(row.body), context, row.state, row.event_count)

    def remove(self, key_id: str, kind: str, record_id: str) -> bool:
        with self._engine.begin() as connection:
            return _remove(connection, _owned(key_id, kind, record_id))

    def cancel(self, key_id: str, kind: str, record_id: str) -> Record | None:
        with self._engine.begin() as connection:
            running = update(records).where(_owned(key_id, kind, record_id), _RUNNING)
            connection.execute(running.values(state="cancelled", lease_ends=None))
        return self.get(key_id, kind, record_id)

    def append(self, record_id: str, first: int, new: list[Any], body: Any, state: RecordState) -> bool:
        """Also renews the lease. False if the record is no longer running, which tells its writer to stop."""
        change: dict[str, Any] = {"state": state, "event_count": first + len(new), "lease_ends": _lease_end(state)}
        change |= {"body": json.dumps(body)} if body else {}
        # However long it ran, its readers get time to fetch its end.
        soonest = time.time() + 2 * LEASE_S
        change["expires"] = case((records.c.expires < soonest, soonest), else_=records.c.expires)
        rows = [{"record_id": record_id, "sequence": at, "event": json.dumps(e)} for at, e in enumerate(new, first)]
        with self._engine.begin() as connection:
            if not connection.execute(
                update(records).where(records.c.id == record_id, _RUNNING).values(change)
            ).rowcount:
                return False
            if rows:
                connection.execute(upsert(self._engine, events).on_conflict_do_nothing(), rows)
        return True

    def events_after(self, key_id: str, kind: str, record_id: str, after: int) -> tuple[bool, list[Any]]:
        """Whether more may follow, and the next events."""
        with self._engine.connect() as connection:
            # The state is read first, so a record that has ended has all its events in place.
            state = connection.scalar(select(records.c.state).where(_owned(key_id, kind, record_id)))
            later = select(events.c.event).where(events.c.record_id == record_id, events.c.sequence > after)
            found = connection.scalars(later.order_by(events.c.sequence).limit(_EVENTS_A_READ)).all() if state else []
        return state == "running" or len(found) == _EVENTS_A_READ, list(map(json.loads, found))

    def sweep(self, end_leases: bool) -> None:
        now = time.time()
        with self._engine.begin() as connection:
            expired = select(records.c.id).where(records.c.expires < now, ~_RUNNING).limit(_EXPIRED_A_SWEEP)
            if ids := connection.scalars(expired).all():
                _remove(connection, records.c.id.in_(ids))
            if end_leases:
                lapsed = update(records).where(records.c.lease_ends < now)
                connection.execute(lapsed.values(state="lost", lease_ends=None))


def _lease_end(state: RecordState) -> float | None:
    return time.time() + LEASE_S if state == "running" else None


def _owned(key_id: str, kind: str, record_id: str) -> ColumnElement[bool]:
    kept = or_(records.c.expires.is_(None), records.c.expires >= time.time(), _RUNNING)
    return and_(records.c.id == record_id, records.c.key_id == key_id, records.c.kind == kind, kept)


def _remove(connection: Connection, which: ColumnElement[bool]) -> bool:
    ids = connection.scalars(delete(records).where(which).returning(records.c.id)).all()
    connection.execute(delete(events).where(events.c.record_id.in_(ids)))
    return bool(ids)
