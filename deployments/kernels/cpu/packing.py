"""Lays weights out in the panels that src/matmul.h reads."""

import contextlib
import mmap

import torch
from torch.nn.functional import pad

from deployments.kernels.cpu import abi

WEIGHT_TYPES = {torch.bfloat16: 0, torch.float16: 1, torch.float32: 2}
_CACHE_LINE = 64
_SLAB_BYTES = 256 << 20


def untouched_memory(size: int) -> torch.Tensor:
    """Zeroed bytes that cost no memory until written, on huge pages where the system has them."""
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return torch.frombuffer(memory, dtype=torch.uint8)


class Packer:
    """Owns the packed weights. They lie in the order packed, so prefetching runs on from one to the next."""

    def __init__(self, lanes: int) -> None:
        self.bytes_used = 0
        self._lanes = lanes
        self._free = torch.empty(0, dtype=torch.uint8)
        self._slabs: list[torch.Tensor] = []

    def vector(self, values: torch.Tensor | None) -> int | None:
        return None if values is None else self._keep(values.float())

    def matrix(self, weight: torch.Tensor, bias: torch.Tensor | None = None) -> abi.Matrix:
        """Packs an [outputs, inputs] matrix, padding its outputs to whole panels with zeros."""
        outputs, inputs = weight.shape
        if missing := -outputs % (2 * self._lanes):
            weight = pad(weight, (0, 0, 0, missing))
            bias = None if bias is None else pad(bias, (0, missing))
        panels = weight.reshape(-1, 2, self._lanes, inputs)
        # bfloat16 interleaves a panel's two vectors; the other types keep them one after the other.
        ordered = panels.permute(0, 3, 2, 1) if weight.dtype == torch.bfloat16 else panels.permute(0, 3, 1, 2)
        return abi.Matrix(self._keep(ordered), self.vector(bias), len(panels), inputs, WEIGHT_TYPES[weight.dtype])

    def interleave(self, gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
        """Orders outputs so that each panel holds a vector of gates and the matching vector of ups."""
        return torch.stack([part.unflatten(0, (-1, self._lanes)) for part in (gate, up)], dim=1).flatten(0, 2)

    def _keep(self, values: torch.Tensor) -> int:
        size = values.nbytes + -values.nbytes % _CACHE_LINE
        if size > len(self._free):
            self._free = untouched_memory(max(size, _SLAB_BYTES))
            self._slabs.append(self._free)
        place, self._free = self._free[: values.nbytes], self._free[size:]
        place.view(values.dtype).view(values.shape).copy_(values.detach())
        self.bytes_used += size
        return place.data_ptr()
