"""Keeps what protocols store for their clients, and ends what has expired or lost its writer."""

import time
from typing import Any

from deployments.contracts.calls import Call
from deployments.contracts.records import LEASE_S
from deployments.control.store.access import AsyncStore
from deployments.control.store.records import RecordQueries


class RecordKeeper:
    def __init__(self) -> None:
        self._store = (
            AsyncStore()
        )  # its own thread, so that clients' data never delays keys and usage
        self._reachable_since: float | None = None

    async def run(self, call: Call[RecordQueries, Any]) -> Any:
        return await self._store.run(lambda store: call.run_on(RecordQueries(store.engine)))

    async def sweep(self) -> None:
        """No writer could renew its lease while Control or the database was away, so each gets a full term."""
        since, self._reachable_since = self._reachable_since or time.monotonic(), None
        await self.run(Call(RecordQueries.sweep, time.monotonic() - since > LEASE_S))
        self._reachable_since = since
