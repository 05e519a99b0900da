"""Takes usage from the ingresses to the database, and from the database to limits and reports."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Mapping
from datetime import date, timedelta
from functools import partial
from typing import Any

from deployments.contracts.reports import IngressReport
from deployments.contracts.usage import day_at, month_of, today
from deployments.contracts.usage_reports import UsagePage, UsageSelection
from deployments.control.spending import Spending
from deployments.control.store import usage_queries, usage_report
from deployments.control.store.async_store import AsyncStore
from deployments.control.store.rows import UsageRows

# A day stays open this long after its end, as its last usage may still be on its way.
_SETTLING_S = 3600
# Reading only what has changed misses the rows of a restored backup, which keep their old times.
_WHOLE_READ_INTERVAL_S = 600
# A few days at a time keep each query well within its time limit, however busy the month was.
_DAYS_A_QUERY = 5
_ROWS_BETWEEN_PAUSES = 2000


class UsageBook:
    """Tracks every key's and team's usage.

    An ingress reports running totals, which only grow. So of two values for the same row, the
    greater is the newer.
    """

    def __init__(self, store: AsyncStore) -> None:
        self.spending = Spending()
        self.stored_sequences: dict[str, int] = {}
        """For each ingress, the number of its last report whose usage is in the database."""
        self._store = store
        # A store of its own has a thread of its own, so a long report never delays keys and usage.
        self._report_store = AsyncStore()
        self._reported_sequences: dict[str, int] = {}
        self._unwritten: UsageRows = {}
        self._last_read_at = 0
        """By the database's clock."""
        self._whole_read_due_at = -math.inf

    def record(self, report: IngressReport) -> None:
        """Counts the report's usage, and holds it until the next `flush`."""
        rows = {(report.id, scope): used for scope, used in report.usage.items()}
        for row, used in rows.items():
            self._unwritten[row] = max(used, self._unwritten.get(row, used))
        self._reported_sequences[report.id] = report.sequence
        self.spending.count(rows)

    async def flush(self) -> None:
        """Writes the reported usage to the database."""
        written = dict(self._unwritten)
        sequences = dict(self._reported_sequences)
        if written:
            await self._store.run(partial(usage_queries.write_totals, rows=written))
        # A row that grew during the write stays for the next flush.
        self._unwritten = {
            row: used for row, used in self._unwritten.items() if written.get(row) != used
        }
        self.stored_sequences = sequences

    async def reread(self) -> None:
        """Picks up what an earlier Control, or another cluster on the database, has counted."""
        first_open_day = day_at(time.time() - _SETTLING_S)
        is_whole = time.monotonic() >= self._whole_read_due_at
        since = None if is_whole else self._last_read_at
        days = sorted({first_open_day, today()})
        read = partial(usage_queries.read_days, days=days, written_since=since)
        rows, read_at = await self._store.run(read)
        await self._count_in_pieces(rows)
        self._last_read_at = read_at
        if is_whole:
            await self._settle(first_open_day)
            self._whole_read_due_at = time.monotonic() + _WHOLE_READ_INTERVAL_S

    async def page(
        self, selection: UsageSelection, after: tuple[str, ...] | None, key_names: dict[str, str]
    ) -> UsagePage:
        """`key_names` names the keys that are not in the database, by their ids."""
        if after is None:
            await self.flush()
        read = partial(usage_report.read_page, selection=selection, after=after)
        return _with_key_names(await self._report_store.run(read), key_names)

    async def _count_in_pieces(self, rows: UsageRows) -> None:
        items = list(rows.items())
        for start in range(0, len(items), _ROWS_BETWEEN_PAUSES):
            self.spending.count(dict(items[start : start + _ROWS_BETWEEN_PAUSES]))
            await asyncio.sleep(0)

    async def _settle(self, first_open_day: str) -> None:
        month = month_of(today())
        costs: Counter[str] = Counter()
        start = f"{month}-01"
        while start < first_open_day:
            later = date.fromisoformat(start) + timedelta(days=_DAYS_A_QUERY)
            before = min(later.isoformat(), first_open_day)
            read = partial(usage_queries.read_costs, start=start, before=before)
            costs.update(await self._store.run(read))
            start = before
        self.spending.settle(month, first_open_day, costs)


def _with_key_names(page: UsagePage, names: Mapping[Any, str]) -> UsagePage:
    if names and "key_id" in page.labels:
        stored_names = page.labels["key_name"]
        page.labels["key_name"] = list(map(names.get, page.labels["key_id"], stored_names))
    return page
