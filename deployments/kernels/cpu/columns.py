"""Gives each operation's result its columns in the one matrix of activations."""

from deployments.kernels.cpu import abi
from deployments.kernels.cpu.limits import STRIPE
from deployments.kernels.operations import Operation, Value


class ColumnAllocator:
    """Reuses the columns of results that are no longer needed, so that they stay in the cache."""

    def __init__(self) -> None:
        self.width = 0
        """How many columns the matrix needs."""
        self._held: dict[Operation, range] = {}

    def allocate(self, operation: Operation) -> None:
        """Takes the first gap that is wide enough."""
        width = operation.width + -operation.width % STRIPE
        start = 0
        for held in sorted(self._held.values(), key=lambda columns: columns.start):
            if held.start - start >= width:
                break
            start = held.stop
        self._held[operation] = range(start, start + width)
        self.width = max(self.width, start + width)

    def release(self, operation: Operation) -> None:
        del self._held[operation]

    def of(self, value: Value | None) -> abi.Columns:
        if value is None:
            return abi.Columns(0, 0)
        return abi.Columns(self._held[value.producer].start + value.start, value.width)

    def all_held(self) -> list[abi.Columns]:
        return [abi.Columns(held.start, len(held)) for held in self._held.values()]
