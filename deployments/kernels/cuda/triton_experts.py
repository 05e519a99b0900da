"""The experts' MLPs, as two grouped matmuls. An expert that no row chose is never read.

A program multiplies one tile of one expert's choices by some of that expert's matrix. The host does
not know how the choices fell, so it launches as many tiles as the worst case needs.
"""

# mypy: allow-untyped-decorators

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from deployments.kernels import operations
from deployments.kernels.cuda.triton_layers import activated, activation_constants
from deployments.kernels.cuda.triton_packed import multiply_tile, packed_arguments
from deployments.kernels.cuda.triton_routing import Routes, find_tile, most_tiles, route
from deployments.kernels.operations import Activation
from deployments.kernels.reference.forward import Forward
from deployments.kernels.reference.packed import PackedMatrix
from deployments.kernels.reference.weights import Matrix

_BAND_TILES = 8
"""This many tiles go through the matrices side by side, so that they share the L2 cache."""


class _Tiling(NamedTuple):
    choices: int
    outputs: int
    input_bytes: int
    stages: int


# With few rows for each expert, memory sets the pace, and narrow tiles spread the reading widely.
_FEW_ROWS = _Tiling(choices=16, outputs=64, input_bytes=256, stages=4)
_MANY_ROWS = _Tiling(choices=64, outputs=128, input_bytes=128, stages=4)
_PACKED_OUTPUT_TILE = 64
"""Widening takes registers, so quantized matrices get the narrowest tile of a tensor core."""


@triton.jit(do_not_specialize=["rows"])
def experts_kernel(
    source: tl.tensor,
    source_stride: tl.tensor,
    matrices: tl.tensor,
    biases: tl.tensor,
    weights: tl.tensor,
    output: tl.tensor,
    members: tl.tensor,
    counts: tl.tensor,
    rows: tl.tensor,
    EXPERTS: tl.constexpr,
    EXPERTS_WIDTH: tl.constexpr,
    CHOICES_A_ROW: tl.constexpr,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    GATED: tl.constexpr,
    KIND: tl.constexpr,
    ALPHA: tl.constexpr,
    LIMIT: tl.constexpr,
    CHOICE_TILE: tl.constexpr,
    OUTPUT_TILE: tl.constexpr,
    INPUT_TILE: tl.constexpr,
    source_scales: tl.tensor = None,
    scales: tl.tensor = None,
    offsets: tl.tensor = None,
    CODE: tl.constexpr = None,
    BITS: tl.constexpr = None,
    GROUP: tl.constexpr = None,
    RUN: tl.constexpr = None,
    PADDED_INPUTS: tl.constexpr = None,
) -> None:
    """`output` has a row for each choice. A GATED matrix has twice OUTPUTS rows, gates first.

    Only quantized matrices have the arguments from `source_scales` on.
    """
    tile = tl.program_id(2) * tl.num_programs(0) + tl.program_id(0)
    expert, choice, is_real = find_tile(
        tile, members, counts, rows, EXPERTS, EXPERTS_WIDTH, CHOICE_TILE
    )
    if expert >= EXPERTS:
        return

    MATRIX_ROWS: tl.constexpr = 2 * OUTPUTS if GATED else OUTPUTS
    lines = choice // CHOICES_A_ROW
    own_rows = tl.program_id(1) * OUTPUT_TILE + tl.arange(0, OUTPUT_TILE)
    has_row = own_rows < OUTPUTS
    columns = own_rows[None, :]
    has_column = has_row[None, :]
    matrix_rows = expert * MATRIX_ROWS + columns
    up = None
    if scales is not None:
        result = multiply_tile(
            source, source_stride, source_scales, lines, is_real,
            matrices, scales, offsets, expert, own_rows, has_row, 0, INPUTS,
            CODE, BITS, GROUP, RUN, MATRIX_ROWS, INPUTS, PADDED_INPUTS, INPUT_TILE,
        )  # fmt: skip
        if GATED:
            up = multiply_tile(
                source, source_stride, source_scales, lines, is_real,
                matrices, scales, offsets, expert, own_rows + OUTPUTS, has_row, 0, INPUTS,
                CODE, BITS, GROUP, RUN, MATRIX_ROWS, INPUTS, PADDED_INPUTS, INPUT_TILE,
            )  # fmt: skip
    else:
        dims = tl.arange(0, INPUT_TILE)
        inputs_at = source + lines[:, None] * source_stride + dims[None, :]
        matrix_at = matrices + matrix_rows * INPUTS + dims[:, None]
        result = tl.zeros([CHOICE_TILE, OUTPUT_TILE], tl.float32)
        if GATED:
            up = tl.zeros([CHOICE_TILE, OUTPUT_TILE], tl.float32)
        for start in range(0, INPUTS, INPUT_TILE):
            has_dim = start + dims < INPUTS
            inputs = tl.load(inputs_at + start, is_real[:, None] & has_dim[None, :], 0.0)
            inside = has_dim[:, None] & has_column
            matrix = tl.load(matrix_at + start, inside, 0.0)
            result = tl.dot(inputs, matrix, result, input_precision="ieee")
            if GATED:
                matrix = tl.load(matrix_at + OUTPUTS * INPUTS + start, inside, 0.0)
                up = tl.dot(inputs, matrix, up, input_precision="ieee")

    if biases is not None:
        result += tl.load(biases + matrix_rows, has_column, 0.0).to(tl.float32)
        if GATED:
            up += tl.load(biases + matrix_rows + OUTPUTS, has_column, 0.0).to(tl.float32)
    result = activated(result, up, KIND, ALPHA, LIMIT)
    if weights is not None:
        result *= tl.load(weights + choice)[:, None]
    tl.store(output + choice[:, None] * OUTPUTS + columns, result, is_real[:, None] & has_column)


def mix_experts(operation: operations.MixExperts, forward: Forward) -> torch.Tensor:
    routes = route(operation, forward)
    source = forward[operation.source].to(forward.weights.dtype)
    ups = forward.weights.matrix(operation.ups)
    downs = forward.weights.matrix(operation.downs)
    hidden = _multiply(source, ups, routes, operation.activation, gated=operation.gated)
    results = _multiply(hidden, downs, routes, Activation("identity"), weights=routes.weights)
    # Atomic adds would save this launch, but their order, and so their rounding, varies.
    return results.view(len(source), -1, operation.width).sum(dim=1)


def _multiply(
    source: torch.Tensor,
    matrices: Matrix,
    routes: Routes,
    activation: Activation,
    gated: bool = False,
    weights: torch.Tensor | None = None,
) -> torch.Tensor:
    """Applies each choice's expert. `source` has the batch's rows, or a row for each choice."""
    experts, outputs, inputs = matrices.weight.shape
    choices = len(routes.weights)
    tiling = _FEW_ROWS if choices <= experts * _FEW_ROWS.choices else _MANY_ROWS
    output_tile = tiling.outputs
    if gated:
        outputs //= 2
        output_tile //= 2
    arguments: dict[str, Any]
    if isinstance(matrices.weight, PackedMatrix):
        output_tile = _PACKED_OUTPUT_TILE
        arguments = packed_arguments(source, matrices.weight, tiling.input_bytes, routes.chosen)
    else:
        arguments = {
            "source": source,
            "source_stride": source.stride(0),
            "matrices": matrices.weight,
            "INPUTS": inputs,
            "INPUT_TILE": tiling.input_bytes // source.itemsize,
        }
    tiles = most_tiles(choices, experts, tiling.choices)
    band = min(_BAND_TILES, tiles)
    output = source.new_empty(choices, outputs)
    experts_kernel[band, triton.cdiv(outputs, output_tile), triton.cdiv(tiles, band)](
        biases=matrices.bias,
        weights=weights,
        output=output,
        members=routes.members,
        counts=routes.counts,
        rows=routes.members.shape[1],
        EXPERTS=experts,
        EXPERTS_WIDTH=triton.next_power_of_2(experts),
        CHOICES_A_ROW=choices // len(arguments["source"]),
        OUTPUTS=outputs,
        GATED=gated,
        CHOICE_TILE=tiling.choices,
        OUTPUT_TILE=output_tile,
        num_stages=tiling.stages,
        **activation_constants(activation),
        **arguments,
    )
    return output
