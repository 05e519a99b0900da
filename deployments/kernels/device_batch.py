"""A batch as index tensors on a device, uploaded in one copy."""

from collections.abc import Callable, Sequence
from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy as np
import torch

from deployments.kernels.batch import NO_ADAPTER, NO_SLOT, Batch, Placement
from deployments.kernels.cache import BLOCK_TOKENS, CacheNeeds
from deployments.kernels.device_tables import DeviceTables
from deployments.kernels.transfer import Integers, integers, staged


class BlockTables(NamedTuple):
    """The block tables of all chunks, for the sliding layers or for the others."""

    token_slots: torch.Tensor
    """Where each row's keys and values go."""
    starts: torch.Tensor
    """Where each chunk's table begins in `blocks`."""
    blocks: torch.Tensor


class Padding(NamedTuple):
    """The fixed shape that a CUDA graph needs. A batch's own rows and chunks come first.

    Spare rows are at position 0. In a decode step each is a chunk. In any other step they form one
    chunk together, and the chunks after that one are empty.
    """

    rows: int
    chunks: int
    decode_only: bool
    placement: Placement
    """Where the spare rows go: in blocks that no sequence owns."""


class PackedIndices:
    """A batch's integers in one host array, built ahead of the step.

    The tokens alone are read at the time of copying, since the previous step may still be
    sampling them when the array is built.
    """

    def __init__(
        self,
        batch: Batch,
        needs: CacheNeeds,
        tables: DeviceTables | None = None,
        padding: Padding | None = None,
    ) -> None:
        """Indices for a kind of cache that the model does not have are left out.

        `tables` are brought up to date at once. Without them, the array holds every table whole.
        """
        self.batch = batch
        self.decode_only = padding.decode_only if padding else batch.decode_only
        self.lasting_blocks: torch.Tensor | None = None
        """The tensor that holds the block tables, unless they are in the array."""
        self._rows = padding.rows if padding else len(batch.tokens)
        self._chunks = padding.chunks if padding else len(batch.placements)
        self._sections: dict[str, Integers] = {}
        self._add_rows(self._rows if padding else len(batch.logit_rows))
        if needs.state_bytes:
            self._add_state_slots()
        if batch.has_adapters:
            adapters = _padded(batch.adapters, self._chunks, NO_ADAPTER)
            self._sections["row_adapters"] = self._for_each_row(adapters)
        self._add_tables(needs, tables, padding.placement if padding else Placement(()))
        self.section_sizes = {name: len(values) for name, values in self._sections.items()}
        self._values = np.concatenate(list(self._sections.values()))

    def __len__(self) -> int:
        return len(self._values)

    def prepare_copy(self, buffer: torch.Tensor) -> Callable[[], None]:
        """Returns the function that reads the tokens and queues the copy to `buffer`."""
        on_host = staged(torch.from_numpy(self._values), buffer.device)
        tokens = on_host.numpy()[: len(self.batch.tokens)]

        def copy() -> None:
            tokens[:] = integers(self.batch.tokens)
            buffer.copy_(on_host, non_blocking=True)

        return copy

    def to(self, device: torch.device) -> "DeviceBatch":
        buffer = torch.empty(len(self), dtype=torch.int32, device=device)
        self.prepare_copy(buffer)()
        return DeviceBatch(self, buffer)

    def _add_rows(self, logit_rows: int) -> None:
        batch = self.batch
        positions = _padded(batch.positions, self._rows, 0)
        last_visible = positions.copy()
        if batch.sees_up_to:
            last_visible[list(batch.sees_up_to)] = list(batch.sees_up_to.values())
        rotary_positions = np.array([positions] * 3)
        if batch.rotary_axes:
            rotary_positions.T[list(batch.rotary_axes)] = list(batch.rotary_axes.values())
        if self.decode_only:
            row_starts = np.arange(self._rows + 1, dtype=np.int32)
        else:
            row_starts = _padded(batch.row_starts, self._chunks + 1, self._rows)
        self._sections |= {
            "tokens": np.zeros(self._rows, np.int32),
            "positions": positions,
            "last_visible": last_visible,
            "rotary_positions": rotary_positions.ravel(),
            "logit_rows": _padded(batch.logit_rows, logit_rows, 0),
            "row_starts": row_starts,
        }

    def _add_state_slots(self) -> None:
        read_slots = [placement.read_slot for placement in self.batch.placements]
        write_slots = [placement.write_slot for placement in self.batch.placements]
        self._sections |= {
            "read_slots": _padded(read_slots, self._chunks, NO_SLOT),
            "write_slots": _padded(write_slots, self._chunks, NO_SLOT),
            "snapshot_slots": _padded(self.batch.snapshot_slots(), self._rows, NO_SLOT),
        }

    def _add_tables(
        self, needs: CacheNeeds, lasting: DeviceTables | None, spare: Placement
    ) -> None:
        kinds = {}
        if needs.block_bytes:
            kinds["full"] = [*self.batch.block_tables(windowed=False), spare.blocks]
        if needs.window_block_bytes:
            kinds["window"] = [*self.batch.block_tables(windowed=True), spare.window_blocks]
        tables = list(chain.from_iterable(kinds.values()))
        if lasting and (all_starts := lasting.update(tables)) is not None:
            self.lasting_blocks = lasting.blocks
            blocks = lasting.blocks_on_host
        else:
            all_starts = integers(list(accumulate(map(len, tables), initial=0))[:-1])
            blocks = self._sections["blocks"] = np.fromiter(chain.from_iterable(tables), np.int32)

        block_indices, offsets = np.divmod(self._sections["positions"], BLOCK_TOKENS)
        starts_by_kind = all_starts.reshape(-1, len(self.batch.placements) + 1)
        for name, own_starts in zip(kinds, starts_by_kind, strict=True):
            # The last table is the spare one, and clipping gives it to all the spare chunks.
            starts = own_starts.take(np.arange(self._chunks), mode="clip")
            row_blocks = blocks.take(self._for_each_row(starts) + block_indices)
            self._sections[f"{name}_starts"] = starts
            self._sections[f"{name}_token_slots"] = row_blocks * BLOCK_TOKENS + offsets

    def _for_each_row(self, by_chunk: Integers) -> Integers:
        if self.decode_only:
            return by_chunk
        return by_chunk.repeat(np.diff(self._sections["row_starts"]))


def _padded(values: Sequence[int], size: int, filler: int) -> Integers:
    if len(values) == size:
        return integers(values)
    padded = np.full(size, filler, np.int32)
    padded[: len(values)] = integers(values)
    return padded


class DeviceBatch:
    """A batch's indices on the device, as views of one buffer. `Batch` says what each means.

    Copying another batch of the same shape into the buffer changes what the kernels see.
    """

    def __init__(self, indices: PackedIndices, buffer: torch.Tensor) -> None:
        views = buffer.split(list(indices.section_sizes.values()))
        self._sections: dict[str, torch.Tensor] = dict(
            zip(indices.section_sizes, views, strict=True)
        )
        if indices.lasting_blocks is not None:
            self._sections["blocks"] = indices.lasting_blocks
        self.host = indices.batch
        """It has no padding. Code that reads the host's lists cannot be part of a CUDA graph."""
        self.decode_only = indices.decode_only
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
        return BlockTables(token_slots, self._sections[f"{name}_starts"], self._sections["blocks"])
