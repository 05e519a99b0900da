"""Multiplying by one tile of a quantized matrix, for the dense matmul and for the experts'.

reference/packed.py describes the layout. Codes are widened in registers, so memory is read only at
their own size. A GPU with FP8 units multiplies FP8 codes as they are, by inputs rounded to FP8.
"""

# mypy: allow-untyped-decorators

import math
from typing import Any

import torch
import triton
import triton.language as tl

from deployments.kernels.reference.packed import PackedMatrix, padded_inputs

_FIRST_WITH_FP8_UNITS = (8, 9)
_LONGEST_INPUT_TILE = 128
_SHORTEST_FP8_TILE = 32
_LINE_TILE = 8
_LARGEST_FP8 = tl.constexpr(torch.finfo(torch.float8_e4m3fn).max)


@triton.jit
def _halves(fields: tl.tensor, BITS: tl.constexpr) -> tl.tensor:
    """Splits each field into two of BITS bits. They stay in the registers of the same thread."""
    return tl.interleave(fields & ((1 << BITS) - 1), fields >> BITS)


@triton.jit
def _read_plane(
    rows_at: tl.tensor,
    has_row: tl.tensor,
    start: tl.tensor,
    BITS: tl.constexpr,
    PADDED_INPUTS: tl.constexpr,
    INPUT_TILE: tl.constexpr,
) -> tl.tensor:
    """A tile of fields that have BITS bits each, from the input `start` on."""
    TILE_BYTES: tl.constexpr = INPUT_TILE * BITS // 8
    byte = start // INPUT_TILE * TILE_BYTES + tl.arange(0, TILE_BYTES)[None, :]
    inside = has_row & (byte < PADDED_INPUTS * BITS // 8)
    fields = tl.load(rows_at + byte, inside, 0).to(tl.int32)
    if BITS < 8:
        fields = _halves(fields, 4)
    if BITS < 4:
        fields = _halves(fields, 2)
    if BITS < 2:
        fields = _halves(fields, 1)
    return fields


@triton.jit
def code_values(codes: tl.tensor, CODE: tl.constexpr, BITS: tl.constexpr) -> tl.tensor:
    """Each code's float32 value, by moving its bits into a float's.

    A GPU converts integers several times more slowly, and older ones have no FP8 type.
    """
    if CODE == "int":
        # These are the bits of 2**23, whose last bit is worth one.
        values = (codes | 0x4B000000).to(tl.float32, bitcast=True) - (2**23 + 2 ** (BITS - 1))
    elif CODE == "fp4":
        moved = ((codes & 8) << 12 | (codes & 7) << 9).to(tl.uint16)
        values = moved.to(tl.float16, bitcast=True).to(tl.float32) * 2**14
    else:
        moved = ((codes & 128) << 8 | (codes & 127) << 7).to(tl.uint16)
        values = moved.to(tl.float16, bitcast=True).to(tl.float32) * 2**8
    return values


@triton.jit
def multiply_tile(
    source: tl.tensor,
    source_stride: tl.tensor,
    source_scales: tl.tensor,
    lines: tl.tensor,
    has_line: tl.tensor,
    codes: tl.tensor,
    scales: tl.tensor,
    offsets: tl.tensor,
    expert: tl.tensor,
    matrix_rows: tl.tensor,
    has_row: tl.tensor,
    first_input: tl.tensor,
    last_input: tl.tensor,
    CODE: tl.constexpr,
    BITS: tl.constexpr,
    GROUP: tl.constexpr,
    RUN: tl.constexpr,
    MATRIX_ROWS: tl.constexpr,
    INPUTS: tl.constexpr,
    PADDED_INPUTS: tl.constexpr,
    INPUT_TILE: tl.constexpr,
) -> tl.tensor:
    """The float32 products of some lines of `source` and some rows of one expert's matrix.

    Each RUN of inputs lies within one tile and one group. The weights are the first operand,
    because a tensor core can take only that one from registers. The result is [lines, rows].
    """
    ROW_TILE: tl.constexpr = matrix_rows.shape[0]
    GROUPS: tl.constexpr = (INPUTS + GROUP - 1) // GROUP
    RUNS: tl.constexpr = INPUT_TILE // RUN
    has_row = has_row[:, None]
    rows_at = codes + (expert * MATRIX_ROWS + matrix_rows[:, None]) * (PADDED_INPUTS * BITS // 8)
    first_groups = expert * GROUPS * MATRIX_ROWS + matrix_rows[:, None]
    dims = tl.arange(0, INPUT_TILE)
    inputs_at = source + lines[None, :] * source_stride + dims[:, None]

    result = tl.zeros([ROW_TILE, lines.shape[0]], tl.float32)
    for start in range(first_input, last_input, INPUT_TILE):
        has_dim = start + dims < INPUTS
        inputs = tl.load(inputs_at + start, has_dim[:, None] & has_line[None, :], 0.0)
        group = (start + tl.arange(0, RUNS)[None, :] * RUN) // GROUP
        has_group = has_row & (group < GROUPS)
        groups = first_groups + group * MATRIX_ROWS
        scale = tl.load(scales + groups, has_group, 0.0).to(tl.float32)
        if source_scales is not None:
            weights = tl.load(rows_at + start + dims[None, :], has_row & has_dim[None, :], 0.0)
            runs = lines * ((INPUTS + RUN - 1) // RUN) + start // RUN
            line_scale = tl.load(source_scales + runs, has_line, 0.0)
            result += tl.dot(weights, inputs) * scale * line_scale[None, :]
        else:
            if BITS == 8:
                fields = _read_plane(rows_at, has_row, start, 8, PADDED_INPUTS, INPUT_TILE)
            else:
                fields = _read_plane(rows_at, has_row, start, 4, PADDED_INPUTS, INPUT_TILE)
                if BITS > 4:
                    high_at = rows_at + PADDED_INPUTS // 2
                    high = _read_plane(high_at, has_row, start, BITS - 4, PADDED_INPUTS, INPUT_TILE)
                    fields |= high << 4
            widened = tl.reshape(code_values(fields, CODE, BITS), [ROW_TILE, RUNS, RUN])
            widened *= scale[:, :, None]
            if offsets is not None:
                widened += tl.load(offsets + groups, has_group, 0.0).to(tl.float32)[:, :, None]
            weights = tl.reshape(widened, [ROW_TILE, INPUT_TILE]).to(inputs.dtype)
            result = tl.dot(weights, inputs, result, input_precision="ieee")
    return tl.trans(result)


@triton.jit(do_not_specialize=["lines"])
def inputs_kernel(
    source: tl.tensor,
    source_stride: tl.tensor,
    input_order: tl.tensor,
    chosen: tl.tensor,
    output: tl.tensor,
    output_scales: tl.tensor,
    lines: tl.tensor,
    LINES_A_ROW: tl.constexpr,
    INPUTS: tl.constexpr,
    LINE_TILE: tl.constexpr,
    INPUT_TILE: tl.constexpr,
) -> None:
    """Puts inputs in the matrix's order, rounds them to FP8 with a scale for each tile, or both."""
    line = tl.program_id(0).to(tl.int64) * LINE_TILE + tl.arange(0, LINE_TILE)[:, None]
    dims = tl.program_id(1) * INPUT_TILE + tl.arange(0, INPUT_TILE)[None, :]
    has_line = line < lines
    inside = has_line & (dims < INPUTS)
    columns = dims
    if input_order is not None:
        expert = tl.zeros_like(line)
        if chosen is not None:
            expert += tl.load(chosen + line, has_line, 0)
        columns = tl.load(input_order + expert * INPUTS + dims, inside, 0)
    values = tl.load(source + line // LINES_A_ROW * source_stride + columns, inside, 0.0)
    if output_scales is not None:
        values = values.to(tl.float32)
        scale = tl.maximum(tl.max(tl.abs(values), 1)[:, None], 1e-20) / _LARGEST_FP8
        tl.store(output_scales + line * tl.num_programs(1) + tl.program_id(1), scale, has_line)
        # This rounds to three bits of mantissa, which the cast gets wrong in Triton's interpreter.
        bits = (values / scale).to(tl.int32, bitcast=True)
        rounded = ((bits + (1 << 19)) >> 20 << 20).to(tl.float32, bitcast=True)
        values = rounded.to(tl.float8e4nv)
    tl.store(output + line * INPUTS + dims, values, inside)


def has_fp8_units(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    return torch.cuda.get_device_capability(device) >= _FIRST_WITH_FP8_UNITS


def uses_fp8_units(matrix: PackedMatrix, dtype: torch.dtype) -> bool:
    """A float32 model is run for its precision, so its inputs are never rounded to FP8."""
    if matrix.encoding.kind != "fp8" or dtype == torch.float32:
        return False
    return _group_of(matrix) % _SHORTEST_FP8_TILE == 0 and has_fp8_units(matrix.codes.device)


def packed_arguments(
    source: torch.Tensor, matrix: PackedMatrix, input_bytes: int, chosen: torch.Tensor | None = None
) -> dict[str, Any]:
    """Prepares the inputs, and returns the arguments that a kernel hands on to `multiply_tile`.

    `chosen` has each choice's expert. Experts can order their inputs differently, in which case
    the prepared source has a line for each choice.
    """
    group = _group_of(matrix)
    codes = matrix.codes
    source_scales = None
    input_tile = input_bytes // source.itemsize
    in_fp8 = uses_fp8_units(matrix, source.dtype)
    if in_fp8:
        codes = codes.view(torch.float8_e4m3fn)
        input_tile = math.gcd(group, _LONGEST_INPUT_TILE)
    if in_fp8 or matrix.input_order is not None:
        source, source_scales = _prepare(source, matrix, chosen, input_tile, in_fp8)
    return {
        "source": source,
        "source_stride": source.stride(0),
        "source_scales": source_scales,
        "matrices": codes,
        "scales": matrix.scales,
        "offsets": matrix.offsets,
        "CODE": matrix.encoding.kind,
        "BITS": matrix.encoding.bits,
        "GROUP": group,
        "RUN": math.gcd(group, input_tile),
        "INPUTS": matrix.inputs,
        "PADDED_INPUTS": padded_inputs(matrix.inputs),
        "INPUT_TILE": input_tile,
    }


def _group_of(matrix: PackedMatrix) -> int:
    """A row's only group counts as a whole number of tiles, so that no tile needs two scales."""
    if matrix.encoding.group < matrix.inputs:
        return matrix.encoding.group
    return matrix.inputs + -matrix.inputs % _LONGEST_INPUT_TILE


def _prepare(
    source: torch.Tensor,
    matrix: PackedMatrix,
    chosen: torch.Tensor | None,
    input_tile: int,
    in_fp8: bool,
) -> tuple[torch.Tensor, torch.Tensor | None]:
    if matrix.input_order is None:
        chosen = None
    lines = len(source if chosen is None else chosen)
    tiles = triton.cdiv(matrix.inputs, input_tile)
    dtype = torch.float8_e4m3fn if in_fp8 else source.dtype
    output = source.new_empty(lines, matrix.inputs, dtype=dtype)
    scales = source.new_empty(lines, tiles, dtype=torch.float32) if in_fp8 else None
    inputs_kernel[triton.cdiv(lines, _LINE_TILE), tiles](
        source=source,
        source_stride=source.stride(0),
        input_order=matrix.input_order,
        chosen=chosen,
        output=output,
        output_scales=scales,
        lines=lines,
        LINES_A_ROW=lines // len(source),
        INPUTS=matrix.inputs,
        LINE_TILE=_LINE_TILE,
        INPUT_TILE=input_tile,
    )
    return output, scales
