"""Carries one request's output from the engine's thread to the event loop."""

import asyncio
import contextlib
import threading

from deployments.contracts.events import Delta
from deployments.contracts.failures import Failure


class Mailbox:
    """Holds a request's deltas until its reader takes them, merging the deltas of each choice.

    The mailbox wakes the event loop only when the reader would act, because every wake-up takes
    the GIL from the engine.
    """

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
        """Whether the request has ended and the reader has taken all of its deltas."""
        with self._lock:
            return self._ended and not self._deltas

    def put(self, item: Delta | Failure) -> None:
        """Adds a delta, or ends the request with a failure. The engine's thread calls this."""
        with self._lock:
            if isinstance(item, Failure):
                self.failure = item
            else:
                self._merge(item)
            if self._reader_waits or self._ended:
                self._reader_waits = False
                self._loop.call_soon_threadsafe(self._changed.set)

    async def take(self, not_before: float) -> list[Delta]:
        """Waits until the loop's clock reaches `not_before`, and then for some output.

        The end of the request cuts both waits short, so the result can be empty.
        """
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(not_before):
                while not self._ended:
                    await self._wait()
        while True:
            with self._lock:
                if self._deltas or self._ended:
                    deltas = list(self._deltas.values())
                    self._deltas = {}
                    return deltas
                self._reader_waits = True
            await self._wait()

    @property
    def _ended(self) -> bool:
        return self._unfinished == 0 or self.failure is not None

    def _merge(self, delta: Delta) -> None:
        self._deltas.setdefault(delta.index, Delta(delta.index)).extend(delta)
        if delta.finish_reason:
            self._unfinished -= 1

    async def _wait(self) -> None:
        await self._changed.wait()
        self._changed.clear()
