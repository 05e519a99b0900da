"""Adds usage rows up for a report, one page at a time."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    Subquery,
    case,
    func,
    literal,
    select,
    tuple_,
)

from deployments.contracts.usage_reports import UsagePage, UsageSelection
from deployments.control.store.queries import Store
from deployments.control.store.tables import keys, teams, usage
from deployments.control.store.usage_queries import AMOUNT_COLUMNS, join_cost, sums_of

ROWS_A_PAGE = 20_000
# So few rows are freed before the garbage collector comes to look at them.
_ROWS_A_FETCH = 100
_COLUMNS = {
    "day": usage.c.day,
    "key": usage.c.key_id,
    "team": usage.c.team_id,
    "model": usage.c.model,
    "user": usage.c.end_user,
}


def read_page(store: Store, selection: UsageSelection, after: tuple[str, ...] | None) -> UsagePage:
    names = list(_labels(_totals(selection, after).subquery()))
    columns: list[list[Any]] = [[] for _ in (*names, *AMOUNT_COLUMNS)]
    room = ROWS_A_PAGE
    with store.engine.connect() as connection:
        for part in _parts(connection, selection, after):
            for rows in connection.execute(_rows(part, after, room)).partitions(_ROWS_A_FETCH):
                room -= len(rows)
                for column, values in zip(columns, zip(*rows, strict=True), strict=True):
                    column += values
            if not room:
                break
    labels = {name: _sharing_equal_values(columns.pop(0)) for name in names}
    *counts, units, millionths, trillionths = columns
    costs = list(map(join_cost, units, millionths, trillionths))
    next_after = None if room else _last_group(selection, labels)
    return UsagePage(labels, [*counts, costs], next_after)


def _sharing_equal_values(column: list[str | None]) -> Sequence[str | None]:
    """One object for all equal values is sent only once."""
    first_of: dict[str | None, str | None] = {}
    return list(map(first_of.setdefault, column, column))


def _last_group(
    selection: UsageSelection, labels: dict[str, Sequence[str | None]]
) -> tuple[str, ...]:
    names = ["key_id" if name == "key" else name for name in selection.group_by]
    return tuple(labels[name][-1] or "" for name in names)


def _parts(
    connection: Connection, selection: UsageSelection, after: tuple[str, ...] | None
) -> Iterator[UsageSelection]:
    """Splits a report by day where it can, or each page would sort all the days after it."""
    if "day" not in selection.group_by or selection.key_id:
        yield selection
        return
    first_day = select(func.min(usage.c.day)).where(usage.c.day <= selection.end)
    start = after[0] if after else selection.start
    day = connection.scalar(first_day.where(usage.c.day >= start))
    while day:
        yield selection._replace(start=day, end=day)
        day = connection.scalar(first_day.where(usage.c.day > day))


def _rows(selection: UsageSelection, after: tuple[str, ...] | None, most: int) -> Select[Any]:
    totals = _totals(selection, after).limit(most).subquery()
    labels = _labels(totals)
    query = select(*labels.values(), *totals.c[AMOUNT_COLUMNS]).select_from(totals)
    if "key_name" in labels:
        query = query.outerjoin(keys, keys.c.id == totals.c.key_id)
    if "team_name" in labels:
        query = query.outerjoin(teams, teams.c.id == totals.c.team_id)
    groups = [totals.c[_COLUMNS[name].name] for name in selection.group_by]
    return query.order_by(*groups)


def _totals(selection: UsageSelection, after: tuple[str, ...] | None) -> Select[Any]:
    model = _shown_model(selection)
    columns = _COLUMNS | {"model": model}
    groups = [columns[name] for name in selection.group_by]
    query = select(*groups, *sums_of(AMOUNT_COLUMNS))
    if "key" in selection.group_by and "team" not in selection.group_by:
        # A key that changed teams still has one row, which then names no team.
        least = func.min(usage.c.team_id)
        only_team = case((least == func.max(usage.c.team_id), least), else_="")
        query = query.add_columns(only_team.label("team_id"))
    if after:
        query = query.where(tuple_(*groups) > tuple_(*map(literal, after)))
    filters = (
        (usage.c.key_id, selection.key_id),
        (usage.c.team_id, selection.team),
        (model, selection.model),
        (usage.c.end_user, selection.user),
    )
    query = query.where(usage.c.day.between(selection.start, selection.end))
    query = query.where(*(column == wanted for column, wanted in filters if wanted))
    return query.group_by(*groups).order_by(*groups)


def _shown_model(selection: UsageSelection) -> ColumnElement[Any]:
    """An alias is billed to its targets, of which the key may have no right to learn."""
    if selection.visible_models is None:
        return usage.c.model
    is_visible = usage.c.model.in_(selection.visible_models)
    return case((is_visible, usage.c.model), else_="(other)").label("model")


def _labels(totals: Subquery) -> dict[str, ColumnElement[Any]]:
    """The columns that say what a row is about, by their names in the report."""
    labels: dict[str, ColumnElement[Any]] = {}
    if "day" in totals.c:
        labels["day"] = totals.c.day
    if "key_id" in totals.c:
        labels["key_id"] = totals.c.key_id
        labels["key_name"] = keys.c.name
    if "team_id" in totals.c:
        labels["team"] = func.nullif(totals.c.team_id, "")
        labels["team_name"] = teams.c.name
    if "model" in totals.c:
        labels["model"] = totals.c.model
    if "end_user" in totals.c:
        labels["user"] = func.nullif(totals.c.end_user, "")
    return labels
