"""Carries one request's output from the thread that makes it to the event loop."""

import asyncio
import threading
from collections import deque
from dataclasses import dataclass, field

from deployments.contracts.events import MOST_TOKENS_PER_EVENT, Delta
from deployments.contracts.failures import Failure


@dataclass
class _Bundle:
    """The deltas that will make up one event, merged by choice."""

    deltas: dict[int, Delta] = field(default_factory=dict)
    tokens: int = 0
    """How many tokens the deltas have. A delta that came without any counts as one."""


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
        self._bundles: deque[_Bundle] = deque()
        self._unfinished = choices
        self._reader_waits = False
        self._is_paused = False
        self._is_urgent = self._ended
        """Whether waiting longer could add nothing to the next event."""

    @property
    def drained(self) -> bool:
        """Whether the request has ended and the reader has taken all of its deltas."""
        with self._lock:
            return self._ended and not self._bundles

    def put(self, item: Delta | Failure) -> None:
        """Adds a delta, or ends the request with a failure. Any thread may call this."""
        with self._lock:
            was_urgent = self._is_urgent
            if isinstance(item, Failure):
                self.failure = item
            else:
                self._merge(item)
            self._is_urgent = self._ended or len(self._bundles) > 1
            if self._reader_waits or (self._is_urgent and not was_urgent):
                self._reader_waits = False
                self._loop.call_soon_threadsafe(self._changed.set)

    async def take(self, not_before: float) -> list[Delta]:
        """Waits until the loop's clock reaches `not_before`, and then for some output.

        Returns one event's worth of deltas. The wait is cut short when an event is full or the
        request ends, and in the second case the result can be empty.
        """
        # A plain timer costs a fraction of `asyncio.timeout`, which cancels the task to wake it.
        self._is_paused = True
        timer = self._loop.call_at(not_before, self._end_pause)
        try:
            while self._is_paused and not self._is_urgent:
                await self._wait()
        finally:
            timer.cancel()
        while True:
            with self._lock:
                if self._bundles:
                    bundle = self._bundles.popleft()
                    self._is_urgent = self._ended or len(self._bundles) > 1
                    return list(bundle.deltas.values())
                if self._ended:
                    return []
                self._reader_waits = True
            await self._wait()

    @property
    def _ended(self) -> bool:
        return self._unfinished == 0 or self.failure is not None

    def _end_pause(self) -> None:
        self._is_paused = False
        self._changed.set()

    def _merge(self, delta: Delta) -> None:
        tokens = len(delta.token_ids) or 1
        if not self._bundles or self._bundles[-1].tokens + tokens > MOST_TOKENS_PER_EVENT:
            self._bundles.append(_Bundle())
        bundle = self._bundles[-1]
        if delta.index not in bundle.deltas:
            bundle.deltas[delta.index] = Delta(delta.index)
        bundle.deltas[delta.index].extend(delta)
        bundle.tokens += tokens
        if delta.finish_reason:
            self._unfinished -= 1

    async def _wait(self) -> None:
        await self._changed.wait()
        self._changed.clear()
