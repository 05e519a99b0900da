"""Who may take a place in a bounded queue."""

import contextlib
from collections import Counter
from collections.abc import Iterator

from deployments.contracts.requests import Tenant

OVERFLOW = 2
"""How far past its capacity a queue can grow by admitting keys that hold less than their share."""


class Shares:
    """Counts each key's places, so that a full queue refuses the keys that filled it and no others."""

    def __init__(self) -> None:
        self.total = 0
        self._held: Counter[Tenant] = Counter()

    def is_under_share(self, tenant: Tenant, capacity: int) -> bool:
        weights = sum(each.weight for each in {tenant, *self._held})
        return self._held[tenant] < capacity * tenant.weight / weights

    def has_room(self, tenant: Tenant, capacity: int) -> bool:
        return self.total < capacity or (
            self.total < OVERFLOW * capacity and self.is_under_share(tenant, capacity)
        )

    @contextlib.contextmanager
    def place(self, tenant: Tenant) -> Iterator[None]:
        self._held[tenant] += 1
        self.total += 1
        try:
            yield
        finally:
            self.total -= 1
            self._held[tenant] -= 1
            if not self._held[tenant]:
                del self._held[tenant]
