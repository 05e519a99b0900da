"""Who may write a batch: the holder of its lease, and nobody else."""

import time

from sqlalchemy import Connection, Select, and_, func, or_, select, update

from deployments.contracts.batches import MOST_RUNNING_BATCHES
from deployments.contracts.records import LEASE_S
from deployments.control.store.tables import batches

NOBODY = ""
# This is "not null", in a form that lets the database use the column's index.
IS_ACTIVE = batches.c.lease_ends >= 0


def take_oldest(connection: Connection, holder: str) -> str | None:
    """Gives the holder a batch, unless it has been given one already. Returns the batch's id."""
    already_held = select(batches.c.id).where(IS_ACTIVE, batches.c.holder == holder)
    batch_id = connection.scalar(already_held) or connection.scalar(_oldest_to_adopt())
    if batch_id is None:
        return None
    # Another Control may have given the batch away since the query above.
    is_free = and_(IS_ACTIVE, batches.c.holder.in_([NOBODY, holder]))
    take = update(batches).where(batches.c.id == batch_id, is_free)
    if connection.execute(take.values(holder=holder, lease_ends=time.time() + LEASE_S)).rowcount:
        return batch_id
    return None


def any_to_adopt(connection: Connection) -> bool:
    return connection.scalar(_oldest_to_adopt()) is not None


def release(connection: Connection, batch_id: str, holder: str) -> None:
    is_held = and_(batches.c.id == batch_id, batches.c.holder == holder, IS_ACTIVE)
    connection.execute(update(batches).where(is_held).values(holder=NOBODY))


def end_lapsed(connection: Connection) -> None:
    has_lapsed = and_(batches.c.lease_ends < time.time(), batches.c.holder != NOBODY)
    free = update(batches).where(has_lapsed)
    connection.execute(free.values(holder=NOBODY, lapses=batches.c.lapses + 1))


def _oldest_to_adopt() -> Select[str]:
    busy_keys = (
        select(batches.c.key_id)
        .where(IS_ACTIVE, batches.c.holder != NOBODY)
        .group_by(batches.c.key_id)
        .having(func.count() >= MOST_RUNNING_BATCHES)
        .correlate(None)
    )
    # Only its holder ends a batch, so one that must end does not wait for its turn.
    must_end = or_(batches.c.cancelling_at.is_not(None), batches.c.expires < time.time())
    return (
        select(batches.c.id)
        .where(IS_ACTIVE, batches.c.holder == NOBODY)
        .where(or_(batches.c.key_id.not_in(busy_keys), must_end))
        .order_by(batches.c.position)
        .limit(1)
    )
