"""Shows each ingress that this replica is alive while requests wait in a queue or a long prefill.

An ingress that hears nothing from a replica for too long moves its requests to another replica.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

from deployments.contracts.events import HEARTBEAT
from deployments.contracts.failures import REPLICA_UNFIT
from deployments.contracts.reports import REPORT_INTERVAL_S

# How often a stream with nothing to send checks whether a heartbeat is due.
_CHECK_INTERVAL_S = 1.0
# An ingress is due a heartbeat once none of its streams has sent anything for this long.
_INGRESS_SILENCE_S = 1.5
# A stream sends heartbeats at most this often. The gap exceeds _INGRESS_SILENCE_S so that streams
# take turns, because the ingress may not be reading any one particular stream.
_STREAM_GAP_S = 2.5
# An ingress can go on starting requests after its last report, until the next report is due.
_LOSS_MARGIN_S = 2 * REPORT_INTERVAL_S


class Heartbeats:
    """Adds heartbeats to a replica's streams, and ends the streams of ingresses that have died.

    One heartbeat counts for all of an ingress's requests, so a long queue costs no more heartbeats
    than a short queue.
    """

    def __init__(self, is_working: Callable[[], bool]) -> None:
        self._is_working = is_working
        self._last_sent_to: dict[str, float] = {}
        self._lost_since: dict[str, float] = {}

    def note_lost(self, silent_s: dict[str, float]) -> None:
        """Takes the ingresses that Control has lost, with the seconds since each last reported.

        The requests that they began before falling silent are ended. An ingress that is in fact
        alive sends those requests again.
        """
        now = time.monotonic()
        self._lost_since = {ingress: now - seconds for ingress, seconds in silent_s.items()}

    async def around(
        self, ingress: str, work: AsyncGenerator[Any] | Awaitable[Any]
    ) -> AsyncGenerator[Any]:
        """Yields the events of `work`, or its one result, with heartbeats during long waits."""
        events = work if isinstance(work, AsyncGenerator) else _as_stream(work)
        next_event = asyncio.ensure_future(anext(events, None))
        began = time.monotonic()
        no_heartbeat_until = 0.0
        try:
            while not self._is_orphaned(ingress, began):
                arrived, _ = await asyncio.wait([next_event], timeout=_CHECK_INTERVAL_S)
                now = time.monotonic()
                if arrived:
                    event = next_event.result()
                    if event is None:
                        return
                    self._last_sent_to[ingress] = now
                    yield event
                    next_event = asyncio.ensure_future(anext(events, None))
                elif now > no_heartbeat_until and self._is_heartbeat_due(ingress, now):
                    self._last_sent_to[ingress] = now
                    no_heartbeat_until = now + _STREAM_GAP_S
                    yield HEARTBEAT
            yield REPLICA_UNFIT
        finally:
            if next_event.cancel():
                with contextlib.suppress(asyncio.CancelledError):
                    await next_event
            await events.aclose()

    def _is_orphaned(self, ingress: str, began: float) -> bool:
        """Whether the ingress was lost after it began a request at the time `began`."""
        return began <= self._lost_since.get(ingress, -math.inf) + _LOSS_MARGIN_S

    def _is_heartbeat_due(self, ingress: str, now: float) -> bool:
        """A stuck replica sends no heartbeats, so that the ingress fails over to another."""
        silent_s = now - self._last_sent_to.get(ingress, 0)
        return silent_s > _INGRESS_SILENCE_S and self._is_working()


async def _as_stream(work: Awaitable[Any]) -> AsyncGenerator[Any]:
    yield await work
