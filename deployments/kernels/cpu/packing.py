"""Lays weights out in the panels that matrix.h, groups.h and bfloat16.h in src/ read."""

import contextlib
import math
import mmap
from dataclasses import replace
from typing import Literal

import torch
from torch.nn.functional import pad

from deployments.kernels.cpu import abi
from deployments.kernels.cpu.library import CpuKernels
from deployments.kernels.quantized import GROUP_MULTIPLE, Encoding
from deployments.kernels.weights import Linear, QuantizedWeight, ShapeError, Weight

Quantization = Literal["none", "int8", "bfloat16"]

_FLOAT_TYPES = {torch.bfloat16: "bfloat16", torch.float16: "float16", torch.float32: "float32"}
_LONGEST_GROUP = 256
"""The sum of a longer group could overflow the kernels' 32-bit integers."""
_CODES_AT_ONCE = 1 << 20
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
        matrix = abi.Matrix(
            panels=math.ceil(linear.outputs / (2 * self._lanes)),
            inputs=linear.inputs,
            outputs=linear.outputs,
        )
        if linear.bias is not None:
            matrix.bias = self.vector(self._as_panels(linear.bias[:, None], gated))
        may_quantize = may_quantize and not linear.precise
        quantized = linear.quantized(floats_to_int8=self._quantization == "int8")
        if quantized and may_quantize:
            self._pack_quantized(matrix, quantized, gated)
        else:
            in_pairs = may_quantize and self._quantization == "bfloat16"
            self._pack_floats(matrix, linear.weight, gated, in_pairs)
        return matrix

    def _pack_floats(self, matrix: abi.Matrix, weight: Weight, gated: bool, in_pairs: bool) -> None:
        # The kernels gather each output's weights from where they lie, so nothing is joined first.
        parts = [part.read() for part in weight.parts or [weight]]
        if in_pairs:
            dtype = torch.bfloat16
            weight_type = "bfloat16 pairs"
        else:
            dtype = _common_type(parts)
            weight_type = _FLOAT_TYPES[dtype]
        parts = [part.to(dtype) for part in parts]
        rows = self._as_panels(torch.cat([_locate_rows(part) for part in parts]), gated)
        if weight_type == "bfloat16":
            # This type interleaves a panel's two vectors, and the others do not.
            rows = rows.transpose(1, 2)
        matrix.type = abi.WEIGHT_TYPES.index(weight_type)
        matrix.weights = self._reserve_panels(matrix, output_bytes=matrix.inputs * dtype.itemsize)
        self._kernels.pack(rows, matrix)

    def _pack_quantized(self, matrix: abi.Matrix, weight: QuantizedWeight, gated: bool) -> None:
        encoding = replace(weight.encoding, group=_kernel_group(weight.encoding, matrix.inputs))
        # Long groups are cut up here, and that must not cost their scales any precision.
        scale_dtype = weight.encoding.scale_dtype
        weight = weight.recoded(encoding)
        matrix.type = abi.WEIGHT_TYPES.index(encoding.name)
        matrix.group = encoding.group
        matrix.scale_size = scale_dtype.itemsize
        matrix.has_offsets = encoding.has_offsets
        matrix.input_order = self.vector(weight.input_order, torch.int32)
        factors = encoding.groups_in(matrix.inputs) * (2 if encoding.has_offsets else 1)
        output_bytes = matrix.inputs * encoding.bits // 8 + factors * scale_dtype.itemsize
        matrix.weights = self._reserve_panels(matrix, output_bytes)

        # A last panel is padded with copies of output 0, whose results nothing reads.
        outputs = self._as_panels(torch.arange(matrix.outputs)[:, None], gated).flatten(1)
        at_once = max(1, _CODES_AT_ONCE // (outputs.shape[1] * matrix.inputs))
        for first_panel in range(0, matrix.panels, at_once):
            some = outputs[first_panel : first_panel + at_once]
            rows = weight.read_rows(some.flatten())
            if rows.encoding != encoding or rows.codes.shape != (some.numel(), matrix.inputs):
                raise ShapeError("a matrix's rows do not have its shape and encoding")
            codes = rows.codes.contiguous()
            scales = rows.scales.to(scale_dtype).contiguous()
            panels = abi.QuantizedPanels(
                codes.data_ptr(), scales.data_ptr(), None, first_panel, len(some)
            )
            if rows.offsets is not None:
                offsets = rows.offsets.to(scale_dtype).contiguous()
                panels.offsets = offsets.data_ptr()
            self._kernels.pack_quantized(panels, matrix)

    def _as_panels(self, matrix: torch.Tensor, gated: bool) -> torch.Tensor:
        """Views [outputs, inputs] as [panel, vector, lane, inputs], padding with zeros."""
        if gated:
            return torch.unflatten(matrix, 0, (2, -1, self._lanes)).transpose(0, 1)
        if missing := -len(matrix) % (2 * self._lanes):
            matrix = pad(matrix, (0, 0, 0, missing))
        return torch.unflatten(matrix, 0, (-1, 2, self._lanes))

    def _reserve_panels(self, matrix: abi.Matrix, output_bytes: int) -> int:
        return self._reserve(matrix.panels * 2 * self._lanes * output_bytes).data_ptr()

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
    if dtype in _FLOAT_TYPES and all(part.dtype == dtype for part in parts):
        return dtype
    return torch.float32


def _locate_rows(matrix: torch.Tensor) -> torch.Tensor:
    """For each row, its address and the stride between its elements."""
    row_bytes = matrix.stride(0) * matrix.element_size()
    addresses = matrix.data_ptr() + row_bytes * torch.arange(len(matrix))
    strides = torch.full_like(addresses, matrix.stride(1))
    return torch.stack([addresses, strides], dim=1)


def _kernel_group(encoding: Encoding, inputs: int) -> int:
    """The longest group that the kernels take and that lies within the encoding's own groups."""
    if encoding.group >= inputs:
        return min(encoding.group, _LONGEST_GROUP)
    sizes = range(GROUP_MULTIPLE, _LONGEST_GROUP + 1, GROUP_MULTIPLE)
    return max(size for size in sizes if encoding.group % size == 0)
