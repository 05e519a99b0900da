"""Block tables that stay on a device from step to step. Only the entries they gain are uploaded."""

from collections.abc import Sequence

import numpy as np
import torch

from deployments.kernels.tables import Growth, TableTracker
from deployments.kernels.transfer import Integers, integers, staged

CAPACITY = 1 << 22
"""With their room to grow, this many entries hold the tables of 33 million tokens."""
_LEAST_ROOM = 16


class DeviceTables:
    """The tables lie in one tensor, which never moves, so that a CUDA graph can read it.

    A table gets room for twice its length, and is moved when it outgrows that. Room is handed out
    from front to back. At the back, the tables that are still in use start again from the front.

    Writes are queued behind the step that is running, so that step still finds its own tables.
    """

    def __init__(self, device: torch.device) -> None:
        self.blocks = torch.empty(CAPACITY, dtype=torch.int32, device=device)
        self.blocks_on_host: Integers = np.empty(CAPACITY, np.int32)
        self._clear()

    def update(self, tables: Sequence[Sequence[int]]) -> Integers | None:
        """Returns where each table starts in `blocks`, or None if together they do not fit."""
        for _ in range(2):
            try:
                numbers, _, grown = self._tracker.update(tables)
                fits = self._append(grown)
            except BaseException:
                self._clear()  # The tracker would not report the lost entries again.
                raise
            if fits:
                return integers([self._starts[number] for number in numbers])
            self._clear()
        return None

    def _clear(self) -> None:
        self._tracker = TableTracker()
        self._starts: dict[int, int] = {}
        """By number, where each table starts."""
        self._rooms: dict[int, int] = {}
        """By number, how long each table can get where it is."""
        self._used = 0

    def _append(self, grown: list[Growth]) -> bool:
        """Returns False if the room has run out."""
        places: list[int] = []
        values: list[int] = []
        for number, start, entries in grown:
            length = start + len(entries)
            if start and length <= self._rooms[number]:
                first = self._starts[number] + start
            else:
                if start:
                    earlier = self.blocks_on_host[self._starts[number] :][:start]
                    entries = [*earlier.tolist(), *entries]
                first = self._starts[number] = self._used
                self._rooms[number] = max(_LEAST_ROOM, 2 * length)
                self._used += self._rooms[number]
            places += range(first, first + len(entries))
            values += entries
        if self._used > len(self.blocks_on_host):
            return False
        if places:
            self._write(np.array([places, values], np.int32))
        return True

    @torch.inference_mode()
    def _write(self, places_and_values: Integers) -> None:
        self.blocks_on_host[places_and_values[0]] = places_and_values[1]
        device = self.blocks.device
        on_host = staged(torch.from_numpy(places_and_values), device)
        places, values = on_host.to(device, non_blocking=True).unbind()
        self.blocks.index_put_((places,), values)
