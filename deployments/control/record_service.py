"""Runs the ingresses' queries on records, and ends the records and leases whose time is up."""

import time
from collections.abc import Callable
from typing import Any

from deployments.contracts.calls import Call
from deployments.contracts.records import LEASE_S
from deployments.control.store.async_store import AsyncStore
from deployments.control.store.queries import Store
from deployments.control.store.record_queries import RecordQueries
from deployments.control.store.rows import UsageRows

_RECOUNT_PAUSE_S = 600


class RecordService:
    """Control's access to records, such as stored responses and threads."""

    def __init__(self, on_billed: Callable[[UsageRows], None]) -> None:
        """`on_billed` gets the new totals of the usage rows that a job has added to."""
        self.has_jobs_to_adopt = False
        """Whether the latest sweep found a job that no ingress holds."""
        self._on_billed = on_billed
        # A store of its own has a thread of its own, so clients' data never delays keys and usage.
        self._store = AsyncStore()
        self._reachable_since: float | None = None
        self._recounted_up_to = ""
        self._recount_due_at = 0.0

    async def run(self, call: Call[RecordQueries, Any]) -> Any:
        def query(store: Store) -> tuple[Any, UsageRows]:
            queries = RecordQueries(store.engine)
            return call.run_on(queries), queries.billed

        result, billed = await self._store.run(query)
        self._on_billed(billed)
        return result

    async def recount(self) -> None:
        """Takes one step of a pass over all records, which corrects their keys' storage counts."""
        if time.monotonic() < self._recount_due_at:
            return
        last_id = await self.run(Call(RecordQueries.recount, self._recounted_up_to))
        self._recounted_up_to = last_id or ""
        if last_id is None:
            self._recount_due_at = time.monotonic() + _RECOUNT_PAUSE_S

    async def sweep(self) -> None:
        """Deletes expired records, and ends the leases that have run out.

        No job can renew its lease while Control or the database is away. So leases are ended only
        after the database has been reachable for the whole length of one.
        """
        reachable_since = self._reachable_since or time.monotonic()
        end_leases = time.monotonic() - reachable_since > LEASE_S
        # If the sweep raises, the time stays unset and the next sweep starts counting again.
        self._reachable_since = None
        self.has_jobs_to_adopt = await self.run(Call(RecordQueries.sweep, end_leases=end_leases))
        self._reachable_since = reachable_since
