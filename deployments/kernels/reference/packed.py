"""A quantized matrix on a torch device, with its codes packed to their real number of bits.

Codes lie in order, lowest bits first. Codes of 5 or 6 bits would straddle bytes, so their rows have
two planes: the low 4 bits of every code, and then the remaining bits of every code.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch.nn import functional

from deployments.kernels.quantized import Encoding
from deployments.kernels.weights import QuantizedWeight

_ROW_MULTIPLE = 32
"""Rows are padded to a multiple of this many codes, which a GPU reads in one load at 4 bits."""
_CODES_AT_ONCE = 1 << 22
_ORDER_DTYPE = torch.int32


@dataclass(frozen=True, eq=False)
class PackedMatrix:
    """In a group of matrices, every tensor has one more dimension in front."""

    encoding: Encoding
    inputs: int
    codes: torch.Tensor
    """[outputs, bytes]"""
    scales: torch.Tensor
    """[groups, outputs], so that a tile of outputs finds its scales side by side."""
    offsets: torch.Tensor | None
    """[groups, outputs]"""
    input_order: torch.Tensor | None
    """The input that each column multiplies, if they are not in order."""

    @classmethod
    def empty(cls, weights: Sequence[QuantizedWeight], device: torch.device) -> "PackedMatrix":
        """Room for a group of matrices that have one shape and one encoding."""
        count = len(weights)
        encoding = weights[0].encoding
        outputs, inputs = weights[0].shape
        row_bytes = padded_inputs(inputs) * encoding.bits // 8
        codes = torch.empty(count, outputs, row_bytes, dtype=torch.uint8, device=device)
        groups = encoding.groups_in(inputs)
        scales = codes.new_empty(count, groups, outputs, dtype=encoding.scale_dtype)
        offsets = torch.empty_like(scales) if encoding.has_offsets else None
        input_order = None
        if any(each.input_order is not None for each in weights):
            input_order = codes.new_empty(count, inputs, dtype=_ORDER_DTYPE)
        return cls(encoding, inputs, codes, scales, offsets, input_order)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.codes.shape[:-1], self.inputs)

    @property
    def nbytes(self) -> int:
        tensors = (self.codes, self.scales, self.offsets, self.input_order)
        return sum(each.nbytes for each in tensors if each is not None)

    def __getitem__(self, index: int) -> "PackedMatrix":
        """One matrix of a group."""
        offsets = None if self.offsets is None else self.offsets[index]
        order = None if self.input_order is None else self.input_order[index]
        return PackedMatrix(
            self.encoding, self.inputs, self.codes[index], self.scales[index], offsets, order
        )

    def fill(self, weight: QuantizedWeight) -> None:
        for rows in self.pieces():
            piece = weight.read_rows(torch.arange(rows.start, rows.stop))
            self.codes[rows] = _pack(piece.codes.to(self.codes.device), self.encoding.bits)
            self.scales[:, rows] = piece.scales.T
            if self.offsets is not None and piece.offsets is not None:
                self.offsets[:, rows] = piece.offsets.T
        if self.input_order is not None:
            order = weight.input_order
            self.input_order.copy_(torch.arange(self.inputs) if order is None else order)

    def pieces(self) -> Iterator[slice]:
        """Runs of rows that are few enough to hold unpacked."""
        outputs = len(self.codes)
        step = max(1, _CODES_AT_ONCE // self.inputs)
        for start in range(0, outputs, step):
            yield slice(start, min(start + step, outputs))

    def widened(self, rows: slice | torch.Tensor) -> torch.Tensor:
        """The float32 weights of some rows. Their columns are in `input_order`."""

        def for_each_input(by_group: torch.Tensor) -> torch.Tensor:
            repeated = by_group[:, rows].T[:, :, None].expand(-1, -1, self.encoding.group)
            return repeated.flatten(1)[:, : self.inputs]

        codes = _unpack(self.codes[rows], self.encoding.bits)[:, : self.inputs]
        weights = _values(codes, self.encoding) * for_each_input(self.scales)
        if self.offsets is not None:
            weights += for_each_input(self.offsets)
        return weights


def padded_inputs(inputs: int) -> int:
    return inputs + -inputs % _ROW_MULTIPLE


def multiply_packed(
    source: torch.Tensor, matrix: PackedMatrix, bias: torch.Tensor | None
) -> torch.Tensor:
    """A linear layer. Nothing here waits for the device, so it can be part of a CUDA graph."""
    if matrix.input_order is not None:
        source = source.index_select(1, matrix.input_order)
    outputs = source.new_empty(len(source), len(matrix.codes))
    for rows in matrix.pieces():
        weights = matrix.widened(rows).to(source.dtype)
        outputs[:, rows] = functional.linear(source, weights, None if bias is None else bias[rows])
    return outputs


def look_up(table: PackedMatrix, tokens: torch.Tensor) -> torch.Tensor:
    """The float32 rows of an embedding table."""
    rows = table.widened(tokens)
    if table.input_order is None:
        return rows
    return torch.empty_like(rows).index_copy_(1, table.input_order.long(), rows)


def _pack(codes: torch.Tensor, bits: int) -> torch.Tensor:
    inputs = codes.shape[1]
    codes = functional.pad(codes, (0, padded_inputs(inputs) - inputs))
    if bits in (4, 8):
        return _pack_plane(codes, bits)
    return torch.cat([_pack_plane(codes & 15, 4), _pack_plane(codes >> 4, bits - 4)], dim=1)


def _pack_plane(fields: torch.Tensor, bits: int) -> torch.Tensor:
    """Joins neighbouring fields in pairs, until each fills a byte."""
    while bits < 8:
        fields = fields[:, 0::2] | fields[:, 1::2] << bits
        bits *= 2
    return fields


def _unpack(packed: torch.Tensor, bits: int) -> torch.Tensor:
    if bits in (4, 8):
        return _unpack_plane(packed, bits)
    low_bytes = packed.shape[1] * 4 // bits
    low = _unpack_plane(packed[:, :low_bytes], 4)
    return low | _unpack_plane(packed[:, low_bytes:], bits - 4) << 4


def _unpack_plane(fields: torch.Tensor, bits: int) -> torch.Tensor:
    """Splits each byte in halves, until they have this many bits."""
    width = 8
    while width > bits:
        width //= 2
        fields = torch.stack([fields & (1 << width) - 1, fields >> width], dim=2).flatten(1)
    return fields


def _values(codes: torch.Tensor, encoding: Encoding) -> torch.Tensor:
    if encoding.kind == "int":
        return codes.float() - encoding.zero
    if encoding.kind == "fp8":
        return codes.view(torch.float8_e4m3fn).float()
    # With its bits moved to their places in an E5M2 float, an E2M1 is 2**14 times too small.
    moved = (codes & 8) << 4 | (codes & 7) << 1
    return moved.view(torch.float8_e5m2).float() * 2**14
