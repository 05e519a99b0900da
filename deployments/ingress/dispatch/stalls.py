"""Notices replicas that have gone silent. A working one sends a heartbeat when it has nothing else to send."""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator

from deployments.contracts.routing import RoutingInfo

logger = logging.getLogger(__name__)
_SUSPECT_S = 120


class StallDetector:
    def __init__(self, ingress_id: str, stall_timeout_s: float) -> None:
        self._id = ingress_id
        self._stall_timeout_s = stall_timeout_s
        self._waits: dict[asyncio.Timeout, RoutingInfo] = {}
        self._silent_s: Counter[str] = Counter()
        self._suspects: dict[str, float] = {}

    def routing_for(self, prefixes: list[bytes]) -> RoutingInfo:
        return RoutingInfo(self._id, prefixes, self._suspects)

    def suspect(self, replica: str | None) -> None:
        """The router avoids it until it is heard from again."""
        if replica is not None:
            self._suspects[replica] = time.monotonic() + _SUSPECT_S

    @contextlib.asynccontextmanager
    async def listening(self, routing: RoutingInfo) -> AsyncIterator[None]:
        """Raises TimeoutError if the call's replica stays silent. Waiting to be routed is not silence."""
        async with asyncio.timeout(None) as wait:
            self._waits[wait] = routing
            try:
                yield
            finally:
                del self._waits[wait]
        self._silent_s.pop(routing.replica or "", None)
        self._suspects.pop(routing.replica or "", None)

    async def run(self) -> None:
        """Counts its own ticks and not the clock, so that a pause of this process accuses nobody."""
        while True:
            await asyncio.sleep(1)
            self._tick()

    def _tick(self) -> None:
        awaited = {routing.replica for routing in self._waits.values() if routing.replica}
        self._silent_s = Counter({replica: self._silent_s[replica] + 1 for replica in awaited})
        for replica in (
            replica for replica in awaited if self._silent_s[replica] == self._stall_timeout_s
        ):
            logger.warning(
                "The replica %s has made no progress for %d s", replica, self._stall_timeout_s
            )
            self.suspect(replica)
        for wait, routing in self._waits.items():
            if (
                self._silent_s[routing.replica or ""] >= self._stall_timeout_s
                and not wait.expired()
            ):
                wait.reschedule(0)
        for replica in [
            replica for replica, until in self._suspects.items() if until < time.monotonic()
        ]:
            del self._suspects[replica]
