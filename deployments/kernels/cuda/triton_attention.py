"""Paged attention for any mix of prefill and decode rows.

A program takes one tile of a sequence's queries for one KV head. The query heads that share that
KV head are packed into the tile, so the head's keys and values are read once for all of them. In a
decode step, or any step of few rows, the keys are also split between programs, and a second kernel
merges the parts.
"""

import math

import torch
import triton
import triton.language as tl

from deployments.kernels.cache import BLOCK_TOKENS
from deployments.kernels.cuda import triton_attention_tiles, triton_packed
from deployments.kernels.cuda.triton_attention_tiles import find_queries, plan_for
from deployments.kernels.cuda.triton_fp8 import from_cache
from deployments.kernels.device_batch import DeviceBatch
from deployments.kernels.reference.attention import AttentionOptions
from deployments.kernels.reference.fp8_cache import FP8

_MERGED_COLUMNS = 128
_NO_WINDOW = 1 << 30
_LOG2_E = tl.constexpr(math.log2(math.e))


@triton.jit
def _load_columns(
    starts: tl.tensor, wanted: tl.tensor, DIM: tl.constexpr, WIDTH: tl.constexpr
) -> tl.tensor:
    """DIM numbers from each wanted start, padded with zeros to WIDTH."""
    columns = tl.arange(0, WIDTH)[None, :]
    return tl.load(starts[:, None] + columns, wanted[:, None] & (columns < DIM), 0.0)


@triton.jit(
    do_not_specialize=[
        *("window", "chunks", "tiles_a_row"),
        *("positions", "last_visible", "row_starts", "tables", "blocks"),
    ]
)
def attention_kernel(
    queries: tl.tensor,
    query_stride: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    output: tl.tensor,
    log_totals: tl.tensor,
    sinks: tl.tensor,
    scale: tl.tensor,
    value_scale: tl.tensor,
    softcap: tl.tensor,
    window: tl.tensor,
    chunks: tl.tensor,
    tiles_a_row: tl.tensor,
    positions: tl.tensor,
    last_visible: tl.tensor,
    row_starts: tl.tensor,
    tables: tl.tensor,
    blocks: tl.tensor,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    LEAD_DIM: tl.constexpr,
    LEAD_WIDTH: tl.constexpr,
    MAIN_DIM: tl.constexpr,
    MAIN_WIDTH: tl.constexpr,
    VALUE_DIM: tl.constexpr,
    VALUE_WIDTH: tl.constexpr,
    BLOCK_TOKENS: tl.constexpr,
    QUERY_TILE: tl.constexpr,
    KEY_TILE: tl.constexpr,
) -> None:
    """A key is a lead part, which only a latent cache has, and then a main part.

    A latent cache passes no `values`, as the main part is its value and is read only once.
    """
    kv_head = tl.program_id(1)
    split = tl.program_id(2)
    splits = tl.num_programs(2)
    sequence, first = find_queries(row_starts, chunks, tiles_a_row, GROUP, QUERY_TILE)
    end = tl.load(row_starts + sequence + 1) * GROUP
    if first >= end:
        return
    index = first + tl.arange(0, QUERY_TILE)
    is_real = index < end
    # Spare lanes take the last query's row, so that they do not widen the range of keys.
    index = tl.minimum(index, end - 1)
    row = (index // GROUP).to(tl.int64)
    head = kv_head * GROUP + index % GROUP
    query_starts = queries + row * query_stride + head * (LEAD_DIM + MAIN_DIM)
    query = _load_columns(query_starts + LEAD_DIM, is_real, MAIN_DIM, MAIN_WIDTH)
    if LEAD_DIM > 0:
        lead_query = _load_columns(query_starts, is_real, LEAD_DIM, LEAD_WIDTH)

    # Nothing outside these bounds is read. It may hold NaN, which no mask on the scores removes.
    first_seen = tl.maximum(tl.load(positions + row) - window + 1, 0)
    last_seen = tl.load(last_visible + row)
    begin = tl.min(first_seen, 0)
    stop = tl.max(last_seen, 0) + 1
    share = tl.cdiv(stop - begin, splits * KEY_TILE) * KEY_TILE
    begin += split * share
    stop = tl.minimum(stop, begin + share)
    table = blocks + tl.load(tables + sequence)

    # The softmax is kept running, in base 2, for which a GPU has an instruction.
    top = tl.full([QUERY_TILE], -1e30, tl.float32)
    total = tl.zeros([QUERY_TILE], tl.float32)
    mixed = tl.zeros([QUERY_TILE, VALUE_WIDTH], tl.float32)
    if sinks is not None:
        top = tl.where(split == 0, tl.load(sinks + head).to(tl.float32) * _LOG2_E, top)
        total = tl.where(split == 0, total + 1, total)
    for start in range(begin, stop, KEY_TILE):
        at = start + tl.arange(0, KEY_TILE)
        inside = at < stop
        block = tl.load(table + at // BLOCK_TOKENS, inside, 0).to(tl.int64)
        entry = (block * BLOCK_TOKENS + at % BLOCK_TOKENS) * KV_HEADS + kv_head
        key_starts = keys + entry * (LEAD_DIM + MAIN_DIM)
        key = _load_columns(key_starts + LEAD_DIM, inside, MAIN_DIM, MAIN_WIDTH)
        key = from_cache(key, query.dtype)
        scores = tl.dot(query, tl.trans(key), input_precision="ieee")
        if LEAD_DIM > 0:
            lead_key = _load_columns(key_starts, inside, LEAD_DIM, LEAD_WIDTH)
            lead_key = from_cache(lead_key, query.dtype)
            scores = tl.dot(lead_query, tl.trans(lead_key), scores, input_precision="ieee")
        if softcap is None:
            scores *= scale * _LOG2_E
        else:
            tanh = 2 * tl.sigmoid(scores * (2 * scale / softcap)) - 1
            scores = tanh * (softcap * _LOG2_E)
        is_seen = (at[None, :] >= first_seen[:, None]) & (at[None, :] <= last_seen[:, None])
        scores = tl.where(is_seen, scores, float("-inf"))

        new_top = tl.maximum(top, tl.max(scores, 1))
        weights = tl.exp2(scores - new_top[:, None])
        fade = tl.exp2(top - new_top)
        if values is None:
            value = key
        else:
            value = _load_columns(values + entry * VALUE_DIM, inside, VALUE_DIM, VALUE_WIDTH)
            value = from_cache(value, query.dtype)
        mixed *= fade[:, None]
        mixed = tl.dot(weights.to(value.dtype), value, mixed, input_precision="ieee")
        total = total * fade + tl.sum(weights, 1)
        top = new_top

    total = tl.maximum(total, 1e-30)  # A split may have had nothing to see.
    part = (row * (KV_HEADS * GROUP) + head) * splits + split
    columns = tl.arange(0, VALUE_WIDTH)[None, :]
    is_stored = is_real[:, None] & (columns < VALUE_DIM)
    mixed *= (value_scale / total)[:, None]
    tl.store(output + part[:, None] * VALUE_DIM + columns, mixed, is_stored)
    if log_totals is not None:
        tl.store(log_totals + part, top + tl.log2(total), is_real)


@triton.jit(do_not_specialize=["splits"])
def merge_kernel(
    parts: tl.tensor,
    log_totals: tl.tensor,
    output: tl.tensor,
    splits: tl.tensor,
    MOST_SPLITS: tl.constexpr,
    DIM: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Weighs each split's result by its share of the softmax."""
    query = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    split = tl.arange(0, MOST_SPLITS)
    part = query * splits + split
    logs = tl.load(log_totals + part, split < splits, float("-inf"))
    weights = tl.exp2(logs - tl.max(logs, 0))
    inside = (split[:, None] < splits) & (columns[None, :] < DIM)
    results = tl.load(parts + part[:, None] * DIM + columns[None, :], inside, 0.0)
    merged = tl.sum(results * weights[:, None], 0) / tl.sum(weights, 0)
    tl.store(output + query * DIM + columns, merged, columns < DIM)


def dot_width(dim: int) -> int:
    """The side of a tile that holds `dim` numbers. `tl.dot` takes powers of two from 16 up."""
    return max(16, int(triton.next_power_of_2(dim)))


def paged_attention(
    batch: DeviceBatch,
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    options: AttentionOptions,
) -> torch.Tensor:
    """Attends [rows, heads, dim] queries to caches of [token slots, KV heads, dim]."""
    rows, heads, key_dim = queries.shape
    kv_heads, value_dim = values.shape[1:]
    if queries.stride()[1:] != (key_dim, 1):
        queries = queries.contiguous()
    # A latent cache's values are a view of the ends of its keys, and so lie a whole key apart.
    is_latent = values.stride(1) > value_dim
    main_dim = value_dim if is_latent else key_dim
    if keys.dtype == FP8 and not triton_packed.has_fp8_units(keys.device):
        keys = keys.view(torch.uint8)
        values = values.view(torch.uint8)
    group = heads // kv_heads
    head_bytes = dot_width(max(main_dim, value_dim)) * queries.itemsize
    tiling, tiles, tiles_a_row, splits = plan_for(batch, kv_heads, group, head_bytes)

    output = queries.new_empty(rows, heads, value_dim)
    parts = output
    log_totals = None
    if splits > 1:
        parts = queries.new_empty(rows, heads, splits, value_dim, dtype=torch.float32)
        log_totals = parts.new_empty(rows, heads, splits)
    tables = batch.block_tables(options.window_tables)
    attention_kernel[tiles, kv_heads, splits](
        queries=queries,
        query_stride=queries.stride(0),
        keys=keys,
        values=None if is_latent else values,
        output=parts,
        log_totals=log_totals,
        sinks=options.sinks,
        scale=float(options.scale * options.cache_scales.keys),
        value_scale=float(options.cache_scales.values),
        softcap=float(options.softcap) if options.softcap else None,
        window=options.window or _NO_WINDOW,
        chunks=len(batch.row_starts) - 1,
        tiles_a_row=tiles_a_row,
        positions=batch.positions,
        last_visible=batch.last_visible,
        row_starts=batch.row_starts,
        tables=tables.starts,
        blocks=tables.blocks,
        KV_HEADS=kv_heads,
        GROUP=group,
        LEAD_DIM=key_dim - main_dim,
        LEAD_WIDTH=dot_width(key_dim - main_dim),
        MAIN_DIM=main_dim,
        MAIN_WIDTH=dot_width(main_dim),
        VALUE_DIM=value_dim,
        VALUE_WIDTH=dot_width(value_dim),
        BLOCK_TOKENS=BLOCK_TOKENS,
        QUERY_TILE=tiling.queries,
        KEY_TILE=tiling.keys,
        num_warps=tiling.warps,
        num_stages=tiling.stages,
    )
    if splits > 1:
        most_splits = triton_attention_tiles.MOST_SPLITS
        merge_kernel[rows * heads, triton.cdiv(value_dim, _MERGED_COLUMNS)](
            parts, log_totals, output, splits, most_splits, value_dim, _MERGED_COLUMNS
        )
    return output
