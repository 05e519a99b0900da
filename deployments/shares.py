"""Decides which tenants may take a place in a bounded queue."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from fractions import Fraction

from deployments.contracts.requests import Tenant

OVERFLOW = 2
"""A queue can grow to this multiple of its capacity by admitting tenants below their share."""


class Shares:
    """Counts each tenant's places, so that a full queue refuses only the tenants that filled it."""

    def __init__(self) -> None:
        self.total = 0
        self._held: Counter[Tenant] = Counter()
        self._total_weight = Fraction()
        """Of the tenants with a place. As a float, it would drift as they come and go."""

    def is_under_share(self, tenant: Tenant, capacity: int) -> bool:
        """A share is the capacity divided, by weight, among this tenant and those with a place."""
        total_weight = float(self._total_weight)
        if tenant not in self._held:
            total_weight += tenant.weight
        share = capacity * tenant.weight / total_weight
        return self._held[tenant] < share

    def has_room(self, tenant: Tenant, capacity: int) -> bool:
        """Whether a queue of this capacity should admit one more request from the tenant."""
        if self.total < capacity:
            return True
        return self.total < OVERFLOW * capacity and self.is_under_share(tenant, capacity)

    @contextlib.contextmanager
    def place(self, tenant: Tenant) -> Iterator[None]:
        """Holds a place for the tenant until the block ends. The caller checks for room first."""
        if tenant not in self._held:
            self._total_weight += Fraction(tenant.weight)
        self._held[tenant] += 1
        self.total += 1
        try:
            yield
        finally:
            self.total -= 1
            self._held[tenant] -= 1
            if not self._held[tenant]:
                del self._held[tenant]
                self._total_weight -= Fraction(tenant.weight)
