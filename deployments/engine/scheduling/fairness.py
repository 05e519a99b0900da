"""Virtual token counters: how much each tenant has been served, for its weight."""

from collections import Counter

from deployments.contracts.requests import Tenant
from deployments.engine.sequence import Sequence

# A generated token holds a place in the batch for a whole step, and a prompt's tokens share one.
_GENERATED_TOKEN_COST = 2


class Counters:
    def __init__(self) -> None:
        self.served: dict[Tenant, float] = {}
        self._sequences: Counter[Tenant] = Counter()
        self._floor = 0.0

    @property
    def contended(self) -> bool:
        return len(self._sequences) > 1

    def join(self, tenant: Tenant) -> None:
        """A tenant saves up no credit while it is away, and is forgiven no debt while others are still here."""
        if tenant not in self._sequences:
            self._floor = min(
                (self.served[other] for other in self._sequences), default=self._floor
            )
            self.served = {
                t: count
                for t, count in self.served.items()
                if t in self._sequences or count > self._floor
            }
            self.served.setdefault(tenant, self._floor)
        self._sequences[tenant] += 1

    def leave(self, tenant: Tenant) -> None:
        self._sequences[tenant] -= 1
        if not self._sequences[tenant]:
            del self._sequences[tenant]
        if not self._sequences:
            self.served, self._floor = {}, 0.0

    def charge(self, sequence: Sequence, start: int, end: int) -> None:
        """Cached tokens are free, and so is computing tokens again after a preemption."""
        if (count := end - max(start, sequence.charged)) > 0:
            cost = _GENERATED_TOKEN_COST if count == 1 and end > sequence.prompt_length else count
            self.served[sequence.tenant] += cost / sequence.tenant.weight
            sequence.charged = end
