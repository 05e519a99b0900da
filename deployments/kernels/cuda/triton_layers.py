"""The small operations between a decoder's matmuls: sums, RMSNorm and activations."""

import math

import torch
import triton
import triton.language as tl

from deployments.kernels import operations
from deployments.kernels.operations import Activation
from deployments.kernels.reference import layers
from deployments.kernels.reference.forward import Forward

_TILE_NUMBERS = 1024
"""What a program of four warps reads with one 16-byte load in each thread."""
_GELU_FACTOR = tl.constexpr(2 * math.sqrt(2 / math.pi))


@triton.jit(do_not_specialize=["rows"])
def norm_kernel(
    first: tl.tensor,
    first_stride: tl.tensor,
    second: tl.tensor,
    second_stride: tl.tensor,
    scale: tl.tensor,
    total: tl.tensor,
    weight: tl.tensor,
    epsilon: tl.tensor,
    normed: tl.tensor,
    rows: tl.tensor,
    GROUPS: tl.constexpr,
    SIZE: tl.constexpr,
    WIDTH: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Stores a sum in `total`, its RMSNorm in `normed`, or both. A row is GROUPS runs of SIZE."""
    run = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)[:, None]
    row = run // GROUPS
    dims = tl.arange(0, WIDTH)[None, :]
    columns = run % GROUPS * SIZE + dims
    inside = (row < rows) & (dims < SIZE)
    states = tl.load(first + row * first_stride + columns, inside, 0.0).to(tl.float32)
    if second is not None:
        states += tl.load(second + row * second_stride + columns, inside, 0.0).to(tl.float32)
    if total is not None:
        states *= scale
        tl.store(total + run * SIZE + dims, states, inside)
    if normed is not None:
        states *= tl.rsqrt(tl.sum(states * states, 1) / SIZE + epsilon)[:, None]
        states *= tl.load(weight + columns, inside, 0.0)
        tl.store(normed + run * SIZE + dims, states, inside)


def normalise(operation: operations.Normalise, forward: Forward) -> torch.Tensor:
    source = forward[operation.source]
    normed = source.new_empty(source.shape, dtype=forward.weights.dtype)
    _launch_norm(forward, source, norm=operation, normed=normed)
    return normed


def add(
    norms_after: dict[operations.Operation, operations.Normalise],
    operation: operations.Add,
    forward: Forward,
) -> torch.Tensor:
    """If `norms_after` has a norm of this sum, the same launch leaves that norm's result too."""
    first = forward[operation.first]
    second = forward[operation.second] if operation.second else None
    total = first.new_empty(first.shape, dtype=torch.float32)
    norm = norms_after.get(operation)
    normed = None
    if norm:
        normed = torch.empty_like(total, dtype=forward.weights.dtype)
        forward.results[norm] = normed
    _launch_norm(forward, first, second, operation.scale, total, norm, normed)
    return total


def _launch_norm(
    forward: Forward,
    first: torch.Tensor,
    second: torch.Tensor | None = None,
    scale: float = 1,
    total: torch.Tensor | None = None,
    norm: operations.Normalise | None = None,
    normed: torch.Tensor | None = None,
) -> None:
    rows, row_width = first.shape
    size = norm.group if norm else row_width
    groups = row_width // size
    width = triton.next_power_of_2(size)
    tile = max(1, _TILE_NUMBERS // width)
    norm_kernel[(triton.cdiv(rows * groups, tile),)](
        first=first,
        first_stride=first.stride(0),
        second=second,
        second_stride=0 if second is None else second.stride(0),
        scale=float(scale),
        total=total,
        weight=forward.weights.vector(norm.weight) if norm else None,
        epsilon=float(norm.epsilon) if norm else None,
        normed=normed,
        rows=rows,
        GROUPS=groups,
        SIZE=size,
        WIDTH=width,
        TILE=tile,
        num_warps=min(16, max(4, width // 512)),
    )


@triton.jit
def activated(
    gate: tl.tensor, up: tl.tensor, KIND: tl.constexpr, ALPHA: tl.constexpr, LIMIT: tl.constexpr
) -> tl.tensor:
    """activation(gate) * up, in float32. `up` may be None."""
    if KIND == "silu":
        gate *= tl.sigmoid(gate)
    elif KIND == "gelu_tanh":
        # (1 + tanh(x)) / 2 is sigmoid(2 * x).
        gate *= tl.sigmoid((gate + 0.044715 * gate * gate * gate) * _GELU_FACTOR)
    elif KIND == "relu2":
        gate = tl.where(gate < 0, 0.0, gate * gate)
    elif KIND == "sigmoid":
        gate = tl.sigmoid(gate)
    elif KIND == "clamped_silu":
        gate = tl.where(gate > LIMIT, LIMIT, gate)
        gate *= tl.sigmoid(ALPHA * gate)
        if up is not None:
            up = tl.where(up > LIMIT, LIMIT, tl.where(up < -LIMIT, -LIMIT, up)) + 1
    else:
        tl.static_assert(KIND == "identity")
    if up is not None:
        gate *= up
    return gate


def activation_constants(activation: Activation) -> dict[str, str | float]:
    """The arguments that a kernel hands on to `activated`."""
    return {
        "KIND": activation.kind,
        "ALPHA": float(activation.alpha),
        "LIMIT": float(activation.limit),
    }


@triton.jit(do_not_specialize=["rows"])
def activation_kernel(
    gates: tl.tensor,
    gate_stride: tl.tensor,
    ups: tl.tensor,
    up_stride: tl.tensor,
    output: tl.tensor,
    rows: tl.tensor,
    SIZE: tl.constexpr,
    ONE_GATE: tl.constexpr,
    KIND: tl.constexpr,
    ALPHA: tl.constexpr,
    LIMIT: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    inside = (row < rows) & (columns < SIZE)
    if ONE_GATE:
        gate = tl.load(gates + row * gate_stride, row < rows, 0.0).to(tl.float32)
    else:
        gate = tl.load(gates + row * gate_stride + columns, inside, 0.0).to(tl.float32)
    up = None
    if ups is not None:
        up = tl.load(ups + row * up_stride + columns, inside, 0.0).to(tl.float32)
    tl.store(output + row * SIZE + columns, activated(gate, up, KIND, ALPHA, LIMIT), inside)


def activate(operation: operations.Activate, forward: Forward) -> torch.Tensor:
    gate = forward[operation.gate]
    up = forward[operation.up]
    return _launch_activation(operation.activation, gate, up, forward.weights.dtype)


def project(operation: operations.Project, forward: Forward) -> torch.Tensor:
    """The product itself is cuBLAS's."""
    outputs = layers.multiply(operation, forward)
    if operation.activation is None:
        return outputs
    if operation.gated:
        gate, up = outputs.chunk(2, dim=1)
        return _launch_activation(operation.activation, gate, up, outputs.dtype)
    return _launch_activation(operation.activation, outputs, None, outputs.dtype)


def _launch_activation(
    activation: Activation, gate: torch.Tensor, up: torch.Tensor | None, dtype: torch.dtype
) -> torch.Tensor:
    rows, size = gate.shape if up is None else up.shape
    output = gate.new_empty(rows, size, dtype=dtype)
    tile_columns = min(_TILE_NUMBERS, triton.next_power_of_2(size))
    tile_rows = _TILE_NUMBERS // tile_columns
    activation_kernel[triton.cdiv(rows, tile_rows), triton.cdiv(size, tile_columns)](
        gates=gate,
        gate_stride=gate.stride(0),
        ups=up,
        up_stride=0 if up is None else up.stride(0),
        output=output,
        rows=rows,
        SIZE=size,
        ONE_GATE=gate.shape[1] < size,
        ROWS=tile_rows,
        COLUMNS=tile_columns,
        **activation_constants(activation),
    )
    return output
