"""Ends a request's waits when its time is up, or when it is stopped from outside."""

import asyncio
import time
from types import TracebackType

from deployments.contracts.failures import Failure, RequestError

# The timer is never cancelled. It is set no further ahead than this, and lapses if nothing waits.
_LONGEST_TIMER_S = 5.0


class Deadline:
    """A stream waits once for every chunk, so all of a request's waits share one timer."""

    def __init__(self, started: float, limit_s: float) -> None:
        self._ends_at = started + limit_s
        self._limit_s = limit_s
        self._aborted_with: Failure | None = None
        self._timeouts: list[asyncio.Timeout] = []
        """One for each wait in progress. None has a time of its own: `abort` expires them."""
        self._has_timer = False

    @property
    def failure(self) -> Failure:
        """What a wait raises when it is cut short."""
        limit = self._limit_s
        message = f"The request did not finish within the server's limit of {limit:g} seconds."
        return self._aborted_with or Failure(504, message, "deadline_exceeded")

    def abort(self, failure: Failure) -> None:
        """Ends the waits in progress, and makes every later one raise at once."""
        self._aborted_with = failure
        for timeout in self._timeouts:
            if not timeout.expired():
                timeout.reschedule(0)

    def withdraw_abort(self, failure: Failure) -> None:
        """Lets later waits go on, if this failure is what the request was aborted with."""
        if self._aborted_with == failure:
            self._aborted_with = None

    def add(self, timeout: asyncio.Timeout) -> None:
        if self._aborted_with:
            raise RequestError(self._aborted_with)
        self._timeouts.append(timeout)
        if not self._has_timer:
            self._set_timer()

    def remove(self, timeout: asyncio.Timeout) -> None:
        self._timeouts.remove(timeout)

    def _set_timer(self) -> None:
        self._has_timer = True
        delay_s = min(self._ends_at - time.monotonic(), _LONGEST_TIMER_S)
        asyncio.get_running_loop().call_later(delay_s, self._check)

    def _check(self) -> None:
        self._has_timer = False
        if time.monotonic() >= self._ends_at:
            # A busy stream's wait may end before it is cut short, so its next one must fail too.
            self.abort(self.failure)
        elif self._timeouts:
            self._set_timer()


class BoundedWait:
    """An `async with` block that raises the deadline's failure if the deadline cuts it short.

    It is a class because `contextlib.asynccontextmanager` costs several times as much to enter.
    """

    def __init__(self, deadline: Deadline) -> None:
        self._deadline = deadline
        self._timeout = asyncio.Timeout(None)

    async def __aenter__(self) -> None:
        self._deadline.add(self._timeout)
        await self._timeout.__aenter__()

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._deadline.remove(self._timeout)
        try:
            await self._timeout.__aexit__(kind, error, traceback)
        except TimeoutError:
            raise RequestError(self._deadline.failure) from None
