"""A batch as index tensors on the device, uploaded in one copy."""

from array import array
from functools import cached_property
from itertools import accumulate, chain

import torch

from deployments.kernels.reference import PagedAttention
from deployments.kernels.transfer import staged, upload
from deployments.kernels.types import Batch


class PackedIndices:
    """A batch's integers in one host array, built ahead of the step.

    The tokens alone are read at the time of copying, since the previous step may still be
    sampling them when the array is built.
    """

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        block_starts = list(accumulate(map(len, batch.block_tables), initial=0))
        # Blocks go last, so that batches of one shape agree on where everything else lies.
        sections = (
            batch.tokens,
            batch.positions,
            batch.slots(),
            batch.logit_rows,
            batch.row_starts,
            block_starts,
        )
        self.section_sizes = list(map(len, sections))
        self._values = array("i", chain(*sections, *batch.block_tables))

    def __len__(self) -> int:
        return len(self._values)

    def copy_to(self, buffer: torch.Tensor) -> None:
        self._values[: len(self.batch.tokens)] = array("i", self.batch.tokens)
        values = torch.frombuffer(self._values, dtype=torch.int32)
        buffer[: len(values)].copy_(staged(values, buffer.device), non_blocking=True)

    def to(self, device: torch.device) -> "DeviceBatch":
        buffer = torch.empty(len(self), dtype=torch.int32, device=device)
        self.copy_to(buffer)
        return DeviceBatch(self, buffer)


class DeviceBatch:
    """A batch's indices on the device, as views of one buffer.

    Copying another batch of the same shape into the buffer changes what the kernels see.
    """

    def __init__(self, indices: PackedIndices, buffer: torch.Tensor) -> None:
        sizes = [*indices.section_sizes, len(buffer) - sum(indices.section_sizes)]
        self.tokens, self.positions, self.slots, self.logit_rows, *rest = buffer.split(sizes)
        self.row_starts, self.block_starts, self.blocks = rest
        self.decode_only = indices.batch.decode_only
        self._host = indices.batch
        self._tiles: dict[tuple[int, int], torch.Tensor] = {}

    def tiles(self, group: int, size: int) -> torch.Tensor:
        """Divides each sequence's queries into tiles of up to `size`, at `group` queries a row.

        Each line of the [tiles, 2] result holds a sequence's index and the tile's first query.
        """
        if (group, size) not in self._tiles:
            starts = self._host.row_starts
            tiles = [
                (sequence, first)
                for sequence in range(len(starts) - 1)
                for first in range(starts[sequence] * group, starts[sequence + 1] * group, size)
            ]
            self._tiles[group, size] = upload(tiles, torch.int32, self.tokens.device)
        return self._tiles[group, size]

    @cached_property
    def reference(self) -> PagedAttention:
        """Works from the host's lists, so it cannot be part of a CUDA graph."""
        return PagedAttention(self._host, self.tokens.device)
