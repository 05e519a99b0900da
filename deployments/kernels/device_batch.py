"""A batch as index tensors on a device, uploaded in one copy."""

from array import array
from itertools import accumulate, chain
from typing import Any, NamedTuple

import torch

from deployments.kernels.batch import Batch
from deployments.kernels.cache import CacheNeeds
from deployments.kernels.transfer import staged, upload


class BlockTables(NamedTuple):
    """The block tables of all chunks, for the sliding layers or for the others."""

    token_slots: torch.Tensor
    """Where each row's keys and values go."""
    starts: torch.Tensor
    """Where each chunk's table begins in `blocks`."""
    blocks: torch.Tensor


class PackedIndices:
    """A batch's integers in one host array, built ahead of the step.

    The tokens alone are read at the time of copying, since the previous step may still be
    sampling them when the array is built.
    """

    def __init__(self, batch: Batch, needs: CacheNeeds) -> None:
        """Indices for a kind of cache that the model does not have are left out."""
        self.batch = batch
        sections = {
            "tokens": batch.tokens,
            "positions": batch.positions,
            "last_visible": batch.last_visible(),
            "rotary_positions": batch.rotary_positions(),
            "logit_rows": batch.logit_rows,
            "row_starts": batch.row_starts,
        }
        if needs.state_bytes:
            sections["read_slots"] = [placement.read_slot for placement in batch.placements]
            sections["write_slots"] = [placement.write_slot for placement in batch.placements]
            sections["snapshot_slots"] = batch.snapshot_slots()
        if batch.has_adapters:
            sections["row_adapters"] = batch.row_adapters()
        blocks = array("i")
        for name, windowed, is_used in (
            ("full", False, needs.block_bytes),
            ("window", True, needs.window_block_bytes),
        ):
            if is_used:
                tables = batch.block_tables(windowed)
                sections[f"{name}_token_slots"] = batch.token_slots(windowed)
                sections[f"{name}_starts"] = list(accumulate(map(len, tables), initial=len(blocks)))
                blocks.extend(chain.from_iterable(tables))
        self.section_sizes = {name: len(values) for name, values in sections.items()}
        # Blocks go last, so that batches of one shape agree on where everything else lies.
        self._values = array("i", chain.from_iterable(sections.values())) + blocks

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
    """A batch's indices on the device, as views of one buffer. `Batch` says what each means.

    Copying another batch of the same shape into the buffer changes what the kernels see.
    """

    def __init__(self, indices: PackedIndices, buffer: torch.Tensor) -> None:
        sizes = list(indices.section_sizes.values())
        *views, self._blocks = buffer.split([*sizes, len(buffer) - sum(sizes)])
        self._sections: dict[str, torch.Tensor] = dict(
            zip(indices.section_sizes, views, strict=True)
        )
        self.host = indices.batch
        """Code that reads the host's lists cannot be part of a CUDA graph."""
        self.decode_only = indices.batch.decode_only
        self.tokens = self._sections["tokens"]
        self.positions = self._sections["positions"]
        self.last_visible = self._sections["last_visible"]
        self.rotary_positions = self._sections["rotary_positions"].view(3, -1)
        self.logit_rows = self._sections["logit_rows"]
        self.row_starts = self._sections["row_starts"]
        self.derived: dict[Any, Any] = {}
        """What a kernel has worked out from the batch, kept for the same kernel in later layers."""

    @property
    def read_slots(self) -> torch.Tensor:
        return self._sections["read_slots"]

    @property
    def write_slots(self) -> torch.Tensor:
        return self._sections["write_slots"]

    @property
    def snapshot_slots(self) -> torch.Tensor:
        return self._sections["snapshot_slots"]

    @property
    def row_adapters(self) -> torch.Tensor:
        return self._sections["row_adapters"]

    def block_tables(self, windowed: bool) -> BlockTables:
        name = "window" if windowed else "full"
        token_slots = self._sections[f"{name}_token_slots"]
        return BlockTables(token_slots, self._sections[f"{name}_starts"], self._blocks)

    def tiles(self, group: int, size: int) -> torch.Tensor:
        """Divides each sequence's queries into tiles of up to `size`, at `group` queries a row.

        Each line of the [tiles, 2] result holds a sequence's index and the tile's first query.
        """
        key = ("tiles", group, size)
        if key not in self.derived:
            starts = self.host.row_starts
            tiles = [
                (sequence, first)
                for sequence in range(len(starts) - 1)
                for first in range(starts[sequence] * group, starts[sequence + 1] * group, size)
            ]
            self.derived[key] = upload(tiles, torch.int32, self.tokens.device)
        uploaded: torch.Tensor = self.derived[key]
        return uploaded
