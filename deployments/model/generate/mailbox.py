"""Carries one request's output from the engine's thread to the event loop, merging it on the way."""

import asyncio
import contextlib
import threading

from deployments.contracts.events import Delta
from deployments.contracts.failures import Failure


class Mailbox:
    """Wakes the loop only when its reader would act, since every wake-up takes the GIL from the engine."""

    def __init__(self, choices: int, loop: asyncio.AbstractEventLoop) -> None:
        self.failure: Failure | None = None
        self._loop = loop
        self._lock = threading.Lock()
        self._changed = asyncio.Event()
        self._deltas: dict[int, Delta] = {}
        self._unfinished = choices
        self._reader_waits = False

    @property
    def drained(self) -> bool:
        with self._lock:
            return self._ended and not self._deltas

    def put(self, item: Delta | Failure) -> None:
        """Called on the engine's thread."""
        with self._lock:
            if isinstance(item, Failure):
                self.failure = item
            else:
                self._deltas.setdefault(item.index, Delta(item.index)).extend(item)
                self._unfinished -= item.finish_reason is not None
            if self._reader_waits or self._ended:
                self._reader_waits = False
                self._loop.call_soon_threadsafe(self._changed.set)

    async def take(self, not_before: float) -> list[Delta]:
        """Waits until the loop time `not_before` and for some output. The end of the request cuts the wait short."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(not_before):
                while not self._ended:
                    await self._wait()
        while True:
            with self._lock:
                if self._deltas or self._ended:
                    deltas, self._deltas = list(self._deltas.values()), {}
                    return deltas
                self._reader_waits = True
            await self._wait()

    @property
    def _ended(self) -> bool:
        return self._unfinished == 0 or self.failure is not None

    async def _wait(self) -> None:
        await self._changed.wait()
        self._changed.clear()
