"""Lays weights out in the panels that src/matrix.h and src/int8.h read."""

import contextlib
import mmap

import torch
from torch.nn.functional import pad

from deployments.kernels.cpu import abi

WEIGHT_TYPES = {torch.bfloat16: 0, torch.float16: 1, torch.float32: 2}
_INT8 = 3
_GROUP_INPUTS = 64
_QUANTIZED_AT_ONCE = 1 << 20  # weights
_CACHE_LINE = 64
_SLAB_BYTES = 256 << 20


def untouched_memory(size: int) -> torch.Tensor:
    """Zeroed bytes that cost no memory until written, on huge pages where the system has them."""
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return torch.frombuffer(memory, dtype=torch.uint8)


class Packer:
    """Copies weights into the layout that the C++ kernels read, and owns the copies.

    Matrices lie in memory in the order of packing, so a prefetch that runs past the end of one
    matrix loads the start of the next.
    """

    def __init__(self, lanes: int, int8: bool = False) -> None:
        self.bytes_used = 0
        self._lanes = lanes
        self._int8 = int8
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
        if self._int8:
            return abi.Matrix(
                self._keep_int8(panels), self.vector(bias), len(panels), inputs, _INT8
            )
        # bfloat16 interleaves a panel's two vectors; the other types keep them one after the other.
        ordered = (
            panels.permute(0, 3, 2, 1)
            if weight.dtype == torch.bfloat16
            else panels.permute(0, 3, 1, 2)
        )
        return abi.Matrix(
            self._keep(ordered), self.vector(bias), len(panels), inputs, WEIGHT_TYPES[weight.dtype]
        )

    def interleave(self, gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
        """Merges an MLP's gate and up projections into one matrix.

        Each panel of the result holds one SIMD vector of gate outputs and the matching up outputs.
        """
        return torch.stack(
            [part.unflatten(0, (-1, self._lanes)) for part in (gate, up)], dim=1
        ).flatten(0, 2)

    def _keep_int8(self, panels: torch.Tensor) -> int:
        count, width, groups = len(panels), 2 * self._lanes, -(-panels.shape[-1] // _GROUP_INPUTS)
        place = self._reserve(count * groups * width * (_GROUP_INPUTS + 2)).view(count, groups, -1)
        step = max(1, _QUANTIZED_AT_ONCE // panels[0].numel())
        for some, target in zip(panels.detach().split(step), place.split(step), strict=True):
            grouped = pad(some.float(), (0, -some.shape[-1] % _GROUP_INPUTS)).unflatten(
                -1, (groups, _GROUP_INPUTS)
            )
            weights, scales = _quantize(grouped)  # [panel, vector, lane, group, input]
            pairs = weights.unflatten(-1, (-1, 2)).permute(0, 3, 4, 1, 2, 5).flatten(2)
            target[..., : pairs.shape[-1]] = pairs.view(torch.uint8)
            target[..., pairs.shape[-1] :] = (
                scales[..., 0].permute(0, 3, 2, 1).flatten(2).contiguous().view(torch.uint8)
            )
        return place.data_ptr()

    def _keep(self, values: torch.Tensor) -> int:
        return (
            self._reserve(values.nbytes)
            .view(values.dtype)
            .view(values.shape)
            .copy_(values.detach())
            .data_ptr()
        )

    def _reserve(self, count: int) -> torch.Tensor:
        size = count + -count % _CACHE_LINE
        if size > len(self._free):
            self._free = untouched_memory(max(size, _SLAB_BYTES))
            self._slabs.append(self._free)
        place, self._free = self._free[:count], self._free[size:]
        self.bytes_used += size
        return place


def _quantize(groups: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The scale is rounded first, and upwards, so that its rounding adds no error."""
    scales = (
        groups.abs().amax(dim=-1, keepdim=True).clamp(min=1e-30) * ((1 + 2**-8) / 127)
    ).bfloat16()
    return (groups / scales.float()).round().to(torch.int8), scales
