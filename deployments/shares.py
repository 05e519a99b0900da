"""Decides which tenants may take a place in a bounded queue."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from fractions import Fraction

from deployments.contracts.requests import Tenant

OVERFLOW = 2
"""A queue can grow to this multiple of its capacity by admitting tenants below their share."""


class Shares:
    """Counts each tenant's places, so that a full queue refuses only the tenants that filled it.

    Tenants of low priority have the whole capacity once more, so they take no live request's place.
    """

    def __init__(self) -> None:
        self.live = _Places()
        self._low = _Places()

    @property
    def total(self) -> int:
        return self.live.total + self._low.total

    def is_under_share(self, tenant: Tenant, capacity: int) -> bool:
        """A share is the capacity divided, by weight, among this tenant and those with a place."""
        return self._places_of(tenant).is_under_share(tenant, capacity)

    def has_room(self, tenant: Tenant, capacity: int) -> bool:
        """Whether a queue of this capacity should admit one more request from the tenant."""
        taken = self._places_of(tenant).total
        if taken < capacity:
            return True
        return taken < OVERFLOW * capacity and self.is_under_share(tenant, capacity)

    def place(self, tenant: Tenant) -> contextlib.AbstractContextManager[None]:
        """Holds a place for the tenant until the block ends. The caller checks for room first."""
        return self._places_of(tenant).place(tenant)

    def _places_of(self, tenant: Tenant) -> "_Places":
        return self._low if tenant.is_low_priority else self.live


class _Places:
    """The places of the tenants of one priority."""

    def __init__(self) -> None:
        self.total = 0
        self._held: Counter[Tenant] = Counter()
        self._total_weight = Fraction()
        """Of the tenants with a place. As a float, it would drift as they come and go."""

    def is_under_share(self, tenant: Tenant, capacity: int) -> bool:
        total_weight = float(self._total_weight)
        if tenant not in self._held:
            total_weight += tenant.weight
        share = capacity * tenant.weight / total_weight
        return self._held[tenant] < share

    @contextlib.contextmanager
    def place(self, tenant: Tenant) -> Iterator[None]:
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
