"""What a record counts for in its key's storage quota."""

from sqlalchemy import ColumnElement, Connection, func, select

from deployments.control.store.storage import Source, byte_length
from deployments.control.store.tables import record_events, records


def _record_bytes(connection: Connection) -> ColumnElement[int]:
    event_bytes = func.coalesce(func.sum(byte_length(connection, record_events.c.event)), 0)
    total: ColumnElement[int] = (
        select(event_bytes).where(record_events.c.record_id == records.c.id).scalar_subquery()
    )
    for column in (records.c.body, records.c.edits, records.c.context):
        total += byte_length(connection, column)
    return total


RECORDS = Source(records.c.id, records.c.key_id, _record_bytes)
