"""The sequences that are not running, and whose turn it is."""

from collections import OrderedDict
from collections.abc import Container, Hashable, Iterator

from deployments.contracts.requests import Tenant
from deployments.engine.sequence import Sequence


class _RequestQueue:
    """Requests take turns, so that one with many choices does not hold up the others."""

    def __init__(self) -> None:
        self._requests: OrderedDict[Hashable, OrderedDict[Sequence, None]] = OrderedDict()
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Sequence]:
        return (sequence for sequences in self._requests.values() for sequence in sequences)

    def __contains__(self, sequence: Sequence) -> bool:
        return sequence in self._requests.get(sequence.request, ())

    def add(self, sequence: Sequence, first: bool = False) -> None:
        self._requests.setdefault(sequence.request, OrderedDict())[sequence] = None
        self._count += 1
        if first:
            self._requests[sequence.request].move_to_end(sequence, last=False)
            self._requests.move_to_end(sequence.request, last=False)

    def remove(self, sequence: Sequence) -> None:
        """The rest of its request goes to the back."""
        others = self._requests.pop(sequence.request)
        del others[sequence]
        self._count -= 1
        if others:
            self._requests[sequence.request] = others

    def next(self, served: Container[Hashable]) -> Sequence:
        """Prefers a request that is not among those being served."""
        request = next(
            (request for request in self._requests if request not in served),
            next(iter(self._requests)),
        )
        return next(iter(self._requests[request]))


class WaitingQueue:
    """A queue for each tenant that has a sequence waiting."""

    def __init__(self) -> None:
        self.by_tenant: dict[Tenant, _RequestQueue] = {}

    def __len__(self) -> int:
        return sum(map(len, list(self.by_tenant.values())))  # a copy, as other threads ask too

    def __iter__(self) -> Iterator[Sequence]:
        return (sequence for queue in self.by_tenant.values() for sequence in queue)

    def __contains__(self, sequence: Sequence) -> bool:
        return sequence in self.by_tenant.get(sequence.tenant, ())

    def add(self, sequence: Sequence, first: bool = False) -> None:
        self.by_tenant.setdefault(sequence.tenant, _RequestQueue()).add(sequence, first)

    def remove(self, sequence: Sequence) -> None:
        self.by_tenant[sequence.tenant].remove(sequence)
        if not self.by_tenant[sequence.tenant]:
            del self.by_tenant[sequence.tenant]
