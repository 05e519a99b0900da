"""Notices replicas that have stalled, which Serve would do only after a much longer time.

A working replica sends a heartbeat when it has no output to send, so silence means a stall.
"""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator

from deployments.contracts.routing import RoutingInfo

logger = logging.getLogger(__name__)

_SUSPECT_FOR_S = 120


class StallDetector:
    """Watches all of this ingress's calls, and tells the router which replicas to avoid."""

    def __init__(self, ingress_id: str, stall_timeout_s: float) -> None:
        self._ingress_id = ingress_id
        self._stall_timeout_s = stall_timeout_s
        self._waits: dict[asyncio.Timeout, RoutingInfo] = {}
        self._silent_s: Counter[str] = Counter()
        self._suspects: dict[str, float] = {}

    def routing_for(self, prefixes: list[bytes]) -> RoutingInfo:
        return RoutingInfo(self._ingress_id, prefixes, self._suspects)

    def suspect(self, replica: str | None) -> None:
        """The router avoids the replica for two minutes, or until it is heard from again."""
        if replica is not None:
            self._suspects[replica] = time.monotonic() + _SUSPECT_FOR_S

    @contextlib.asynccontextmanager
    async def listening(self, routing: RoutingInfo) -> AsyncIterator[None]:
        """Wraps the wait for one event, and raises TimeoutError if its replica stays silent.

        An event for any call shows that the replica works. Waiting to be routed is not silence.
        """
        async with asyncio.timeout(None) as wait:
            self._waits[wait] = routing
            try:
                yield
            finally:
                del self._waits[wait]
        if routing.replica:
            self._silent_s.pop(routing.replica, None)
            self._suspects.pop(routing.replica, None)

    async def run(self) -> None:
        # Silence is counted in ticks, not read from the clock. If this process is paused for a
        # while, it then does not take every replica for stalled.
        while True:
            await asyncio.sleep(1)
            self.tick()

    def tick(self) -> None:
        """Counts one more second of silence for each replica that a call is waiting for."""
        awaited = {routing.replica for routing in self._waits.values() if routing.replica}
        self._silent_s = Counter({replica: self._silent_s[replica] + 1 for replica in awaited})
        for replica, silent_s in self._silent_s.items():
            if silent_s == self._stall_timeout_s:
                logger.warning("The replica %s has made no progress for %d s", replica, silent_s)
                self.suspect(replica)
        for wait, routing in self._waits.items():
            silent_s = self._silent_s[routing.replica or ""]
            if silent_s >= self._stall_timeout_s and not wait.expired():
                wait.reschedule(0)
        for replica, until in list(self._suspects.items()):
            if until < time.monotonic():
                del self._suspects[replica]
