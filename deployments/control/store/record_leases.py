"""Who may write a running record: the holder of its job's lease, and nobody else."""

import time

from sqlalchemy import ColumnElement, Connection, and_, or_, select, update

from deployments.contracts.records import MOST_LAPSES, Lease
from deployments.control.store.record_rows import KNOWN_STATES, columns_for_state
from deployments.control.store.tables import records

# The holder of a job that waits to be adopted. It is not null, which is what an older release
# leaves in the column, because that release's jobs have no journal to go on from.
_NOBODY = ""
# Naming `lease_ends` lets the database use that column's index.
_IS_RUNNING = and_(records.c.lease_ends > 0, records.c.state == "running")
_IS_UNHELD = and_(_IS_RUNNING, records.c.holder == _NOBODY)


def is_held(lease: Lease) -> ColumnElement[bool]:
    """Matches the lease's record for as long as the lease is in force."""
    return and_(records.c.id == lease.record_id, _IS_RUNNING, records.c.holder == lease.holder)


def renew(connection: Connection, lease: Lease) -> bool:
    renewal = update(records).where(is_held(lease)).values(columns_for_state("running"))
    return connection.execute(renewal).rowcount > 0


def release(connection: Connection, lease: Lease) -> None:
    connection.execute(update(records).where(is_held(lease)).values(holder=_NOBODY))


def take_oldest(connection: Connection, holder: str) -> Lease | None:
    """Gives the holder the oldest job that nobody holds, unless it has been given one already."""
    already_held = select(records.c.id).where(_IS_RUNNING, records.c.holder == holder)
    oldest = select(records.c.id).where(_IS_UNHELD).order_by(records.c.position).limit(1)
    record_id = connection.scalar(already_held) or connection.scalar(oldest)
    if record_id is None:
        return None
    # Another Control may have given the job away since the query above.
    is_free = records.c.holder.in_([_NOBODY, holder])
    take = update(records).where(records.c.id == record_id, _IS_RUNNING, is_free)
    if connection.execute(take.values(holder=holder, **columns_for_state("running"))).rowcount:
        return Lease(record_id, holder)
    return None


def any_unheld(connection: Connection) -> bool:
    return connection.scalar(select(records.c.id).where(_IS_UNHELD).limit(1)) is not None


def end_lapsed(connection: Connection) -> None:
    """Frees each job whose lease has run out. A record that cannot go on is marked as lost."""
    # A record in a state that this release does not know is left to the release that wrote it.
    has_lapsed = and_(records.c.lease_ends < time.time(), records.c.state.in_(KNOWN_STATES))
    free = update(records).where(has_lapsed, records.c.holder != _NOBODY)
    connection.execute(free.values(holder=_NOBODY, lapses=records.c.lapses + 1))
    cannot_go_on = or_(records.c.holder.is_(None), records.c.lapses > MOST_LAPSES)
    lose = update(records).where(has_lapsed, cannot_go_on)
    connection.execute(lose.values(columns_for_state("lost")))
