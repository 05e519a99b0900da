"""Runs the ingresses' queries on files and batches, and ends those whose time is up."""

import time
from collections.abc import Callable
from typing import Any

from deployments.contracts.calls import Call
from deployments.contracts.records import LEASE_S
from deployments.control.store.async_store import AsyncStore
from deployments.control.store.batch_queries import BatchQueries
from deployments.control.store.queries import Store
from deployments.control.store.rows import UsageRows


class BatchService:
    """Control's access to files and batches."""

    def __init__(self, on_billed: Callable[[UsageRows], None]) -> None:
        """`on_billed` gets the new totals of the usage rows that a batch has added to."""
        self.has_batches_to_adopt = False
        """Whether the latest sweep found a batch that may run, and that no ingress holds."""
        self._on_billed = on_billed
        # A store of its own has a thread of its own, so a large file delays no live request.
        self._store = AsyncStore()
        self._reachable_since: float | None = None

    async def run(self, call: Call[BatchQueries, Any]) -> Any:
        def query(store: Store) -> tuple[Any, UsageRows]:
            queries = BatchQueries(store.engine)
            return call.run_on(queries), queries.billed

        result, billed = await self._store.run(query)
        self._on_billed(billed)
        return result

    async def sweep(self) -> None:
        """As in `RecordService.sweep`, a lease does not run out while nobody could renew it."""
        reachable_since = self._reachable_since or time.monotonic()
        end_leases = time.monotonic() - reachable_since > LEASE_S
        # If the sweep raises, the time stays unset and the next sweep starts counting again.
        self._reachable_since = None
        self.has_batches_to_adopt = await self.run(Call(BatchQueries.sweep, end_leases=end_leases))
        self._reachable_since = reachable_since
