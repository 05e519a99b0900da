"""Runs a program on the C++ kernels: packed weights, a cache, and one call a step."""

from array import array
from collections.abc import Callable, Sequence
from itertools import accumulate

import torch

from deployments.kernels.adapters import AdapterWeights
from deployments.kernels.batch import NO_ADAPTER, NO_SLOT, Batch
from deployments.kernels.cache import BLOCK_TOKENS, CacheSizes, KeyValueCache
from deployments.kernels.cpu import abi
from deployments.kernels.cpu.adapters import PackedAdapter
from deployments.kernels.cpu.cache_pages import CachePages, LayerBlocks
from deployments.kernels.cpu.library import CpuKernels
from deployments.kernels.cpu.lowering import LoweredProgram
from deployments.kernels.cpu.packing import Packer, Quantization, untouched_memory
from deployments.kernels.program import Program
from deployments.kernels.sharding.group import side_by_side
from deployments.kernels.transfer import Integers, integers

_FLOAT_BYTES = 4
_CHUNK_FIELDS = 6


class CpuDecoder:
    """Holds a program's weights and cache. limits.py says which programs it can run."""

    def __init__(
        self, program: Program, kernels: CpuKernels, quantization: Quantization = "none"
    ) -> None:
        self.program = program
        self.device = torch.device("cpu")
        self.kernels_name = kernels.instruction_set
        if quantization != "none":
            self.kernels_name += f" {quantization}"
        self.fallbacks: list[str] = []
        self._kernels = kernels
        self._packer = Packer(kernels, quantization)
        self._lowered = LoweredProgram(program, self._packer)
        self.weight_bytes = self._packer.bytes_used
        self.cache_needs = program.cache_needs(_token_bytes)
        self._sizes = CacheSizes(0)
        self._adapters: dict[int, PackedAdapter] = {}
        self._vocab_size = program.vocab_size
        # The kernels write whole panels of logits.
        width = program.logits.head.outputs
        self._logits = torch.empty(0, width + -width % (2 * kernels.lanes), dtype=torch.float32)

    def allocate_cache(self, sizes: CacheSizes) -> None:
        self._sizes = sizes
        self._memory = untouched_memory(sizes.bytes_for(self.cache_needs))
        address = self._memory.data_ptr()
        full_layers: list[LayerBlocks] = []
        window_layers: list[LayerBlocks] = []
        for cache, lowered_cache in self._lowered.caches.items():
            lowered_cache.data = address
            layer = LayerBlocks(address, BLOCK_TOKENS * _token_bytes(cache))
            (window_layers if cache.window else full_layers).append(layer)
            blocks = sizes.window_blocks if cache.window else sizes.blocks
            address += blocks * layer.block_bytes
        self._pages = CachePages(self._kernels, full_layers, sizes.blocks)
        self._window_pages = CachePages(self._kernels, window_layers, sizes.window_blocks)
        for state, lowered_state in self._lowered.states.items():
            lowered_state.data = address
            address += sizes.state_slots * state.floats * _FLOAT_BYTES

    def reserve_adapter_slots(self, count: int) -> None:
        """A slot takes memory only while it holds an adapter."""

    def load_adapter(self, slot: int, weights: AdapterWeights) -> int:
        self._adapters.pop(slot, None)
        self._adapters[slot] = PackedAdapter(weights, self._lowered.sites, self._kernels)
        return self._adapters[slot].bytes_used

    def warm_up(self, max_sequences: int) -> None:
        """The kernels need none."""

    def prepare(self, batch: Batch) -> Callable[[], torch.Tensor]:
        return lambda: self._run(batch)

    def _run(self, batch: Batch) -> torch.Tensor:
        """The logits, which the next call overwrites."""
        snapshot_slots = batch.snapshot_slots()
        self._check_indices(batch, snapshot_slots)
        chunks, blocks, window_blocks = _chunks_and_blocks(batch)
        if self.cache_needs.block_bytes:
            self._pages.touch_from(_highest_block(blocks, self._sizes.blocks))
        if self.cache_needs.window_block_bytes:
            self._window_pages.touch_from(_highest_block(window_blocks, self._sizes.window_blocks))
        logit_count = len(batch.logit_rows)
        if logit_count > len(self._logits):
            self._logits = self._logits.new_empty(logit_count, self._logits.shape[1])
        arrays = {
            "chunks": array("i", chunks),
            "tokens": array("i", batch.tokens),
            "positions": array("i", batch.positions),
            "last_visible": array("i", batch.last_visible()),
            "rotary_positions": array("i", batch.rotary_positions()),
            "snapshot_slots": array("i", snapshot_slots),
            "blocks": array("i", blocks.tobytes() + window_blocks.tobytes()),
            "logit_rows": array("i", batch.logit_rows),
            "image_rows": array("i", batch.image_rows),
        }
        features = self._image_features(batch)
        lowered_batch = abi.Batch(
            **{name: values.buffer_info()[0] for name, values in arrays.items()},
            image_features=features.data_ptr(),
            logits=self._logits.data_ptr(),
            rows=len(batch.tokens),
            chunk_count=len(batch.placements),
            logit_count=logit_count,
            image_row_count=len(batch.image_rows),
        )
        # This keeps the adapters' memory alive through the call, whatever another thread loads.
        adapters = {slot: self._adapters[slot] for slot in set(batch.adapters) - {NO_ADAPTER}}
        if adapters:
            addresses = array("Q", (_address_of(adapters.get(slot)) for slot in batch.adapters))
            lowered_batch.adapters = addresses.buffer_info()[0]
        try:
            self._kernels.forward(self._lowered.root, lowered_batch)
        except MemoryError:
            # The kernels report a failed collective in the same way.
            self._lowered.exchanges.raise_failure()
            raise
        last = self.program.logits
        logits = self._logits[:logit_count, : last.head.outputs]
        return side_by_side(logits, last.group, last.width) if last.group else logits

    def _image_features(self, batch: Batch) -> torch.Tensor:
        group = self.program.group
        if not batch.image_rows or (group and group.rank > 0):
            return self._logits[:0]
        features = torch.cat(batch.image_features).float()
        if features.shape != (len(batch.image_rows), self.program.logits.source.width):
            raise ValueError("the image features do not have the model's width")
        return features

    def _check_indices(self, batch: Batch, snapshot_slots: list[int]) -> None:
        """The C++ kernels trust their indices, and a wrong one would end the process."""
        needs = self.cache_needs
        _require_within(batch.tokens, range(self._vocab_size), "a token id", "the vocabulary")
        if needs.state_bytes:
            read_slots = [placement.read_slot for placement in batch.placements]
            write_slots = [placement.write_slot for placement in batch.placements]
            slots = self._sizes.state_slots
            _require_within(read_slots + snapshot_slots, range(NO_SLOT, slots), "a slot")
            _require_within(write_slots, range(slots), "a slot")


def _token_bytes(cache: KeyValueCache) -> int:
    return cache.heads * (cache.key_dim + cache.value_dim) * _FLOAT_BYTES


def _address_of(adapter: PackedAdapter | None) -> int:
    return adapter.address if adapter else 0


def _chunks_and_blocks(batch: Batch) -> tuple[list[int], Integers, Integers]:
    """The fields of each `Chunk` of src/step.h, all the block tables, and all the window tables.

    The kernels get the tables end to end in that order. This works a field at a time, which in a
    large batch is several times as fast as a chunk at a time.
    """
    tables, window_tables, read_slots, write_slots, *_ = zip(*batch.placements, strict=True)
    count = len(tables)
    table_starts = list(accumulate(map(len, tables + window_tables), initial=0))
    fields = (
        batch.row_starts[:-1],
        batch.row_starts[1:],
        table_starts[:count],
        table_starts[count:-1],
        read_slots,
        write_slots,
    )
    chunks = [0] * (_CHUNK_FIELDS * count)
    for index, values in enumerate(fields):
        chunks[index::_CHUNK_FIELDS] = values
    return chunks, _end_to_end(tables), _end_to_end(window_tables)


def _end_to_end(tables: Sequence[Sequence[int]]) -> Integers:
    blocks: list[int] = []
    for table in tables:
        blocks += table
    return integers(blocks)


def _highest_block(blocks: Integers, size: int) -> int:
    """Raises IndexError unless all the blocks lie in a cache of this size."""
    highest = int(blocks.max())
    _require_within((int(blocks.min()), highest), range(size), "a block")
    return highest


def _require_within(
    indices: Sequence[int], valid: range, what: str, where: str = "the cache"
) -> None:
    if min(indices) < valid.start or max(indices) >= valid.stop:
        raise IndexError(f"{what} is outside {where}")
