"""Shows each ingress that this replica is at work while its requests wait in a queue or a long prefill."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

from deployments.contracts.events import HEARTBEAT
from deployments.contracts.failures import REPLICA_UNFIT
from deployments.contracts.reports import REPORT_INTERVAL_S

_LOOK_S = 1.0
_QUIET_S = 1.5
# Longer than the above, so that heartbeats do not all go to one stream, which might not be read.
_REST_S = 2.5


class Heartbeats:
    """One heartbeat speaks for all of an ingress's requests, so a long queue costs no more than a short one."""

    def __init__(self, is_working: Callable[[], bool]) -> None:
        self._is_working = is_working
        self._sent_at: dict[str, float] = {}
        self._last_heard: dict[str, float] = {}

    def note_lost(self, silent_s: dict[str, float]) -> None:
        """Work that these ingresses began before they fell silent is dropped. One that lives will ask again."""
        self._last_heard = {
            ingress: time.monotonic() - seconds for ingress, seconds in silent_s.items()
        }

    async def around(
        self, ingress: str, work: AsyncGenerator[Any] | Awaitable[Any]
    ) -> AsyncGenerator[Any]:
        events = work if isinstance(work, AsyncGenerator) else _once(work)
        rested_at, coming = 0.0, asyncio.ensure_future(anext(events, None))
        began = time.monotonic()
        try:
            # It was last heard up to a report's interval before it died.
            while began > self._last_heard.get(ingress, -math.inf) + 2 * REPORT_INTERVAL_S:
                if (await asyncio.wait([coming], timeout=_LOOK_S))[0]:
                    if (event := coming.result()) is None:
                        return
                    self._sent_at[ingress] = time.monotonic()
                    yield event
                    coming = asyncio.ensure_future(anext(events, None))
                    continue
                now = time.monotonic()
                if (
                    now > max(rested_at, self._sent_at.get(ingress, 0) + _QUIET_S)
                    and self._is_working()
                ):
                    self._sent_at[ingress], rested_at = now, now + _REST_S
                    yield HEARTBEAT
            yield REPLICA_UNFIT
        finally:
            if coming.cancel():
                with contextlib.suppress(asyncio.CancelledError):
                    await coming
            await events.aclose()


async def _once(work: Awaitable[Any]) -> AsyncGenerator[Any]:
    yield await work
