"""The places for low-priority requests, which wait for one instead of being refused."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable
from contextlib import ExitStack

from deployments.contracts.requests import Tenant

_CAPACITY_POLL_S = 0.1


class SparePlaces:
    """Gives a free place to the oldest request of the tenant with the fewest for its weight."""

    def __init__(self, capacity: Callable[[], int]) -> None:
        """The capacity may change at any time. When it shrinks, no place is taken back."""
        self._capacity = capacity
        self._held: Counter[Tenant] = Counter()
        self._waiting: dict[Tenant, deque[asyncio.Future[None]]] = {}
        self._has_timer = False

    async def take(self, tenant: Tenant, places: ExitStack) -> None:
        """Waits for a place. Closing `places` gives it back."""
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(tenant, deque()).append(turn)
        places.callback(self._leave, tenant, turn)
        self._give_out()
        await turn

    def _leave(self, tenant: Tenant, turn: "asyncio.Future[None]") -> None:
        turn.cancel()
        if not turn.cancelled():
            self._held -= Counter([tenant])
            self._give_out()

    def _give_out(self) -> None:
        while self._waiting and self._held.total() < self._capacity():
            tenant = min(self._waiting, key=lambda each: self._held[each] / each.weight)
            turns = self._waiting.pop(tenant)
            turn = turns.popleft()
            if turns:
                # It goes to the back, so that tenants with equal shares take turns.
                self._waiting[tenant] = turns
            if not turn.cancelled():
                self._held[tenant] += 1
                turn.set_result(None)
        if self._waiting and not self._has_timer:
            self._has_timer = True
            asyncio.get_running_loop().call_later(_CAPACITY_POLL_S, self._poll)

    def _poll(self) -> None:
        self._has_timer = False
        self._give_out()
