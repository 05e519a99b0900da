"""The journal of each running job, and the usage that is billed with its entries."""

from sqlalchemy import Connection, delete, exists, select

from deployments.contracts.records import JournalEntry
from deployments.contracts.usage import UsageScope, today
from deployments.control.store.queries import upsert
from deployments.control.store.rows import UsageRows
from deployments.control.store.tables import job_journal, records
from deployments.control.store.usage_queries import add_to_total

# All jobs share the usage rows that have this name in place of an ingress's id.
_ALL_JOBS = "jobs"


def add_entry(connection: Connection, entry: JournalEntry) -> UsageRows | None:
    """Stores and bills the entry, and returns the usage row's new total.

    Returns None, and does neither, if the journal has the entry already.
    """
    insert = (
        upsert(connection.engine, job_journal)
        .values(record_id=entry.lease.record_id, position=entry.position, entry=entry.text)
        .on_conflict_do_nothing()
        .returning(job_journal.c.position)
    )
    if connection.execute(insert).first() is None:
        return None
    if not any(entry.used):
        return {}
    scope = UsageScope(today(), entry.key_id, entry.model, entry.team, entry.user)
    return add_to_total(connection, _ALL_JOBS, scope, entry.used)


def would_leave_gap(connection: Connection, entry: JournalEntry) -> bool:
    """Whether the entry before this one is missing, as after a backup has been restored."""
    previous = select(job_journal.c.position).filter_by(
        record_id=entry.lease.record_id, position=entry.position - 1
    )
    return connection.scalar(previous) is None


def read_entries(connection: Connection, record_id: str) -> list[str]:
    query = select(job_journal.c.entry).where(job_journal.c.record_id == record_id)
    return list(connection.scalars(query.order_by(job_journal.c.position)))


def delete_entries(connection: Connection, record_id: str) -> None:
    connection.execute(delete(job_journal).where(job_journal.c.record_id == record_id))


def delete_ended(connection: Connection) -> None:
    """Deletes the journals of records that are gone or have ended, as they hold whole prompts."""
    may_go_on = exists().where(
        records.c.id == job_journal.c.record_id, records.c.lease_ends.is_not(None)
    )
    ended = select(job_journal.c.record_id).where(job_journal.c.position == 0, ~may_go_on)
    for record_id in connection.scalars(ended).all():
        delete_entries(connection, record_id)
