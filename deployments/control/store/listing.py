"""Reads a page of a list of files or batches. Both tables have an `id` and a `position`."""

from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Select, Table, select, tuple_

from deployments.contracts.records import Page


def read_rows(
    connection: Connection, table: Table, query: Select[Any], page: Page, owned: ColumnElement[bool]
) -> tuple[list[Row[Any]], bool] | None:
    """The page's rows, and whether more follow. None if its `after` is not among the `owned`."""
    order = (table.c.position, table.c.id)
    if page.after is not None:
        cursor = connection.execute(select(*order).where(owned, table.c.id == page.after)).first()
        if cursor is None:
            return None
        if page.descending:
            query = query.where(tuple_(*order) < tuple(cursor))
        else:
            query = query.where(tuple_(*order) > tuple(cursor))
    query = query.order_by(*(column.desc() if page.descending else column for column in order))
    rows = list(connection.execute(query.where(owned).limit(page.limit + 1)))
    return rows[: page.limit], len(rows) > page.limit
