"""Has the system give memory to a KV cache just before the cache's blocks are first used.

Zeroing a huge page takes a virtual machine several milliseconds. In a forward pass the other
threads would wait for each one. Here they all take pages at once, a layer each.
"""

from typing import NamedTuple

from deployments.kernels.cpu.library import CpuKernels

_HUGE_PAGE_BYTES = 2 << 20


class LayerBlocks(NamedTuple):
    """Where one layer's blocks lie, end to end."""

    address: int
    block_bytes: int


class CachePages:
    """The memory of the layers that share a pool of blocks. A pool uses new blocks in order."""

    def __init__(self, kernels: CpuKernels, layers: list[LayerBlocks], blocks: int) -> None:
        self._kernels = kernels
        self._layers = layers
        self._blocks = blocks
        self._touched = 0
        """The blocks before this one have been seen to."""

    def touch_from(self, block: int) -> None:
        """Takes the highest block of a step. If that is new, touches a huge page of each layer."""
        if block < self._touched:
            return
        largest_block = max(layer.block_bytes for layer in self._layers)
        self._touched = min(self._blocks, block + max(1, _HUGE_PAGE_BYTES // largest_block))
        ranges = [
            range(address + block * block_bytes, address + self._touched * block_bytes)
            for address, block_bytes in self._layers
        ]
        self._kernels.touch(ranges)
