"""Reads one page of a list of records."""

from itertools import accumulate
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, func, select

from deployments.contracts.records import Page, Record
from deployments.control.store.record_rows import UnreadableRecordError, record_from_row
from deployments.control.store.tables import records

# A page of records passes through Control's memory, so it is cut short at this size.
_MAX_PAGE_BYTES = 32 * 2**20


def cursor_conditions(
    connection: Connection, in_list: ColumnElement[bool], page: Page
) -> list[ColumnElement[bool]] | None:
    """Conditions that keep a page between its cursors. None if a cursor is not in the list."""
    conditions = []
    for cursor, wants_newer in ((page.after, not page.descending), (page.before, page.descending)):
        if cursor is None:
            continue
        position = connection.scalar(
            select(records.c.position).where(in_list, records.c.id == cursor)
        )
        if position is None:
            return None
        if wants_newer:
            conditions.append(records.c.position > position)
        else:
            conditions.append(records.c.position < position)
    return conditions


def read_page(connection: Connection, query: Select[Any], limit: int) -> tuple[list[Record], bool]:
    """The query's first readable records, as many as fit a page, and whether more follow."""
    size = func.length(records.c.body) + func.length(records.c.context)
    while True:
        sizes = connection.scalars(query.with_only_columns(size).limit(limit + 1)).all()
        fitting = [total for total in accumulate(sizes[:limit]) if total <= _MAX_PAGE_BYTES]
        # A record that is larger than a page gets a page to itself.
        count = max(1, len(fitting))
        found = []
        unreadable_ids = []
        for row in connection.execute(query.limit(count)):
            try:
                found.append(record_from_row(row))
            except UnreadableRecordError:
                unreadable_ids.append(row.id)
        if not unreadable_ids:
            return found, len(sizes) > count
        # The page is read again, because an empty page would leave the client without a cursor.
        query = query.where(records.c.id.not_in(unreadable_ids))
