"""Writes usage rows, and reads them back for limits and budgets. tables.py describes a row."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Connection, cast, extract, func, select, tuple_

from deployments.contracts.money import MILLION
from deployments.contracts.usage import Usage, UsageScope
from deployments.control.store.queries import Store, upsert
from deployments.control.store.rows import UsageRows
from deployments.control.store.tables import usage
from deployments.validation import digest_of

COUNT_COLUMNS = ("requests", "prompt_tokens", "completion_tokens", "cached_tokens")
COST_COLUMNS = ("cost_units", "cost_millionths", "cost_trillionths")
AMOUNT_COLUMNS = (*COUNT_COLUMNS, *COST_COLUMNS)
_SCOPE_COLUMNS = ("day", "key_id", "model", "team_id", "end_user")
# A row has its time from when it was written, but is seen only once its transaction commits.
_LONGEST_COMMIT_S = 20


def write_totals(store: Store, rows: UsageRows) -> None:
    """Stores running totals. A total below the stored one is older, and is dropped."""
    values = [_columns_of(writer, scope, used) for (writer, scope), used in rows.items()]
    with store.engine.begin() as connection:
        now = _database_time(connection)
        insert = upsert(store.engine, usage)
        stored_counts = tuple_(*(usage.c[name] for name in COUNT_COLUMNS))
        offered_counts = tuple_(*(insert.excluded[name] for name in COUNT_COLUMNS))
        statement = insert.on_conflict_do_update(
            index_elements=list(usage.primary_key),
            set_={name: insert.excluded[name] for name in (*AMOUNT_COLUMNS, "written")},
            where=stored_counts < offered_counts,
        )
        connection.execute(statement, [each | {"written": now} for each in values])


def add_to_total(connection: Connection, writer: str, scope: UsageScope, used: Usage) -> UsageRows:
    """Adds to a row that several processes share, and returns its new total."""
    values = _columns_of(writer, scope, used) | {"written": _database_time(connection)}
    insert = upsert(connection.engine, usage).values(values)
    sums = {name: usage.c[name] + insert.excluded[name] for name in AMOUNT_COLUMNS}
    add = insert.on_conflict_do_update(
        index_elements=list(usage.primary_key), set_=sums | {"written": insert.excluded.written}
    )
    total = connection.execute(add.returning(*usage.c[AMOUNT_COLUMNS])).one()
    return {(writer, scope): usage_from(total)}


def read_days(
    store: Store, days: list[str], written_since: int | None = None
) -> tuple[UsageRows, int]:
    """The rows of those days, and the `written_since` with which to get only later changes."""
    query = select(usage.c.ingress, *usage.c[_SCOPE_COLUMNS], *usage.c[AMOUNT_COLUMNS])
    query = query.where(usage.c.day.in_(days))
    queries = [query]
    if written_since is not None:
        # An older release does not note when it writes, so its rows are read every time.
        queries = [query.where(usage.c.written >= written_since), query.where(usage.c.written == 0)]
    with store.engine.connect() as connection:
        now = _database_time(connection)
        found = [row for each in queries for row in connection.execute(each).all()]
    rows = {}
    causes = {}
    for ingress, day, key_id, model, team, user, *amounts in found:
        if all(isinstance(amount, int) for amount in amounts):
            writer = ingress.partition("/")[0]
            rows[writer, UsageScope(day, key_id, model, team, user)] = usage_from(amounts)
        else:
            causes[f"{day} {key_id} {model} {ingress}"] = "an amount is not a whole number"
    if written_since is None:
        store.unreadable.update(usage, causes)
    return rows, now - _LONGEST_COMMIT_S


def read_costs(store: Store, start: str, before: str) -> Counter[str]:
    """What each key and each team has spent in a range of days, by its id."""
    query = (
        select(usage.c.key_id, usage.c.team_id, *sums_of(COST_COLUMNS))
        .where(usage.c.day >= start, usage.c.day < before)
        .group_by(usage.c.key_id, usage.c.team_id)
    )
    with store.engine.connect() as connection:
        rows = connection.execute(query).all()
    costs: Counter[str] = Counter()
    for key_id, team, *parts in rows:
        cost = join_cost(*parts)
        costs[key_id] += cost
        if team:
            costs[team] += cost
    return costs


def sums_of(columns: Sequence[str]) -> list[ColumnElement[int]]:
    # PostgreSQL gives a sum of integers as a decimal.
    return [cast(func.sum(usage.c[name]), BigInteger).label(name) for name in columns]


def usage_from(amounts: Sequence[int]) -> Usage:
    """Takes the values of `AMOUNT_COLUMNS`."""
    requests, prompt, completion, cached, *cost = amounts
    return Usage(requests, prompt, completion, cached, join_cost(*cost))


def join_cost(units: int, millionths: int, trillionths: int) -> int:
    return (units * MILLION + millionths) * MILLION + trillionths


def _columns_of(writer: str, scope: UsageScope, used: Usage) -> dict[str, Any]:
    if scope.team or scope.user:
        writer += f"/{digest_of([scope.team, scope.user])}"
    *counts, cost = used
    all_millionths, trillionths = divmod(cost, MILLION)
    units, millionths = divmod(all_millionths, MILLION)
    names = ("ingress", *_SCOPE_COLUMNS, *AMOUNT_COLUMNS)
    values = (writer, *scope, *counts, units, millionths, trillionths)
    return dict(zip(names, values, strict=True))


def _database_time(connection: Connection) -> int:
    """In Unix seconds. It is the one clock that all the clusters on a database share."""
    seconds = cast(extract("epoch", func.current_timestamp()), BigInteger)
    return connection.execute(select(seconds)).scalar_one()
