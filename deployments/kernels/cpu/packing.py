"""Lays weights out in the panels that matrix.h, int8.h and bfloat16.h in src/ read."""

import contextlib
import mmap
from typing import Literal

import torch
from torch.nn.functional import pad

from deployments.kernels.cpu import abi
from deployments.kernels.cpu.library import CpuKernels
from deployments.kernels.weights import Linear

Quantization = Literal["none", "int8", "bfloat16"]

_WEIGHT_TYPES = {torch.bfloat16: 0, torch.float16: 1, torch.float32: 2}
_INT8 = 3
_BFLOAT16_PAIRS = 4
_GROUP_INPUTS = 64
_SCALE_BYTES = 2
_WEIGHTS_QUANTIZED_AT_ONCE = 1 << 20
_CACHE_LINE = 64
_SLAB_BYTES = 256 << 20


def untouched_memory(size: int) -> torch.Tensor:
    """Zeroed bytes that cost no memory until written, on huge pages where the system has them."""
    memory = mmap.mmap(-1, max(1, size), flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return torch.frombuffer(memory, dtype=torch.uint8)


class Packer:
    """Copies weights into the layout that the C++ kernels read, and owns the copies.

    Matrices lie in memory in the order of packing, so a prefetch that runs past the end of one
    matrix loads the start of the next.
    """

    def __init__(self, kernels: CpuKernels, quantization: Quantization = "none") -> None:
        self.bytes_used = 0
        self._kernels = kernels
        self._lanes = kernels.lanes
        self._quantization = quantization
        self._free = torch.empty(0, dtype=torch.uint8)
        self._slabs: list[torch.Tensor] = []

    def vector(self, values: torch.Tensor | None, dtype: torch.dtype = torch.float32) -> int | None:
        """Returns the address of a copy."""
        return None if values is None else self._keep(values.to(dtype))

    def matrix(self, linear: Linear, gated: bool = False, may_quantize: bool = True) -> abi.Matrix:
        """With `gated`, each panel holds a vector from each half of the outputs."""
        bias = None
        if linear.bias is not None:
            bias = self.vector(self._as_panels(linear.bias[:, None], gated))
        quantization = self._quantization if may_quantize and not linear.precise else "none"
        if quantization == "int8":
            panels = self._as_panels(linear.weight.read(), gated)
            address = self._keep_int8(panels)
            return abi.Matrix(address, bias, len(panels), linear.inputs, linear.outputs, _INT8)

        # The kernels gather each output's weights from where they lie, so nothing is joined first.
        parts = [part.read() for part in linear.weight.parts or [linear.weight]]
        if quantization == "bfloat16":
            dtype = torch.bfloat16
            weight_type = _BFLOAT16_PAIRS
        else:
            dtype = _common_type(parts)
            weight_type = _WEIGHT_TYPES[dtype]
        parts = [part.to(dtype) for part in parts]
        rows = self._as_panels(torch.cat([_locate_rows(part) for part in parts]), gated)
        if weight_type == _WEIGHT_TYPES[torch.bfloat16]:
            # This type interleaves a panel's two vectors, and the others do not.
            rows = rows.transpose(1, 2)
        place = self._reserve(len(rows) * 2 * self._lanes * linear.inputs * dtype.itemsize)
        matrix = abi.Matrix(
            place.data_ptr(), bias, len(rows), linear.inputs, linear.outputs, weight_type
        )
        self._kernels.pack(rows, matrix)
        return matrix

    def _as_panels(self, matrix: torch.Tensor, gated: bool) -> torch.Tensor:
        """Views [outputs, inputs] as [panel, vector, lane, inputs], padding with zeros."""
        if gated:
            return torch.unflatten(matrix, 0, (2, -1, self._lanes)).transpose(0, 1)
        if missing := -len(matrix) % (2 * self._lanes):
            matrix = pad(matrix, (0, 0, 0, missing))
        return torch.unflatten(matrix, 0, (-1, 2, self._lanes))

    def _keep_int8(self, panels: torch.Tensor) -> int:
        padding = -panels.shape[-1] % _GROUP_INPUTS
        groups = (panels.shape[-1] + padding) // _GROUP_INPUTS
        weight_bytes = 2 * self._lanes * _GROUP_INPUTS
        group_bytes = weight_bytes + 2 * self._lanes * _SCALE_BYTES
        place = self._reserve(len(panels) * groups * group_bytes).view(len(panels), groups, -1)
        at_once = max(1, _WEIGHTS_QUANTIZED_AT_ONCE // panels[0].numel())
        for some, target in zip(panels.split(at_once), place.split(at_once), strict=True):
            # The dimensions are [panel, vector, lane, group, input].
            grouped = pad(some.float(), (0, padding)).unflatten(-1, (groups, _GROUP_INPUTS))
            weights, scales = _quantize(grouped)
            pairs = weights.unflatten(-1, (-1, 2)).permute(0, 3, 4, 1, 2, 5).flatten(2)
            scales = scales[..., 0].permute(0, 3, 2, 1).flatten(2).contiguous()
            target[..., :weight_bytes] = pairs.view(torch.uint8)
            target[..., weight_bytes:] = scales.view(torch.uint8)
        return place.data_ptr()

    def _keep(self, values: torch.Tensor) -> int:
        place = self._reserve(values.nbytes).view(values.dtype).view(values.shape)
        return place.copy_(values).data_ptr()

    def _reserve(self, count: int) -> torch.Tensor:
        size = count + -count % _CACHE_LINE
        if size > len(self._free):
            self._free = untouched_memory(max(size, _SLAB_BYTES))
            self._slabs.append(self._free)
        place = self._free[:count]
        self._free = self._free[size:]
        self.bytes_used += size
        return place


def _common_type(parts: list[torch.Tensor]) -> torch.dtype:
    """Keeps the checkpoint's precision where the kernels have it, and else uses float32."""
    dtype = parts[0].dtype
    if dtype in _WEIGHT_TYPES and all(part.dtype == dtype for part in parts):
        return dtype
    return torch.float32


def _locate_rows(matrix: torch.Tensor) -> torch.Tensor:
    """For each row, its address and the stride between its elements."""
    row_bytes = matrix.stride(0) * matrix.element_size()
    addresses = matrix.data_ptr() + row_bytes * torch.arange(len(matrix))
    strides = torch.full_like(addresses, matrix.stride(1))
    return torch.stack([addresses, strides], dim=1)


def _quantize(groups: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The scale is rounded first, and upwards, so that its rounding adds no error."""
    largest = groups.abs().amax(dim=-1, keepdim=True).clamp(min=1e-30)
    scales = (largest * ((1 + 2**-8) / 127)).bfloat16()
    return (groups / scales.float()).round().to(torch.int8), scales
