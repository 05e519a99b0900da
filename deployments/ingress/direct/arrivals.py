"""Starts a flood of requests a few at a time, so that nothing else has to wait for all of it."""

import asyncio
from collections import deque
from collections.abc import Callable, Hashable

from starlette.types import Scope

STARTS_PER_TURN = 32
_KEY_HEADERS = (b"authorization", b"x-api-key")


class Arrivals:
    """Starts some requests in each turn of the event loop. Callers whose requests wait take turns.

    Between the turns, running streams get their chunks and the proxies their heartbeats.
    """

    def __init__(self) -> None:
        self._started_this_turn = 0
        self._waiting: dict[Hashable, deque[Callable[[], None]]] = {}

    def add(self, scope: Scope, start: Callable[[], None]) -> None:
        if self._started_this_turn < STARTS_PER_TURN:
            self._start(start)
        else:
            self._waiting.setdefault(_caller(scope), deque()).append(start)

    def _start(self, start: Callable[[], None]) -> None:
        if self._started_this_turn == 0:
            asyncio.get_running_loop().call_soon(self._begin_turn)
        self._started_this_turn += 1
        start()

    def _begin_turn(self) -> None:
        self._started_this_turn = 0
        while self._waiting and self._started_this_turn < STARTS_PER_TURN:
            caller = next(iter(self._waiting))
            starts = self._waiting.pop(caller)
            self._start(starts.popleft())
            if starts:
                self._waiting[caller] = starts


def _caller(scope: Scope) -> Hashable:
    """Tells keys apart before they are checked, and probes and admin calls from a key's others."""
    keys = tuple(value for name, value in scope["headers"] if name in _KEY_HEADERS)
    return keys, scope["method"], "/admin/" in scope["path"]
