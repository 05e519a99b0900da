"""The one form that every quantized format is read into, and that every backend packs from.

    weight = value of its code * scale of its group + offset of its group

A group is a run of neighbouring inputs of one output. Here each code takes a whole byte, so only
some rows are held at a time. A backend packs the codes down to their real number of bits.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch.nn.functional import pad

from deployments.kernels.indices import select

GROUP_MULTIPLE = 16
"""A group's size is always a multiple of this."""
FP4_VALUES = (0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6)
"""The value of each E2M1 code."""
_BITS = {"int": (4, 5, 6, 8), "fp4": (4,), "fp8": (8,)}
_LARGEST_GROUP_WITH_HALF_SCALES = 64
_SMALLEST_FLOAT16 = 2**-24


@dataclass(frozen=True)
class Encoding:
    """How a matrix's codes are to be read.

    An "int" code is unsigned, and its value is the code less `zero`. An "fp4" code is an E2M1
    float, and an "fp8" code is an E4M3 float.
    """

    kind: Literal["int", "fp4", "fp8"]
    bits: int
    group: int
    """How many inputs share a scale. A row's last group may be shorter."""
    has_offsets: bool = False
    """Only "int" codes may have offsets."""
    cut_from_long_groups: bool = False
    """Whether the groups are pieces of long ones, whose scales they keep to the last digit."""

    def __post_init__(self) -> None:
        is_known = self.bits in _BITS[self.kind] and (self.kind == "int" or not self.has_offsets)
        if not is_known or self.group <= 0 or self.group % GROUP_MULTIPLE:
            raise ValueError(f"the kernels cannot read {self}")

    @property
    def zero(self) -> int:
        """The "int" code whose value is zero."""
        return 1 << (self.bits - 1)

    @property
    def scale_dtype(self) -> torch.dtype:
        """The type in which backends keep scales and offsets.

        With small groups, float32 would add up to two bits to every weight. float16 rounds a
        weight about as much as unpacking it to float16 would.
        """
        if self.group <= _LARGEST_GROUP_WITH_HALF_SCALES and not self.cut_from_long_groups:
            return torch.float16
        return torch.float32

    def cut_to(self, group: int) -> "Encoding":
        """The encoding of the same weights in groups that each lie within one of the old ones."""
        is_short = group <= _LARGEST_GROUP_WITH_HALF_SCALES
        was_long = self.scale_dtype == torch.float32
        return replace(self, group=group, cut_from_long_groups=was_long and is_short)

    def group_for(self, columns: torch.Tensor) -> int | None:
        """The longest group that some columns, in rising order, can form, if they can form one."""
        _, runs = (columns // self.group).unique_consecutive(return_counts=True)
        if len(runs) == 1:
            return whole_row(len(columns))
        group = math.gcd(*runs[:-1].tolist())
        return None if group % GROUP_MULTIPLE else group

    def groups_in(self, inputs: int) -> int:
        return math.ceil(inputs / self.group)

    @property
    def name(self) -> str:
        """The type of a code, such as "int4" or "fp8"."""
        return f"int{self.bits}" if self.kind == "int" else self.kind


INT8 = Encoding("int", bits=8, group=64)
"""What `quantization: int8` makes of float weights."""


def whole_row(inputs: int) -> int:
    """The size of group that gives each output a single scale."""
    return inputs + -inputs % GROUP_MULTIPLE


@dataclass(frozen=True, eq=False)
class Quantized:
    """Some rows of a quantized matrix."""

    encoding: Encoding
    codes: torch.Tensor
    """[rows, inputs], as uint8."""
    scales: torch.Tensor
    """[rows, groups], as float32."""
    offsets: torch.Tensor | None = None
    """[rows, groups], as float32."""

    def __post_init__(self) -> None:
        # The kernels trust these, so a reader's mistake must stop here.
        rows, inputs = self.codes.shape
        shape = (rows, self.encoding.groups_in(inputs))
        by_group = [self.scales] if self.offsets is None else [self.scales, self.offsets]
        fits = all(each.shape == shape and each.dtype == torch.float32 for each in by_group)
        has_offsets = self.offsets is not None
        if self.codes.dtype != torch.uint8 or not fits or has_offsets != self.encoding.has_offsets:
            raise ValueError(f"the codes, scales and offsets do not fit {self.encoding}")

    def __getitem__(self, rows: torch.Tensor) -> "Quantized":
        offsets = None if self.offsets is None else self.offsets[rows]
        return Quantized(self.encoding, self.codes[rows], self.scales[rows], offsets)

    def columns(self, columns: torch.Tensor, group: int) -> "Quantized":
        """Only these columns, in groups of the size that `Encoding.group_for` gives them."""
        old_groups = columns[::group] // self.encoding.group
        codes = select(self.codes, None, columns).contiguous()
        offsets = None if self.offsets is None else self.offsets[:, old_groups]
        return Quantized(self.encoding.cut_to(group), codes, self.scales[:, old_groups], offsets)

    def dequantized(self) -> torch.Tensor:
        """The weights, in float32."""
        weights = self._values() * self._for_each_input(self.scales)
        if self.offsets is not None:
            weights += self._for_each_input(self.offsets)
        return weights

    def recoded(self, encoding: Encoding) -> "Quantized":
        """The same weights with as many bits or more, and groups that lie within the old ones."""
        codes = self.codes
        if encoding.bits != self.encoding.bits:
            codes = codes + (encoding.zero - self.encoding.zero)
        first_inputs = torch.arange(0, codes.shape[1], encoding.group)
        old_groups = first_inputs // self.encoding.group
        scales = self.scales[:, old_groups]
        offsets = None
        if self.offsets is not None:
            offsets = self.offsets[:, old_groups]
        elif encoding.has_offsets:
            offsets = torch.zeros_like(scales)
        return Quantized(encoding, codes, scales, offsets)

    def _values(self) -> torch.Tensor:
        if self.encoding.kind == "fp8":
            return self.codes.view(torch.float8_e4m3fn).float()
        if self.encoding.kind == "fp4":
            return torch.tensor(FP4_VALUES)[self.codes.int()]
        return self.codes.float() - self.encoding.zero

    def _for_each_input(self, by_group: torch.Tensor) -> torch.Tensor:
        return by_group.repeat_interleave(self.encoding.group, dim=1)[:, : self.codes.shape[1]]


def concatenate(parts: Sequence[Quantized]) -> Quantized:
    """Joins the rows of matrices that have one encoding."""
    codes = torch.cat([part.codes for part in parts])
    scales = torch.cat([part.scales for part in parts])
    offsets = [part.offsets for part in parts if part.offsets is not None]
    return Quantized(parts[0].encoding, codes, scales, torch.cat(offsets) if offsets else None)


def common_encoding(encodings: Sequence[Encoding]) -> Encoding | None:
    """The smallest encoding that can hold the weights of each of these, if there is one."""
    if len({each.kind for each in encodings}) > 1:
        return None
    return Encoding(
        encodings[0].kind,
        bits=max(each.bits for each in encodings),
        group=math.gcd(*(each.group for each in encodings)),
        has_offsets=any(each.has_offsets for each in encodings),
    )


def quantize_to_int8(weights: torch.Tensor) -> Quantized:
    """Rounds the rows of a float matrix to `INT8`."""
    inputs = weights.shape[1]
    groups = pad(weights.float(), (0, -inputs % INT8.group)).unflatten(1, (-1, INT8.group))
    # The scale is rounded to its stored type first, so that its rounding adds no error.
    # A tiny scale has few digits there, and must not be rounded down.
    scales = groups.abs().amax(dim=2) / 127 + _SMALLEST_FLOAT16
    scales = scales.to(INT8.scale_dtype).float()
    values = (groups / scales[:, :, None]).round_().flatten(1)[:, :inputs]
    return Quantized(INT8, (values + INT8.zero).to(torch.uint8), scales)
