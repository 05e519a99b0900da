"""The reads and writes of records. Each can be repeated safely, as a caller may not learn that it worked."""

import json
import time
from dataclasses import fields
from itertools import accumulate
from typing import Any, final

from sqlalchemy import (
    ColumnElement,
    Connection,
    Engine,
    Select,
    and_,
    case,
    delete,
    func,
    or_,
    select,
    update,
)
from sqlalchemy.exc import IntegrityError

from deployments.contracts.records import LEASE_S, WAIT_S, Page, Record, RecordCalls, RecordState
from deployments.control.store.queries import upsert
from deployments.control.store.tables import record_events as events
from deployments.control.store.tables import records

_EVENTS_A_READ = 2000
_BYTES_A_PAGE = 32 << 20  # a page is cut short at this, as it passes through Control
_EXPIRED_A_SWEEP = 500
_RUNNING = records.c.state == "running"


@final
class RecordQueries(RecordCalls):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def add(self, new: list[Record], keep_s: float | None = None) -> bool:
        """All or none. False if a parent is gone, or already has a child that is running or waiting."""
        ids, expires = [record.id for record in new], keep_s and time.time() + keep_s
        parents = {record.parent for record in new} - {None, *ids}
        try:
            with self._engine.begin() as connection:
                busy = select(records.c.id).where(
                    records.c.active_in.in_(parents), records.c.id.not_in(ids)
                )
                found = connection.scalars(
                    select(records.c.id).where(records.c.id.in_(parents))
                ).all()
                if len(found) < len(parents) or connection.execute(busy).first():
                    return False
                # Only the latest child's events can still have a reader.
                siblings = select(records.c.id).where(
                    records.c.parent.in_(parents), records.c.id.not_in(ids)
                )
                if any(record.parent and record.state == "running" for record in new):
                    connection.execute(delete(events).where(events.c.record_id.in_(siblings)))
                insert = upsert(self._engine, records).on_conflict_do_nothing(index_elements=["id"])
                connection.execute(insert, _rows(new, expires))
        except IntegrityError:  # another Control got in between
            return False
        return True

    def get(
        self, key_id: str, kind: str, record_id: str, with_context: bool = False
    ) -> Record | None:
        return next(
            iter(self._read(_selection(with_context).where(_owned(key_id, kind, record_id)))), None
        )

    def children(
        self,
        key_id: str,
        kind: str,
        parent: str | None,
        page: Page,
        label: str | None = None,
        with_context: bool = False,
    ) -> tuple[list[Record], bool] | None:
        """A page and whether more follow. None if the page's cursor is not among them."""
        among = [records.c.parent == parent, records.c.kind == kind, records.c.key_id == key_id]
        query = _selection(with_context).where(
            *among, *([records.c.label == label] if label else [])
        )
        for cursor, is_later in ((page.after, not page.descending), (page.before, page.descending)):
            if cursor is not None:
                with self._engine.connect() as connection:
                    position = connection.scalar(
                        select(records.c.position).where(*among, records.c.id == cursor)
                    )
                if position is None:
                    return None
                query = query.where(
                    records.c.position > position if is_later else records.c.position < position
                )
        backwards = (
            page.before is not None and page.after is None
        )  # the page that ends at the cursor
        order = records.c.position.desc() if page.descending != backwards else records.c.position
        query, size = (
            query.order_by(order),
            func.length(records.c.body) + func.length(records.c.context),
        )
        with self._engine.connect() as connection:
            sizes = connection.scalars(query.with_only_columns(size).limit(page.limit + 1)).all()
        count = max(1, sum(total <= _BYTES_A_PAGE for total in accumulate(sizes[: page.limit])))
        return self._read(query.limit(count))[:: -1 if backwards else 1], len(sizes) > count

    def edit(
        self, key_id: str, kind: str, record_id: str, changes: dict[str, Any]
    ) -> Record | None:
        with self._engine.begin() as connection:
            owned = _owned(key_id, kind, record_id)
            if edits := connection.scalar(select(records.c.edits).where(owned).with_for_update()):
                connection.execute(
                    update(records)
                    .where(owned)
                    .values(edits=json.dumps(json.loads(edits) | changes))
                )
        return self.get(key_id, kind, record_id)

    def remove(self, key_id: str, kind: str, record_id: str) -> bool:
        with self._engine.begin() as connection:
            return _remove(connection, _owned(key_id, kind, record_id))

    def cancel(self, key_id: str, kind: str, record_id: str) -> Record | None:
        with self._engine.begin() as connection:
            active = update(records).where(
                _owned(key_id, kind, record_id), records.c.lease_ends.is_not(None)
            )
            connection.execute(active.values(_entering("cancelled")))
        return self.get(key_id, kind, record_id)

    def resume(self, record: Record) -> bool:
        """False unless it was waiting, and where this caller last saw it."""
        unchanged = (
            records.c.id == record.id,
            records.c.state == "waiting",
            records.c.event_count == record.event_count,
        )
        with self._engine.begin() as connection:
            change = _entering("running") | {"body": json.dumps(record.body)}
            return bool(
                connection.execute(update(records).where(*unchanged).values(change)).rowcount
            )

    def append(self, record_id: str, first: int, new: list[Any], now: list[Record]) -> bool:
        """Adds events and renews the lease. `now` is the record as it stands, if changed, then what it has made.

        False if the record is no longer running, which tells its writer to stop.
        """
        # However long it ran, its readers get time to fetch its end.
        soonest = time.time() + 2 * LEASE_S
        change = _entering(now[0].state if now else "running") | {
            "event_count": first + len(new),
            "expires": case((records.c.expires < soonest, soonest), else_=records.c.expires),
            "body": json.dumps(now[0].body) if now else records.c.body,
        }
        rows = [
            {"record_id": record_id, "sequence": at, "event": json.dumps(e)}
            for at, e in enumerate(new, first)
        ]
        with self._engine.begin() as connection:
            running = update(records).where(records.c.id == record_id, _RUNNING)
            if not connection.execute(running.values(change)).rowcount:
                return False
            if rows:
                connection.execute(upsert(self._engine, events).on_conflict_do_nothing(), rows)
            if made := now[1:]:
                insert = upsert(self._engine, records)
                rewrite = insert.on_conflict_do_update(
                    index_elements=["id"], set_={"body": insert.excluded.body}
                )
                connection.execute(rewrite, _rows(made, None))
        return True

    def events_after(
        self, key_id: str, kind: str, record_id: str, after: int
    ) -> tuple[bool, list[Any]]:
        """Whether more may follow, and the next events."""
        with self._engine.connect() as connection:
            # The state is read first, so a record that has ended has all its events in place.
            state = connection.scalar(
                select(records.c.state).where(_owned(key_id, kind, record_id))
            )
            later = select(events.c.event).where(
                events.c.record_id == record_id, events.c.sequence > after
            )
            found = (
                connection.scalars(later.order_by(events.c.sequence).limit(_EVENTS_A_READ)).all()
                if state
                else []
            )
        return state == "running" or len(found) == _EVENTS_A_READ, list(map(json.loads, found))

    def sweep(self, end_leases: bool) -> None:
        now = time.time()
        with self._engine.begin() as connection:
            expired = (
                select(records.c.id)
                .where(records.c.expires < now, ~_RUNNING)
                .limit(_EXPIRED_A_SWEEP)
            )
            if ids := connection.scalars(expired).all():
                _remove(connection, records.c.id.in_(ids))
            if end_leases:
                lapsed = update(records).where(records.c.lease_ends < now)
                connection.execute(lapsed.values(_entering("lost")))

    def _read(self, query: Select[Any]) -> list[Record]:
        with self._engine.connect() as connection:
            rows = [row._asdict() for row in connection.execute(query)]
        for row in rows:
            row["body"] = json.loads(row["body"]) | json.loads(row.pop("edits"))
            row["context"] = json.loads(row.get("context", "null"))
        return [Record(**row) for row in rows]


def _selection(with_context: bool) -> Select[Any]:
    names = [field.name for field in fields(Record) if with_context or field.name != "context"]
    return select(*(records.c[name] for name in (*names, "edits")))


def _rows(new: list[Record], expires: float | None) -> list[dict[str, Any]]:
    return [
        vars(record)
        | {"body": json.dumps(record.body), "context": json.dumps(record.context), "edits": "{}"}
        | {"expires": expires, "position": position, "active_in": record.parent}
        | _entering(record.state)
        for position, record in enumerate(new, time.time_ns())
    ]


def _entering(state: RecordState) -> dict[str, Any]:
    if term := {"running": LEASE_S, "waiting": WAIT_S}.get(state):
        return {"state": state, "lease_ends": time.time() + term}
    return {"state": state, "lease_ends": None, "active_in": None}


def _owned(key_id: str, kind: str, record_id: str) -> ColumnElement[bool]:
    kept = or_(records.c.expires.is_(None), records.c.expires >= time.time(), _RUNNING)
    return and_(records.c.id == record_id, records.c.key_id == key_id, records.c.kind == kind, kept)


def _remove(connection: Connection, which: ColumnElement[bool]) -> bool:
    ids = connection.scalars(delete(records).where(which).returning(records.c.id)).all()
    children = select(records.c.id).where(records.c.parent.in_(ids))
    connection.execute(
        delete(events).where(or_(events.c.record_id.in_(ids), events.c.record_id.in_(children)))
    )
    connection.execute(delete(records).where(records.c.parent.in_(ids)))
    return bool(ids)
