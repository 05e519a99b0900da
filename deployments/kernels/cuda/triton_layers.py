"""The small operations between a decoder's matmuls, one Triton kernel each.

reference.py defines what each kernel computes.
"""

import torch
import triton
import triton.language as tl

from deployments.kernels.reference import HeadSetup

_SWIGLU_WIDTH = 1024


@triton.jit
def norm_kernel(
    update: tl.tensor,
    residual: tl.tensor,
    weight: tl.tensor,
    output: tl.tensor,
    epsilon: tl.tensor,
    SIZE: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    columns = tl.arange(0, WIDTH)
    at, inside = tl.program_id(0).to(tl.int64) * SIZE + columns, columns < SIZE
    summed = tl.load(residual + at, inside, 0.0) + tl.load(update + at, inside, 0.0).to(tl.float32)
    tl.store(residual + at, summed, inside)
    normed = summed * tl.rsqrt(tl.sum(summed * summed, 0) / SIZE + epsilon)
    normed *= tl.load(weight + columns, inside, 0.0).to(tl.float32)
    tl.store(output + at, normed.to(output.dtype.element_ty), inside)


def add_and_normalise(
    update: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor, epsilon: float
) -> torch.Tensor:
    output, size = torch.empty_like(update), update.shape[1]
    width = triton.next_power_of_2(size)
    warps = 8 if width > 2048 else 4
    norm_kernel[(len(update),)](
        update, residual, weight, output, epsilon, SIZE=size, WIDTH=width, num_warps=warps
    )
    return output


@triton.jit
def swiglu_kernel(
    gate_up: tl.tensor, output: tl.tensor, SIZE: tl.constexpr, WIDTH: tl.constexpr
) -> None:
    row, columns = tl.program_id(0).to(tl.int64), tl.program_id(1) * WIDTH + tl.arange(0, WIDTH)
    inside = columns < SIZE
    gate = tl.load(gate_up + 2 * row * SIZE + columns, inside, 0.0).to(tl.float32)
    up = tl.load(gate_up + (2 * row + 1) * SIZE + columns, inside, 0.0).to(tl.float32)
    tl.store(
        output + row * SIZE + columns,
        (gate * tl.sigmoid(gate) * up).to(output.dtype.element_ty),
        inside,
    )


def swiglu(gate_up: torch.Tensor) -> torch.Tensor:
    rows, size = len(gate_up), gate_up.shape[1] // 2
    output = gate_up.new_empty(rows, size)
    swiglu_kernel[rows, triton.cdiv(size, _SWIGLU_WIDTH)](
        gate_up, output, SIZE=size, WIDTH=_SWIGLU_WIDTH
    )
    return output


@triton.jit(do_not_specialize_on_alignment=["slots"])
def rotate_kernel(
    qkv: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    slots: tl.tensor,
    rotations: tl.tensor,
    norms: tl.tensor,
    epsilon: tl.tensor,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    HALF: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    row, head = tl.program_id(0).to(tl.int64), tl.program_id(1)
    dims = tl.arange(0, WIDTH)
    inside = dims < HALF
    source = qkv + (row * (HEADS + 2 * KV_HEADS) + head) * 2 * HALF + dims
    low, high = (
        tl.load(source, inside, 0.0).to(tl.float32),
        tl.load(source + HALF, inside, 0.0).to(tl.float32),
    )
    if norms is not None:
        weight = norms + tl.where(head < HEADS, 0, 2 * HALF) + dims
        scale = tl.rsqrt(tl.sum(low * low + high * high, 0) / (2 * HALF) + epsilon)
        low *= scale * tl.load(weight, inside, 0.0).to(tl.float32)
        high *= scale * tl.load(weight + HALF, inside, 0.0).to(tl.float32)
    if rotations is not None:
        cosine = tl.load(rotations + row * 2 * HALF + dims, inside, 0.0)
        sine = tl.load(rotations + (row * 2 + 1) * HALF + dims, inside, 0.0)
        low, high = low * cosine - high * sine, high * cosine + low * sine
    low, high = low.to(qkv.dtype.element_ty), high.to(qkv.dtype.element_ty)
    if head < HEADS:
        query = queries + (row * HEADS + head) * 2 * HALF + dims
        tl.store(query, low, inside)
        tl.store(query + HALF, high, inside)
    else:
        entry = (tl.load(slots + row).to(tl.int64) * KV_HEADS + head - HEADS) * 2 * HALF + dims
        value = source + KV_HEADS * 2 * HALF
        tl.store(keys + entry, low, inside)
        tl.store(keys + entry + HALF, high, inside)
        tl.store(values + entry, tl.load(value, inside), inside)
        tl.store(values + entry + HALF, tl.load(value + HALF, inside), inside)


def rotate_and_cache(
    qkv: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    slots: torch.Tensor,
    setup: HeadSetup,
) -> torch.Tensor:
    rows, (kv_heads, dim) = len(qkv), keys.shape[1:]
    heads = qkv.shape[1] // dim - 2 * kv_heads
    queries = qkv.new_empty(rows, heads, dim)
    rotate_kernel[rows, heads + kv_heads](
        *(qkv, queries, keys, values, slots, setup.rotations, setup.norms, setup.epsilon),
        HEADS=heads,
        KV_HEADS=kv_heads,
        HALF=dim // 2,
        WIDTH=triton.next_power_of_2(dim // 2),
        num_warps=1,
    )
    return queries
