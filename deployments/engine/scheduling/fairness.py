"""Fair sharing between tenants: how much each has been served, and who must yield its place."""

from collections import Counter

from deployments.contracts.requests import Tenant
from deployments.engine.sequence import Sequence

# A generated token costs more than a prompt token, because it holds a place in the batch for a
# whole step, while many prompt tokens share one place.
_GENERATED_TOKEN_COST = 2
# A tenant's only running sequence yields its place to a waiting tenant once the first tenant has
# been served this many more weighted tokens. A smaller lead would swap the two at every step.
_TURN_TOKENS = 512


class VirtualTokenCounters:
    """Counts the tokens that each tenant has been served, divided by the tenant's weight."""

    def __init__(self) -> None:
        self.served: dict[Tenant, float] = {}
        self._sequence_counts: Counter[Tenant] = Counter()
        self._floor = 0.0

    @property
    def has_tenants(self) -> bool:
        return bool(self._sequence_counts)

    @property
    def contended(self) -> bool:
        """Whether more than one tenant has sequences running or waiting."""
        return len(self._sequence_counts) > 1

    def join(self, tenant: Tenant) -> None:
        """Notes that the tenant has one more sequence."""
        if tenant not in self._sequence_counts:
            self._start_counter(tenant)
        self._sequence_counts[tenant] += 1

    def leave(self, tenant: Tenant) -> None:
        """Notes that one of the tenant's sequences has ended. An idle engine forgets all counts."""
        self._sequence_counts[tenant] -= 1
        if not self._sequence_counts[tenant]:
            del self._sequence_counts[tenant]
        if not self._sequence_counts:
            self.served = {}
            self._floor = 0.0

    def charge(self, sequence: Sequence, end: int, cost: int) -> None:
        """Charges the sequence's tenant for a chunk that ends at `end` and has the given cost."""
        if cost == 1 and end > sequence.prompt_length:
            cost = _GENERATED_TOKEN_COST
        self.served[sequence.tenant] += cost / sequence.tenant.weight

    def charge_decodes(self, sequences: list[Sequence]) -> None:
        """Charges for one generated token of each sequence."""
        for tenant, count in self._count_by_tenant(sequences).items():
            self.served[tenant] += count * _GENERATED_TOKEN_COST / tenant.weight

    def _count_by_tenant(self, sequences: list[Sequence]) -> dict[Tenant, int]:
        if self.contended or not sequences:
            return Counter([each.tenant for each in sequences])
        return {sequences[0].tenant: len(sequences)}

    def _start_counter(self, tenant: Tenant) -> None:
        """Starts an arriving tenant level with the least served tenant that is present.

        A tenant thus saves up no credit while it is away. A tenant that left with a higher count
        keeps that count, so that leaving and coming back does not clear a debt.
        """
        present = self._sequence_counts
        self._floor = min((self.served[other] for other in present), default=self._floor)
        self.served = {
            other: count
            for other, count in self.served.items()
            if other in present or count > self._floor
        }
        self.served.setdefault(tenant, self._floor)


def choose_victim(
    newcomer: Sequence, running: list[Sequence], counters: VirtualTokenCounters
) -> Sequence | None:
    """The running sequence that should yield its place to a waiting one, if any should."""
    victim = None
    if counters.contended:
        victim = _from_tenant_over_its_share(newcomer.tenant, running, counters.served)
    return victim or _from_largest_request(newcomer, running)


def _from_tenant_over_its_share(
    waiting: Tenant, running: list[Sequence], served: dict[Tenant, float]
) -> Sequence | None:
    """The newest sequence of a tenant that has been served more, and holds too many places."""
    places = Counter(sequence.tenant for sequence in running)
    rivals = [tenant for tenant in places if served[tenant] > served[waiting]]
    if not rivals:
        return None
    rival = max(rivals, key=lambda tenant: places[tenant] / tenant.weight)
    if places[waiting]:
        rival_share_after = (places[rival] - 1) / rival.weight
        waiting_share_after = (places[waiting] + 1) / waiting.weight
        must_yield = rival_share_after >= waiting_share_after
    else:
        lead = served[rival] - served[waiting]
        must_yield = places[rival] > 1 or lead > _TURN_TOKENS
    if not must_yield:
        return None
    return next(sequence for sequence in reversed(running) if sequence.tenant == rival)


def _from_largest_request(newcomer: Sequence, running: list[Sequence]) -> Sequence | None:
    """Within one tenant, a request with several places yields one to a request with none."""
    places = Counter(each.request for each in running if each.tenant == newcomer.tenant)
    if not places or newcomer.request in places:
        return None
    largest, count = places.most_common(1)[0]
    if count < 2:
        return None
    return next(sequence for sequence in reversed(running) if sequence.request == largest)
