"""Paged attention for any mix of prefill and decode rows.

A program takes one tile of a sequence's queries for one KV head. The query heads that share that
KV head are packed into the tile, so the head's keys and values are read once for all of them. In a
small decode batch the keys are also split between programs, and a second kernel merges the parts.
"""

import torch
import triton
import triton.language as tl

from deployments.kernels.cuda.batch import DeviceBatch
from deployments.kernels.reference import AttentionOptions
from deployments.kernels.types import BLOCK_TOKENS

_DECODE_TILE, _PREFILL_TILE = 16, 64
_PROGRAMS_TO_FILL_A_GPU = 256
_MOST_SPLITS = 16


# The index arrays are views of one buffer, so their alignment varies from step to step. By default
# Triton would compile the kernel again for each alignment.
@triton.jit(do_not_specialize_on_alignment=["positions", "row_starts", "block_starts", "blocks"])
def attention_kernel(
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    output: tl.tensor,
    log_totals: tl.tensor,
    sinks: tl.tensor,
    tiles: tl.tensor,
    positions: tl.tensor,
    row_starts: tl.tensor,
    block_starts: tl.tensor,
    blocks: tl.tensor,
    query_row_stride: tl.tensor,
    scale: tl.tensor,
    softcap: tl.tensor,
    window: tl.tensor,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    KEY_DIM: tl.constexpr,
    VALUE_DIM: tl.constexpr,
    KEY_WIDTH: tl.constexpr,
    VALUE_WIDTH: tl.constexpr,
    PAGE: tl.constexpr,
    TILE: tl.constexpr,
    SPAN: tl.constexpr,
    CAPPED: tl.constexpr,
    SPLIT: tl.constexpr,
) -> None:
    kv_head, split, splits = tl.program_id(1), tl.program_id(2), tl.num_programs(2)
    sequence = tl.load(tiles + 2 * tl.program_id(0))
    index = tl.load(tiles + 2 * tl.program_id(0) + 1) + tl.arange(0, TILE)
    end = tl.load(row_starts + sequence + 1) * GROUP
    real = index < end
    index = tl.minimum(index, end - 1)  # spare lanes repeat the last query, and are not stored
    row, head = (index // GROUP).to(tl.int64), kv_head * GROUP + index % GROUP
    position = tl.load(positions + row)
    table = blocks + tl.load(block_starts + sequence)
    key_dims, value_dims = tl.arange(0, KEY_WIDTH), tl.arange(0, VALUE_WIDTH)
    query_starts = row * query_row_stride + head * KEY_DIM
    query = tl.load(
        queries + query_starts[:, None] + key_dims[None, :], key_dims[None, :] < KEY_DIM, 0.0
    )

    # The bounds come from device memory, so a captured launch serves any context length.
    stop = tl.max(position, 0) + 1
    begin = tl.maximum(tl.min(position, 0) - window + 1, 0) // SPAN * SPAN
    share = tl.cdiv(tl.cdiv(stop - begin, SPAN), splits) * SPAN
    begin += split * share
    stop = tl.minimum(stop, begin + share)

    top = tl.full([TILE], -1e30, tl.float32)
    total = tl.zeros([TILE], tl.float32)
    mixed = tl.zeros([TILE, VALUE_WIDTH], tl.float32)
    if sinks is not None:  # one more score, with no value
        top = tl.where(split == 0, tl.load(sinks + head).to(tl.float32), top)
        total = tl.where(split == 0, total + 1, total)
    for start in range(begin, stop, SPAN):
        at = start + tl.arange(0, SPAN)
        written = at < stop
        slot = tl.load(table + at // PAGE, written, 0).to(tl.int64) * PAGE + at % PAGE
        entry = slot * KV_HEADS + kv_head
        key_mask = written[None, :] & (key_dims[:, None] < KEY_DIM)
        key = tl.load(keys + entry[None, :] * KEY_DIM + key_dims[:, None], key_mask, 0.0)
        scores = tl.dot(query, key, input_precision="ieee") * scale
        if CAPPED:
            scores = (2 * tl.sigmoid(2 * scores / softcap) - 1) * softcap  # tanh
        distance = position[:, None] - at[None, :]
        scores = tl.where(
            (distance >= 0) & (distance < window) & written[None, :], scores, float("-inf")
        )
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, fade = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        value_mask = written[:, None] & (value_dims[None, :] < VALUE_DIM)
        value = tl.load(values + entry[:, None] * VALUE_DIM + value_dims[None, :], value_mask, 0.0)
        mixed = mixed * fade[:, None] + tl.dot(
            weights.to(value.dtype), value, input_precision="ieee"
        )
        total = total * fade + tl.sum(weights, 1)
        top = new_top

    total = tl.maximum(total, 1e-30)  # a split may have had nothing to see
    part = (row * (KV_HEADS * GROUP) + head) * splits + split
    result = (mixed / total[:, None]).to(output.dtype.element_ty)
    stored = real[:, None] & (value_dims[None, :] < VALUE_DIM)
    tl.store(output + part[:, None] * VALUE_DIM + value_dims[None, :], result, stored)
    if SPLIT:
        tl.store(log_totals + part, top + tl.log(total), real)


@triton.jit
def merge_kernel(
    parts: tl.tensor,
    log_totals: tl.tensor,
    output: tl.tensor,
    SPLITS: tl.constexpr,
    DIM: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    query = tl.program_id(0).to(tl.int64)
    part, dims = query * SPLITS + tl.arange(0, SPLITS), tl.arange(0, WIDTH)
    logs = tl.load(log_totals + part)
    weights = tl.exp(logs - tl.max(logs, 0))
    values = tl.load(parts + part[:, None] * DIM + dims[None, :], dims[None, :] < DIM, 0.0)
    merged = tl.sum(values * weights[:, None], 0) / tl.sum(weights, 0)
    tl.store(output + query * DIM + dims, merged.to(output.dtype.element_ty), dims < DIM)


def attend(
    batch: DeviceBatch,
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    options: AttentionOptions,
) -> torch.Tensor:
    """Tiles and splits follow from shapes alone, with no tuning at run time."""
    rows, heads, key_dim = queries.shape
    kv_heads, value_dim = values.shape[1:]
    if queries.stride()[1:] != (key_dim, 1):
        queries = queries.contiguous()
    key_width, value_width = (max(16, triton.next_power_of_2(dim)) for dim in (key_dim, value_dim))
    roomy = (
        max(key_width, value_width) * queries.element_size() <= 256
    )  # shared memory bounds wider heads
    tile = _DECODE_TILE if batch.decode_only else _PREFILL_TILE if roomy else _PREFILL_TILE // 2
    tiles = batch.tiles(heads // kv_heads, tile)
    wanted_splits = (
        triton.cdiv(_PROGRAMS_TO_FILL_A_GPU, len(tiles) * kv_heads) if batch.decode_only else 1
    )
    splits = min(_MOST_SPLITS, triton.next_power_of_2(wanted_splits))

    output = parts = queries.new_empty(rows, heads, value_dim)
    log_totals = None
    if splits > 1:
        parts = queries.new_empty(rows, heads, splits, value_dim, dtype=torch.float32)
        log_totals = parts.new_empty(rows, heads, splits)
    attention_kernel[len(tiles), kv_heads, splits](
        *(queries, keys, values, parts, log_totals, options.sinks),
        *(tiles, batch.positions, batch.row_starts, batch.block_starts, batch.blocks),
        *(
            queries.stride(0),
            float(options.scale),
            float(options.softcap or 1),
            options.window or 2**30,
        ),
        KV_HEADS=kv_heads,
        GROUP=heads // kv_heads,
        KEY_DIM=key_dim,
        VALUE_DIM=value_dim,
        KEY_WIDTH=key_width,
        VALUE_WIDTH=value_width,
        PAGE=BLOCK_TOKENS,
        TILE=tile,
        SPAN=64 if roomy else 32,
        CAPPED=bool(options.softcap),
        SPLIT=splits > 1,
        num_stages=2,
    )
    if splits > 1:
        merge_kernel[(rows * heads,)](
            parts, log_totals, output, SPLITS=splits, DIM=value_dim, WIDTH=value_width
        )
    return output
