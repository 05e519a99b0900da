"""Normalises and rotates the heads, and writes the KV cache, in one launch."""

# mypy: allow-untyped-decorators

import torch
import triton
import triton.language as tl

from deployments.kernels import operations
from deployments.kernels.cuda.triton_fp8 import fp8_codes
from deployments.kernels.operations import Norm
from deployments.kernels.reference.forward import Forward
from deployments.kernels.reference.fp8_cache import FP8

_TILE_NUMBERS = 1024


@triton.jit
def _load_weighted(
    starts: tl.tensor, weight: tl.tensor, dims: tl.tensor, wanted: tl.tensor
) -> tl.tensor:
    states = tl.load(starts + dims, wanted, 0.0).to(tl.float32)
    if weight is not None:
        states *= tl.load(weight + dims.broadcast_to(wanted.shape), wanted, 0.0)
    return states


@triton.jit
def _prepare_tile(
    source: tl.tensor,
    stride: tl.tensor,
    weight: tl.tensor,
    epsilon: tl.tensor,
    rotations: tl.tensor,
    rotation_stride: tl.tensor,
    positions: tl.tensor,
    growth: tl.tensor,
    growth_period: tl.tensor,
    target: tl.tensor,
    fp8_scale: tl.tensor,
    slots: tl.tensor,
    rows: tl.tensor,
    HEADS: tl.constexpr,
    DIM: tl.constexpr,
    HALF: tl.constexpr,
    WIDTH: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Takes TILE heads from `source` to `target`, where `slots`, if given, place the rows."""
    index = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)[:, None]
    row = index // HEADS
    head = index % HEADS
    dims = tl.arange(0, WIDTH)[None, :]
    is_real = row < rows
    inside = is_real & (dims < DIM)
    starts = source + row * stride + head * DIM
    states = _load_weighted(starts, weight, dims, inside)

    if rotations is not None:
        # Each half reads the other from memory again, which keeps every load contiguous.
        is_low = is_real & (dims < HALF)
        is_high = is_real & (dims >= HALF) & (dims < 2 * HALF)
        table = rotations + row * rotation_stride + dims
        cosines = tl.load(table, is_low, 1.0) * tl.load(table - HALF, is_high, 1.0)
        sines = tl.load(table, is_high, 0.0) - tl.load(table + HALF, is_low, 0.0)
        partners = _load_weighted(starts, weight, dims + HALF, is_low)
        partners += _load_weighted(starts, weight, dims - HALF, is_high)
        states = states * cosines + partners * sines
    if weight is not None:
        # The norm's factor is one number for a whole head, so it can come after the rotation.
        plain = tl.load(starts + dims, inside, 0.0).to(tl.float32)
        states *= tl.rsqrt(tl.sum(plain * plain, 1) / DIM + epsilon)[:, None]
    if growth is not None:
        periods = tl.load(positions + row, is_real, 0) // growth_period
        states *= 1 + growth * tl.log(1 + periods.to(tl.float32))

    if slots is not None:
        row = tl.load(slots + row, is_real, 0).to(tl.int64)
    if fp8_scale is not None:
        states = fp8_codes(states / fp8_scale)
    tl.store(target + (row * HEADS + head) * DIM + dims, states, inside)


@triton.jit(do_not_specialize=["positions", "slots", "rows"])
def heads_kernel(
    queries: tl.tensor,
    query_stride: tl.tensor,
    query_weight: tl.tensor,
    query_epsilon: tl.tensor,
    keys: tl.tensor,
    key_stride: tl.tensor,
    key_weight: tl.tensor,
    key_epsilon: tl.tensor,
    values: tl.tensor,
    value_stride: tl.tensor,
    value_weight: tl.tensor,
    value_epsilon: tl.tensor,
    rotations: tl.tensor,
    rotation_stride: tl.tensor,
    positions: tl.tensor,
    growth: tl.tensor,
    growth_period: tl.tensor,
    output: tl.tensor,
    key_cache: tl.tensor,
    key_scale: tl.tensor,
    value_cache: tl.tensor,
    value_scale: tl.tensor,
    slots: tl.tensor,
    rows: tl.tensor,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    KEY_DIM: tl.constexpr,
    VALUE_DIM: tl.constexpr,
    HALF: tl.constexpr,
    WIDTH: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """The grid's second axis says whether a program takes queries, keys or values."""
    part = tl.program_id(1)
    has_kv_heads = tl.program_id(0) * TILE < rows * KV_HEADS
    # fmt: off
    if part == 0:
        _prepare_tile(
            queries, query_stride, query_weight, query_epsilon,
            rotations, rotation_stride, positions, growth, growth_period,
            output, None, None, rows, HEADS, KEY_DIM, HALF, WIDTH, TILE,
        )
    if keys is not None:  # noqa: SIM102 (the outer test is settled at compile time)
        if (part == 1) & has_kv_heads:
            _prepare_tile(
                keys, key_stride, key_weight, key_epsilon,
                rotations, rotation_stride, None, None, None,
                key_cache, key_scale, slots, rows, KV_HEADS, KEY_DIM, HALF, WIDTH, TILE,
            )
    if values is not None:  # noqa: SIM102
        if (part == 2) & has_kv_heads:
            _prepare_tile(
                values, value_stride, value_weight, value_epsilon,
                None, None, None, None, None,
                value_cache, value_scale, slots, rows, KV_HEADS, VALUE_DIM, HALF, WIDTH, TILE,
            )
    # fmt: on


def prepare_heads(operation: operations.PrepareHeads, forward: Forward) -> torch.Tensor:
    cache = operation.cache

    def parameters(norm: Norm | None) -> tuple[torch.Tensor | None, float | None]:
        return (forward.weights.vector(norm.weight), float(norm.epsilon)) if norm else (None, None)

    def target(tensor: torch.Tensor, scale: float) -> tuple[torch.Tensor, float | None]:
        return (tensor.view(torch.uint8), scale) if tensor.dtype == FP8 else (tensor, None)

    scales = forward.cache.scales[cache]
    key_cache, key_scale = target(forward.cache.keys[cache], scales.keys)
    value_cache, value_scale = target(forward.cache.values[cache], scales.values)
    queries = forward[operation.queries]
    output = queries.new_empty(queries.shape, dtype=forward.weights.dtype)
    rows = len(queries)
    heads = operation.width // cache.key_dim
    width = triton.next_power_of_2(max(cache.key_dim, cache.value_dim))
    tile = max(1, _TILE_NUMBERS // width)
    parts = 1 + bool(operation.keys) + bool(operation.values)
    heads_kernel[triton.cdiv(rows * heads, tile), parts](
        *forward.strided(operation.queries),
        *parameters(operation.query_norm),
        *forward.strided(operation.keys),
        *parameters(operation.key_norm),
        *forward.strided(operation.values),
        *parameters(operation.value_norm),
        *forward.strided(operation.rotations),
        positions=forward.batch.positions,
        growth=float(operation.query_growth) or None,
        growth_period=operation.growth_period,
        output=output,
        key_cache=key_cache,
        key_scale=key_scale,
        value_cache=value_cache,
        value_scale=value_scale,
        slots=forward.batch.block_tables(windowed=bool(cache.window)).token_slots,
        rows=rows,
        HEADS=heads,
        KV_HEADS=cache.heads,
        KEY_DIM=cache.key_dim,
        VALUE_DIM=cache.value_dim,
        HALF=operation.rotations.width // 2 if operation.rotations else 0,
        WIDTH=width,
        TILE=tile,
    )
    return output
