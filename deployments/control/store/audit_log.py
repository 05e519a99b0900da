"""The reads and writes of the audit log. audit_capture.py finds the changes that go into it."""

import json
from collections import defaultdict
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from sqlalchemy import Connection, Engine, Row, delete, func, select, update

from deployments.contracts.audit import (
    DENIED_STATUSES,
    MOST_DENIALS_A_DAY,
    Attempt,
    AuditFilter,
    Outcome,
    lowest_id_at,
)
from deployments.control.store.queries import upsert
from deployments.control.store.tables import audit_log

FURTHER_DENIALS = "further_denials"
"""The action of the entry that counts a key's denied attempts beyond the day's allowance."""

_DAY_S = 86400
_KEEP_DENIALS_S = 90 * _DAY_S
_Fields = dict[str, Any]


class Change(NamedTuple):
    """One row before and after. It has None for `old` if it is new, and for `new` if it is gone."""

    table: str
    id: str
    old: _Fields | None
    new: _Fields | None


def add_changes(connection: Connection, attempt: Attempt, changes: list[Change]) -> None:
    """Adds to the attempt's entry, in the transaction that makes the changes."""
    is_the_entry = audit_log.c.id == attempt.id
    # What an attempt creates has had no id until now.
    target = attempt.target or changes[0].id
    _insert_if_missing(connection, replace(attempt, target=target))
    stored = connection.scalars(select(audit_log.c.changes).where(is_the_entry)).one()
    merged = _merge([Change(**each) for each in json.loads(stored)] + changes)
    text = json.dumps([change._asdict() for change in merged])
    connection.execute(update(audit_log).where(is_the_entry).values(changes=text))


def add_outcomes(engine: Engine, outcomes: list[Outcome]) -> None:
    """Completes the entries of attempts that have changed something, and makes the others'."""
    denials: dict[str, list[Outcome]] = defaultdict(list)
    with engine.begin() as connection:
        for outcome in outcomes:
            if outcome.is_denial:
                denials[outcome.attempt.key_id].append(outcome)
            else:
                _put_outcome(connection, outcome)
        for of_one_key in denials.values():
            _add_denials(connection, of_one_key)


def read_page(engine: Engine, wanted: AuditFilter) -> tuple[list[dict[str, Any]], bool]:
    """The entries of `GET /admin/audit`, newest first, and whether more follow."""
    query = select(audit_log).order_by(audit_log.c.id.desc()).limit(wanted.limit + 1)
    for name in ("key_id", "action", "target", "status"):
        if (value := getattr(wanted, name)) is not None:
            query = query.where(audit_log.c[name] == value)
    if wanted.after is not None:
        query = query.where(audit_log.c.id < wanted.after)
    if wanted.since is not None:
        query = query.where(audit_log.c.id >= _lowest_id(wanted.since))
    if wanted.until is not None:
        query = query.where(audit_log.c.id < _lowest_id(wanted.until))
    with engine.connect() as connection:
        rows = connection.execute(query).all()
    return [_entry_of(row) for row in rows[: wanted.limit]], len(rows) > wanted.limit


def _lowest_id(time_s: int) -> str:
    return lowest_id_at(time_s * 10**9)


def _insert_if_missing(connection: Connection, attempt: Attempt) -> None:
    insert = upsert(connection.engine, audit_log).values(**asdict(attempt), changes="[]", count=1)
    connection.execute(insert.on_conflict_do_nothing())


def _put_outcome(connection: Connection, outcome: Outcome) -> None:
    _insert_if_missing(connection, outcome.attempt)
    columns = {
        "status": outcome.status,
        "error": outcome.error,
        "request": json.dumps(outcome.request),
        "count": outcome.count,
    }
    is_the_entry = audit_log.c.id == outcome.attempt.id
    connection.execute(update(audit_log).where(is_the_entry).values(columns))


def _add_denials(connection: Connection, denials: list[Outcome]) -> None:
    """Stores one key's denied attempts, of which it can leave only so many, however it tries."""
    first = denials[0].attempt
    is_denial = (audit_log.c.key_id == first.key_id) & audit_log.c.status.in_(DENIED_STATUSES)
    is_of_today = is_denial & (audit_log.c.id >= _lowest_id(first.time - first.time % _DAY_S))
    is_old = audit_log.c.id < _lowest_id(first.time - _KEEP_DENIALS_S)
    connection.execute(delete(audit_log).where(is_denial, is_old))

    stored_today = connection.scalars(select(func.count()).where(is_of_today)).one()
    room = max(MOST_DENIALS_A_DAY - stored_today, 0)
    for outcome in denials[:room]:
        _put_outcome(connection, outcome)
    further = denials[room:]
    if not further:
        return
    count = sum(outcome.count for outcome in further)
    add = update(audit_log).where(is_of_today, audit_log.c.action == FURTHER_DENIALS)
    if connection.execute(add.values(count=audit_log.c["count"] + count)).rowcount == 0:
        attempt = replace(further[0].attempt, action=FURTHER_DENIALS, target=None)
        _put_outcome(connection, replace(further[0], attempt=attempt, count=count))


def _merge(changes: list[Change]) -> list[Change]:
    """One change for each row: from its first old values to its last new ones."""
    by_row: dict[tuple[str, str], Change] = {}
    for change in changes:
        row = (change.table, change.id)
        if earlier := by_row.get(row):
            change = change._replace(old=earlier.old)
        by_row[row] = change
    return list(by_row.values())


def _entry_of(row: Row[Any]) -> dict[str, Any]:
    changes = [_only_differences(Change(**each)) for each in json.loads(row.changes)]
    return row._asdict() | {
        "changes": [change._asdict() for change in changes if change.old != change.new],
        "request": json.loads(row.request or "null"),
    }


def _only_differences(change: Change) -> Change:
    old = change.old
    new = change.new
    if old is None or new is None:
        return change
    names = [name for name in old | new if old.get(name) != new.get(name)]
    return change._replace(
        old={name: old.get(name) for name in names}, new={name: new.get(name) for name in names}
    )
