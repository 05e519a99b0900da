"""LoRA adapters in numbered slots on a torch device, and what they add to a product."""

import threading
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
from torch.nn import functional

from deployments.kernels.adapters import Adaptable, AdapterWeights, LowRank
from deployments.kernels.batch import NO_ADAPTER, Batch
from deployments.kernels.device_batch import DeviceBatch
from deployments.kernels.operations import Embed, Logits
from deployments.kernels.transfer import upload

RANK_MULTIPLE = 8
"""Ranks are padded with zeros to a multiple of this, which aligns every matrix to 16 bytes."""

AddAdapters = Callable[[Adaptable, torch.Tensor, torch.Tensor], None]
"""From an operation and its source, adds each row's adapter to the outputs, in place.

The source of an `Embed` is the tokens, and that of `Logits` has only the rows that get logits.
"""


class Up(NamedTuple):
    """The second matrix of a `LowRank`, and where it applies."""

    matrix: torch.Tensor
    """[outputs, rank]"""
    first_rank: int
    """Where the pair's rows begin in `Change.down`."""
    start: int
    scale: float


class Change(NamedTuple):
    """What one adapter adds to one operation."""

    down: torch.Tensor
    """[ranks, inputs]: the first matrices of all the pairs, so that one product serves them."""
    ups: tuple[Up, ...]


class AdapterSlots:
    """One thread may load a slot while another runs steps that do not name it."""

    def __init__(self, count: int, device: torch.device, dtype: torch.dtype) -> None:
        self.count = count
        self.device = device
        self.dtype = dtype
        self.room: int | None = None
        """The most bytes that all the slots may hold together, if there is a limit."""
        self._changes: list[dict[Adaptable, Change]] = [{} for _ in range(count)]
        self._bytes = [0] * count
        self._loading = threading.Lock()

    @torch.inference_mode()
    def load(self, slot: int, weights: AdapterWeights) -> int:
        """Replaces what the slot held, and returns the bytes that it holds now."""
        on_host = {each: _change_of(each, pairs, self.dtype) for each, pairs in weights.items()}
        size = sum(matrix.nbytes for matrix in _matrices_of(on_host))
        with self._loading:
            self._hold(slot, {})
            self._bytes[slot] = 0
            if on_host:
                self._require_room(size)
                self._hold(slot, _on_device(on_host, self.device))
                self._bytes[slot] = size
        return size

    def can_capture(self, batch: Batch) -> bool:
        """Whether a CUDA graph can add this batch's adapters. The reference reads host lists."""
        return False

    def for_batch(self, batch: DeviceBatch) -> AddAdapters:
        """The result serves one forward pass."""

        @cache
        def rows_by_slot(of_logits: bool) -> dict[int, torch.Tensor]:
            slots = batch.host.row_adapters()
            if of_logits:
                slots = [slots[row] for row in batch.host.logit_rows]
            rows: dict[int, list[int]] = {}
            for row, slot in enumerate(slots):
                if slot != NO_ADAPTER:
                    rows.setdefault(slot, []).append(row)
            return {slot: upload(rows[slot], torch.long, self.device) for slot in rows}

        def add(operation: Adaptable, source: torch.Tensor, outputs: torch.Tensor) -> None:
            for slot, rows in rows_by_slot(isinstance(operation, Logits)).items():
                change = self._changes[slot].get(operation)
                if change is None:
                    continue
                if isinstance(operation, Embed):
                    reduced = change.down[:, source[rows]].T
                else:
                    reduced = functional.linear(source[rows].to(self.dtype), change.down)
                for up in change.ups:
                    width, rank = up.matrix.shape
                    delta = functional.linear(reduced.narrow(1, up.first_rank, rank), up.matrix)
                    outputs[rows, up.start : up.start + width] += up.scale * delta

        return add

    def _hold(self, slot: int, changes: dict[Adaptable, Change]) -> None:
        self._changes[slot] = changes

    def _require_room(self, size: int) -> None:
        held = sum(self._bytes)
        if self.room is not None and held + size > self.room:
            raise torch.OutOfMemoryError(
                f"the adapter needs {_mib(size)}, but the GPU has {_mib(self.room)} for adapters, "
                f"of which others hold {_mib(held)}; set kv_cache_gb to leave them more"
            )


def _change_of(operation: Adaptable, pairs: tuple[LowRank, ...], dtype: torch.dtype) -> Change:
    downs = []
    ups = []
    first_rank = 0
    for pair in pairs:
        if isinstance(operation, Embed):
            pair = pair.as_product(vocabulary=operation.table.outputs)
        padding = -pair.rank % RANK_MULTIPLE
        downs.append(functional.pad(pair.down.to(dtype), (0, 0, 0, padding)))
        matrix = functional.pad(pair.up.to(dtype), (0, padding))
        ups.append(Up(matrix, first_rank, pair.start, pair.scale))
        first_rank += pair.rank + padding
    return Change(torch.cat(downs), tuple(ups))


def _matrices_of(changes: dict[Adaptable, Change]) -> list[torch.Tensor]:
    matrices = []
    for change in changes.values():
        matrices += [change.down, *(up.matrix for up in change.ups)]
    return matrices


def _on_device(changes: dict[Adaptable, Change], device: torch.device) -> dict[Adaptable, Change]:
    """Makes a single copy, since each one waits for the step that the device is running."""
    matrices = _matrices_of(changes)
    joined = torch.cat([each.flatten() for each in matrices]).to(device)
    pieces = joined.split([each.numel() for each in matrices])
    moved = {each: piece.view(each.shape) for each, piece in zip(matrices, pieces, strict=True)}
    return {
        operation: Change(moved[down], tuple(up._replace(matrix=moved[up.matrix]) for up in ups))
        for operation, (down, ups) in changes.items()
    }


def _mib(size: int) -> str:
    return f"{size / 2**20:.1f} MiB"
