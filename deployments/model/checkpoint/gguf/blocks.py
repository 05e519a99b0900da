"""Unpacks ggml's quantized blocks into codes, scales and offsets. No weight is rounded again.

A block holds 32 neighbouring weights of a row, or 256 in the K types. Each function here takes
blocks as [blocks, bytes], and the comment in it lists a block's fields with their sizes in bytes.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

from deployments.kernels.quantized import Encoding, Quantized


class _Unpacked(NamedTuple):
    """As in the file, a weight is code * scale + minimum, if the type has minimums."""

    codes: np.ndarray
    scales: np.ndarray
    minimums: np.ndarray | None = None


def _floats(field: np.ndarray) -> np.ndarray:
    return field.view(np.float16).astype(np.float32)


def _bit_fields(field: np.ndarray, bits: int, run: int) -> np.ndarray:
    """Takes bytes apart into values of `bits` bits each.

    Each `run` of bytes gives the lowest bits of all its bytes, then their next bits, and so on.
    """
    runs = np.ascontiguousarray(field).reshape(len(field), -1, run)
    mask = (1 << bits) - 1
    values = [(runs >> shift) & mask for shift in range(0, 8, bits)]
    return np.stack(values, axis=2).reshape(len(field), -1)


def _five_bit_codes(field: np.ndarray) -> np.ndarray:
    # fifth bits 4, low bits 16
    fifth_bits = np.unpackbits(field[:, :4], axis=1, bitorder="little")
    codes: np.ndarray = _bit_fields(field[:, 4:], bits=4, run=16) + fifth_bits * 16
    return codes


def _q8_0(blocks: np.ndarray) -> _Unpacked:
    # scale 2, signed codes 32
    return _Unpacked(blocks[:, 2:] ^ 0x80, _floats(blocks[:, :2]))


def _q4_0(blocks: np.ndarray) -> _Unpacked:
    # scale 2, codes 16
    return _Unpacked(_bit_fields(blocks[:, 2:], bits=4, run=16), _floats(blocks[:, :2]))


def _q4_1(blocks: np.ndarray) -> _Unpacked:
    # scale 2, minimum 2, codes 16
    codes = _bit_fields(blocks[:, 4:], bits=4, run=16)
    return _Unpacked(codes, _floats(blocks[:, :2]), _floats(blocks[:, 2:4]))


def _q5_0(blocks: np.ndarray) -> _Unpacked:
    # scale 2, codes 20
    return _Unpacked(_five_bit_codes(blocks[:, 2:]), _floats(blocks[:, :2]))


def _q5_1(blocks: np.ndarray) -> _Unpacked:
    # scale 2, minimum 2, codes 20
    codes = _five_bit_codes(blocks[:, 4:])
    return _Unpacked(codes, _floats(blocks[:, :2]), _floats(blocks[:, 2:4]))


def _scales_and_minimums(field: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A block of Q4_K or Q5_K has eight groups, each with a scale and a minimum of six bits."""
    # unit of the scales 2, unit of the minimums 2, first scales 4, first minimums 4, last ones 4
    first_scales, first_minimums, last = np.split(field[:, 4:], 3, axis=1)
    # The two high bits of the last groups' values lie in the spare bits of the first groups'.
    scales = np.hstack([first_scales & 63, (last & 15) | (first_scales >> 6 << 4)])
    minimums = np.hstack([first_minimums & 63, (last >> 4) | (first_minimums >> 6 << 4)])
    return scales * _floats(field[:, :2]), minimums * -_floats(field[:, 2:4])


def _q4_k(blocks: np.ndarray) -> _Unpacked:
    # scales and minimums 16, codes 128
    codes = _bit_fields(blocks[:, 16:], bits=4, run=32)
    return _Unpacked(codes, *_scales_and_minimums(blocks[:, :16]))


def _q5_k(blocks: np.ndarray) -> _Unpacked:
    # scales and minimums 16, fifth bits 32, low bits 128
    fifth_bits = _bit_fields(blocks[:, 16:48], bits=1, run=32)
    codes = _bit_fields(blocks[:, 48:], bits=4, run=32) + fifth_bits * 16
    return _Unpacked(codes, *_scales_and_minimums(blocks[:, :16]))


def _q6_k(blocks: np.ndarray) -> _Unpacked:
    # low bits 128, high bits 64, signed scales 16, unit of the scales 2
    high_bits = _bit_fields(blocks[:, 128:192], bits=2, run=32)
    codes = _bit_fields(blocks[:, :128], bits=4, run=64) + high_bits * 16
    return _Unpacked(codes, blocks[:, 192:208].view(np.int8) * _floats(blocks[:, 208:]))


class _BlockType(NamedTuple):
    encoding: Encoding
    unpack: Callable[[np.ndarray], _Unpacked]


FLOAT_TYPES = {
    GGMLQuantizationType.F32: torch.float32,
    GGMLQuantizationType.F16: torch.float16,
    GGMLQuantizationType.BF16: torch.bfloat16,
}
BLOCK_TYPES = {
    GGMLQuantizationType.Q8_0: _BlockType(Encoding("int", 8, group=32), _q8_0),
    GGMLQuantizationType.Q4_0: _BlockType(Encoding("int", 4, group=32), _q4_0),
    GGMLQuantizationType.Q4_1: _BlockType(Encoding("int", 4, group=32, has_offsets=True), _q4_1),
    GGMLQuantizationType.Q5_0: _BlockType(Encoding("int", 5, group=32), _q5_0),
    GGMLQuantizationType.Q5_1: _BlockType(Encoding("int", 5, group=32, has_offsets=True), _q5_1),
    GGMLQuantizationType.Q4_K: _BlockType(Encoding("int", 4, group=32, has_offsets=True), _q4_k),
    GGMLQuantizationType.Q5_K: _BlockType(Encoding("int", 5, group=32, has_offsets=True), _q5_k),
    GGMLQuantizationType.Q6_K: _BlockType(Encoding("int", 6, group=16), _q6_k),
}


def unpack_rows(block_type: GGMLQuantizationType, rows: np.ndarray) -> Quantized:
    """Takes some rows of a matrix, as [rows, bytes]."""
    encoding, unpack = BLOCK_TYPES[block_type]
    _, block_bytes = GGML_QUANT_SIZES[block_type]
    codes, scales, minimums = unpack(rows.reshape(-1, block_bytes))

    def by_row(values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(values).reshape(len(rows), -1))

    if minimums is None:
        return Quantized(encoding, by_row(codes), by_row(scales))
    # The kernels count a code from the middle of its range, and these types count it from 0.
    offsets = minimums + encoding.zero * scales
    return Quantized(encoding, by_row(codes), by_row(scales), by_row(offsets))
