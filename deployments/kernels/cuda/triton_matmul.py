"""A linear layer whose matrix is quantized. Float matrices are left to cuBLAS."""

# mypy: allow-untyped-decorators

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from deployments.kernels.cuda.triton_packed import multiply_tile, packed_arguments
from deployments.kernels.reference.packed import PackedMatrix

_PROGRAMS_TO_FILL_A_GPU = 512
_FEWEST_TILES_A_SPLIT = 4
_TILE_NUMBERS = 1024


class _Tiling(NamedTuple):
    rows: int
    outputs: int
    input_bytes: int
    warps: int
    stages: int
    most_splits: int
    """With few rows there are too few tiles to fill a GPU, so the inputs are divided too."""


_FEW_ROWS = _Tiling(rows=16, outputs=64, input_bytes=256, warps=4, stages=4, most_splits=8)
_SOME_ROWS = _Tiling(rows=64, outputs=64, input_bytes=128, warps=4, stages=4, most_splits=4)
_MANY_ROWS = _Tiling(rows=128, outputs=128, input_bytes=128, warps=8, stages=3, most_splits=1)
ROWS_FOR_EACH_TILING = (_FEW_ROWS.rows, _SOME_ROWS.rows, _MANY_ROWS.rows + 1)


@triton.jit(do_not_specialize=["rows"])
def matmul_kernel(
    source: tl.tensor,
    source_stride: tl.tensor,
    source_scales: tl.tensor,
    matrices: tl.tensor,
    scales: tl.tensor,
    offsets: tl.tensor,
    bias: tl.tensor,
    output: tl.tensor,
    rows: tl.tensor,
    CODE: tl.constexpr,
    BITS: tl.constexpr,
    GROUP: tl.constexpr,
    RUN: tl.constexpr,
    INPUTS: tl.constexpr,
    PADDED_INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    SPLIT_INPUTS: tl.constexpr,
    ROW_TILE: tl.constexpr,
    OUTPUT_TILE: tl.constexpr,
    INPUT_TILE: tl.constexpr,
) -> None:
    """`output` is [splits, rows, OUTPUTS]. Each split sums over SPLIT_INPUTS of the inputs."""
    row = tl.program_id(0).to(tl.int64) * ROW_TILE + tl.arange(0, ROW_TILE)
    columns = tl.program_id(1) * OUTPUT_TILE + tl.arange(0, OUTPUT_TILE)
    split = tl.program_id(2)
    has_row = row < rows
    has_column = columns < OUTPUTS
    first_input = split * SPLIT_INPUTS
    last_input = tl.minimum(first_input + SPLIT_INPUTS, INPUTS)
    result = multiply_tile(
        source, source_stride, source_scales, row, has_row,
        matrices, scales, offsets, tl.zeros([], tl.int64), columns, has_column,
        first_input, last_input,
        CODE, BITS, GROUP, RUN, OUTPUTS, INPUTS, PADDED_INPUTS, INPUT_TILE,
    )  # fmt: skip
    if bias is not None:
        biases = tl.load(bias + columns, has_column, 0.0).to(tl.float32)
        result += tl.where(split == 0, biases, 0.0)[None, :]
    places = (split * rows + row[:, None]) * OUTPUTS + columns[None, :]
    tl.store(output + places, result, has_row[:, None] & has_column[None, :])


@triton.jit(do_not_specialize=["rows"])
def sum_kernel(
    parts: tl.tensor,
    output: tl.tensor,
    rows: tl.tensor,
    SPLITS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Atomic adds would save this launch, but their order, and so their rounding, varies."""
    numbers = rows.to(tl.int64) * OUTPUTS
    place = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)
    total = tl.zeros([TILE], tl.float32)
    for split in tl.static_range(SPLITS):
        total += tl.load(parts + split * numbers + place, place < numbers, 0.0)
    tl.store(output + place, total, place < numbers)


def multiply_packed(
    source: torch.Tensor, matrix: PackedMatrix, bias: torch.Tensor | None
) -> torch.Tensor:
    rows = len(source)
    outputs, inputs = matrix.shape
    output = source.new_empty(rows, outputs)
    if not rows:
        return output
    tiling = _tiling_for(rows)
    arguments = packed_arguments(source, matrix, tiling.input_bytes)
    output_tiles = triton.cdiv(outputs, tiling.outputs)
    split_inputs = _inputs_a_split(tiling, output_tiles, inputs, arguments["INPUT_TILE"])
    splits = triton.cdiv(inputs, split_inputs)
    parts = output
    if splits > 1:
        parts = source.new_empty(splits, rows, outputs, dtype=torch.float32)
    matmul_kernel[triton.cdiv(rows, tiling.rows), output_tiles, splits](
        bias=bias,
        output=parts,
        rows=rows,
        OUTPUTS=outputs,
        SPLIT_INPUTS=split_inputs,
        ROW_TILE=tiling.rows,
        OUTPUT_TILE=tiling.outputs,
        num_warps=tiling.warps,
        num_stages=tiling.stages,
        **arguments,
    )
    if splits > 1:
        programs = triton.cdiv(output.numel(), _TILE_NUMBERS)
        sum_kernel[(programs,)](parts, output, rows, splits, outputs, _TILE_NUMBERS)
    return output


def _tiling_for(rows: int) -> _Tiling:
    if rows <= 2 * _FEW_ROWS.rows:
        return _FEW_ROWS
    return _SOME_ROWS if rows <= _MANY_ROWS.rows else _MANY_ROWS


def _inputs_a_split(tiling: _Tiling, output_tiles: int, inputs: int, input_tile: int) -> int:
    """It does not depend on the number of rows, so each tiling is compiled only once."""
    splits = min(tiling.most_splits, max(1, _PROGRAMS_TO_FILL_A_GPU // output_tiles))
    tiles: int = max(_FEWEST_TILES_A_SPLIT, triton.cdiv(inputs, splits * input_tile))
    return tiles * input_tile
