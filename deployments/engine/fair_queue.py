"""A queue that serves tenants in proportion to their weights.

A replica's work waits in queues of this kind everywhere except in the scheduler, which has its own
counters (scheduling/fairness.py) because a sequence stays in the batch from step to step.
"""

from collections import deque
from collections.abc import Container, Iterator
from itertools import chain
from typing import Generic, TypeVar

from deployments.contracts.requests import Tenant

_Item = TypeVar("_Item")


class FairQueue(Generic[_Item]):
    """Gives out the oldest item of the tenant that has been served least for its weight.

    The queue's owner reports what each item cost with `charge`, in any one unit, and does the
    locking. A tenant saves up no credit while it has nothing waiting. A tenant of low priority
    has a turn only when no other has.
    """

    def __init__(self) -> None:
        self._live: _Turns[_Item] = _Turns()
        self._low: _Turns[_Item] = _Turns()

    def __bool__(self) -> bool:
        return bool(self._live or self._low)

    def __iter__(self) -> Iterator[_Item]:
        """All waiting items, starting with those of the tenant whose turn it is."""
        return chain(self._live, self._low)

    def push(self, tenant: Tenant, item: _Item) -> None:
        self._turns_of(tenant).push(tenant, item)

    def pop(self, skipping: Container[Tenant] = (), live_only: bool = False) -> _Item | None:
        """Returns None if nothing waits, apart from the items of the tenants in `skipping`."""
        item = self._live.pop(skipping)
        if item is None and not live_only:
            return self._low.pop(skipping)
        return item

    def charge(self, tenant: Tenant, cost: float) -> None:
        self._turns_of(tenant).charge(tenant, cost)

    def _turns_of(self, tenant: Tenant) -> "_Turns[_Item]":
        return self._low if tenant.is_low_priority else self._live


class _Turns(Generic[_Item]):
    """The part of a `FairQueue` for the tenants of one priority."""

    def __init__(self) -> None:
        self._waiting: dict[Tenant, deque[_Item]] = {}
        self._served: dict[Tenant, float] = {}
        self._floor = 0.0
        """The count at which a newcomer starts: the highest that a tenant had when picked."""

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def __iter__(self) -> Iterator[_Item]:
        for tenant in sorted(self._waiting, key=self._served.__getitem__):
            yield from self._waiting[tenant]

    def push(self, tenant: Tenant, item: _Item) -> None:
        if not self._waiting:
            # Nobody is competing, so the past need not be remembered or made up for.
            self._served.clear()
        if tenant not in self._waiting:
            self._waiting[tenant] = deque()
            self._served[tenant] = max(self._served.get(tenant, 0.0), self._floor)
        self._waiting[tenant].append(item)

    def pop(self, skipping: Container[Tenant]) -> _Item | None:
        tenants = [tenant for tenant in self._waiting if tenant not in skipping]
        if not tenants:
            return None
        tenant = min(tenants, key=self._served.__getitem__)
        self._floor = max(self._floor, self._served[tenant])
        item = self._waiting[tenant].popleft()
        if not self._waiting[tenant]:
            del self._waiting[tenant]
        return item

    def charge(self, tenant: Tenant, cost: float) -> None:
        self._served[tenant] = self._served.get(tenant, self._floor) + cost / tenant.weight
