"""Runs the ingresses' queries on records, and ends records that have expired or lost their job."""

import time
from typing import Any

from deployments.contracts.calls import Call
from deployments.contracts.records import LEASE_S
from deployments.control.store.async_store import AsyncStore
from deployments.control.store.record_queries import RecordQueries


class RecordService:
    """Control's access to records, such as stored responses and threads."""

    def __init__(self) -> None:
        # A store of its own has a thread of its own, so clients' data never delays keys and usage.
        self._store = AsyncStore()
        self._reachable_since: float | None = None

    async def run(self, call: Call[RecordQueries, Any]) -> Any:
        return await self._store.run(lambda store: call.run_on(RecordQueries(store.engine)))

    async def sweep(self) -> None:
        """Deletes expired records, and marks as lost those whose lease has run out.

        No job can renew its lease while Control or the database is away. So leases are ended only
        after the database has been reachable for the whole length of one.
        """
        reachable_since = self._reachable_since or time.monotonic()
        end_leases = time.monotonic() - reachable_since > LEASE_S
        # If the sweep raises, the time stays unset and the next sweep starts counting again.
        self._reachable_since = None
        await self.run(Call(RecordQueries.sweep, end_leases=end_leases))
        self._reachable_since = reachable_since
