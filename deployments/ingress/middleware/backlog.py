"""Keeps a flood of new requests from holding up everything else that the ingress does.

Streams, probes, admin calls and the syncs with Control share one event loop with new requests. So
only a few requests begin in each round of the loop. The others wait here, and tenants take turns.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from deployments.contracts.failures import overloaded
from deployments.ingress.tracing.spans import NO_SPAN, Span

STARTS_PER_ROUND = 32
MOST_WAITING_PER_KEY = 2000
LONGEST_WAIT_S = 8
# A longer round means that the whole process was paused, which is no reason to refuse anyone.
_LONGEST_COUNTED_ROUND_S = 1
_TOO_BUSY = "The server is receiving more requests than it can start. Try again shortly."


class _Waiter(NamedTuple):
    since_s: float
    may_start: asyncio.Future[bool]


class Backlog:
    """The requests that have a valid key, but whose body has not been read yet."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._waiting: dict[str, deque[_Waiter]] = {}
        """By tenant, with the one whose turn is next first. No queue is empty."""
        self._starts = 0
        """How many requests have begun in this round. Above 0, the next round is scheduled."""
        self._round_began_at = 0.0
        self._busy_s = 0.0
        """The lengths of all rounds added up, which is the time that waits are measured in."""

    async def wait_for_turn(self, tenant_id: str, span: Span = NO_SPAN) -> None:
        """Returns at once unless the ingress is busy. Raises a 503 if the wait is too long."""
        if self._starts < STARTS_PER_ROUND:
            self._count_start()
            return
        queue = self._waiting.setdefault(tenant_id, deque())
        if len(queue) >= MOST_WAITING_PER_KEY:
            raise overloaded(_TOO_BUSY)
        waiter = _Waiter(self._busy_s, asyncio.get_running_loop().create_future())
        queue.append(waiter)
        with span.child("queue ingress"):
            if not await waiter.may_start:
                raise overloaded(_TOO_BUSY)

    def _count_start(self) -> None:
        if not self._starts:
            self._round_began_at = self._clock()
            asyncio.get_running_loop().call_soon(self._begin_round)
        self._starts += 1

    def _begin_round(self) -> None:
        self._busy_s += min(self._clock() - self._round_began_at, _LONGEST_COUNTED_ROUND_S)
        self._starts = 0
        self._refuse_overdue()
        while self._waiting and self._starts < STARTS_PER_ROUND:
            may_start = self._take_next().may_start
            if not may_start.cancelled():  # Its client may have left.
                may_start.set_result(True)
                self._count_start()

    def _take_next(self) -> _Waiter:
        """The oldest request of the tenant whose turn it is. That tenant then goes to the back."""
        tenant_id = next(iter(self._waiting))
        queue = self._waiting.pop(tenant_id)
        waiter = queue.popleft()
        if queue:
            self._waiting[tenant_id] = queue
        return waiter

    def _refuse_overdue(self) -> None:
        for tenant_id, queue in list(self._waiting.items()):
            while queue and self._busy_s - queue[0].since_s > LONGEST_WAIT_S:
                may_start = queue.popleft().may_start
                if not may_start.cancelled():
                    may_start.set_result(False)
            if not queue:
                del self._waiting[tenant_id]
