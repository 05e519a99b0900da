"""Bounds the lines that a batch has in flight."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Awaitable, Callable

_MOST_CHARACTERS = 16 * 2**20
# A model's capacity changes as it scales.
_CAPACITY_LIFETIME_S = 1.0


class Window:
    """Keeps enough lines in flight to fill each model, and never a large part of a large file."""

    def __init__(self, capacity_of: Callable[[str | None], Awaitable[int]]) -> None:
        self._capacity_of = capacity_of
        self._capacities: dict[str | None, int] = {}
        self._capacities_end_at = 0.0
        self._lines: Counter[str | None] = Counter()
        self._characters = 0
        self._line_has_left = asyncio.Event()

    async def enter(self, model: str | None, characters: int) -> None:
        while not await self._has_room(model):
            self._line_has_left.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_CAPACITY_LIFETIME_S):
                    await self._line_has_left.wait()
        self._lines[model] += 1
        self._characters += characters

    def leave(self, model: str | None, characters: int) -> None:
        self._lines[model] -= 1
        self._characters -= characters
        self._line_has_left.set()

    async def _has_room(self, model: str | None) -> bool:
        if time.monotonic() > self._capacities_end_at:
            self._capacities.clear()
            self._capacities_end_at = time.monotonic() + _CAPACITY_LIFETIME_S
        if model not in self._capacities:
            self._capacities[model] = await self._capacity_of(model)
        return self._lines[model] < self._capacities[model] and self._characters < _MOST_CHARACTERS
