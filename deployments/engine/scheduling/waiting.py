"""The sequences that are not running, and which of them is next."""

from collections import OrderedDict
from collections.abc import Container, Hashable, Iterator

from deployments.contracts.requests import Tenant
from deployments.engine.sequence import Sequence


class _TenantQueue:
    """One tenant's waiting sequences, grouped by request.

    Requests take turns, so that a request with many sequences does not hold up the others.
    """

    def __init__(self) -> None:
        self._requests: OrderedDict[Hashable, OrderedDict[Sequence, None]] = OrderedDict()
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Sequence]:
        for sequences in self._requests.values():
            yield from sequences

    def __contains__(self, sequence: Sequence) -> bool:
        return sequence in self._requests.get(sequence.request, ())

    def add(self, sequence: Sequence, *, first: bool) -> None:
        sequences = self._requests.setdefault(sequence.request, OrderedDict())
        sequences[sequence] = None
        self._count += 1
        if first:
            sequences.move_to_end(sequence, last=False)
            self._requests.move_to_end(sequence.request, last=False)

    def remove(self, sequence: Sequence) -> None:
        """Takes the sequence out, and sends the rest of its request to the back of the queue."""
        siblings = self._requests.pop(sequence.request)
        del siblings[sequence]
        self._count -= 1
        if siblings:
            self._requests[sequence.request] = siblings

    def peek(self, running_requests: Container[Hashable]) -> Sequence:
        """The sequence whose turn is next. A request with no running sequence goes first."""
        for request, sequences in self._requests.items():
            if request not in running_requests:
                return next(iter(sequences))
        return next(iter(self))


class WaitingQueue:
    """Holds a queue for each tenant that has a sequence waiting."""

    def __init__(self) -> None:
        self.by_tenant: dict[Tenant, _TenantQueue] = {}

    def __len__(self) -> int:
        # Other threads ask for the length while the engine's thread changes the dictionary, so
        # the sum runs over a copy.
        queues = list(self.by_tenant.values())
        return sum(map(len, queues))

    def __iter__(self) -> Iterator[Sequence]:
        for queue in self.by_tenant.values():
            yield from queue

    def __contains__(self, sequence: Sequence) -> bool:
        return sequence in self.by_tenant.get(sequence.tenant, ())

    @property
    def live_count(self) -> int:
        """The length without the sequences of low priority. Any thread may ask."""
        queues = self.by_tenant.copy()
        return sum(len(queue) for tenant, queue in queues.items() if not tenant.is_low_priority)

    def add(self, sequence: Sequence, *, first: bool = False) -> None:
        """Queues the sequence behind its tenant's others or, with `first`, ahead of them."""
        queue = self.by_tenant.setdefault(sequence.tenant, _TenantQueue())
        queue.add(sequence, first=first)

    def remove(self, sequence: Sequence) -> None:
        queue = self.by_tenant[sequence.tenant]
        queue.remove(sequence)
        if not queue:
            del self.by_tenant[sequence.tenant]
