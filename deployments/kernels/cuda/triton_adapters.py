"""Adds every row's adapter to a product, in two launches for all the adapters of a batch.

Rows are grouped by slot, as choices are by expert. The kernels find a slot's matrices through a
table of addresses on the device, so a captured graph serves adapters that are loaded later.
"""

# mypy: allow-untyped-decorators

import struct

import torch
import triton
import triton.language as tl

from deployments.kernels.cuda.triton_routing import find_tile, most_tiles
from deployments.kernels.reference.adapters import RANK_MULTIPLE, Change, Up

MOST_ROWS_TO_SPLIT = 256
"""Up to this many rows are too few to fill a GPU, so their inputs are divided among programs."""
MOST_RANKS = 2048
"""The ranks of one operation's pairs must add up to no more, as a graph's buffers are fixed."""
_SPLITS = 8
_RANK_PROGRAMS = 4
_ROW_TILE = 16
_RANK_TILE = tl.constexpr(16)
_INPUT_TILE = tl.constexpr(128)
_OUTPUT_TILE = tl.constexpr(256)
_RANK_MULTIPLE = tl.constexpr(RANK_MULTIPLE)
CHANGE_FIELDS = tl.constexpr(4)
"""In the table: the address of `down`, its ranks, the address of the `Up`s' fields, their count."""
_UP_FIELDS = tl.constexpr(6)
"""Of an `Up`: its address, its rank, its first rank, its start, its width, its scale's bits."""
_TRITON_TYPES = {torch.float32: tl.float32, torch.float16: tl.float16, torch.bfloat16: tl.bfloat16}


@triton.jit
def _matrix_at(field: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    return tl.multiple_of(tl.load(field).to(tl.pointer_type(DTYPE)), 16)


@triton.jit(do_not_specialize=["rows"])
def down_kernel(
    source: tl.tensor,
    source_stride: tl.tensor,
    inputs: tl.tensor,
    table: tl.tensor,
    members: tl.tensor,
    counts: tl.tensor,
    reduced: tl.tensor,
    rows: tl.tensor,
    LOOKS_UP: tl.constexpr,
    DTYPE: tl.constexpr,
    SLOTS: tl.constexpr,
    SLOTS_WIDTH: tl.constexpr,
    SPLITS: tl.constexpr,
    MOST_RANKS: tl.constexpr,
    ROW_TILE: tl.constexpr,
) -> None:
    """`reduced` is [SPLITS, rows, MOST_RANKS]. With LOOKS_UP, `source` has a token for each row."""
    tile = tl.program_id(0)
    slot, row, is_real = find_tile(tile, members, counts, rows, SLOTS, SLOTS_WIDTH, ROW_TILE)
    if slot >= SLOTS:
        return
    down = _matrix_at(table + slot * CHANGE_FIELDS, DTYPE)
    ranks = tl.load(table + slot * CHANGE_FIELDS + 1).to(tl.int32)
    split = tl.program_id(2)
    row = row[:, None]
    is_real = is_real[:, None]
    for first in range(tl.program_id(1) * _RANK_TILE, ranks, tl.num_programs(1) * _RANK_TILE):
        rank = first + tl.arange(0, _RANK_TILE)[None, :]
        has_rank = rank < ranks
        down_at = down + rank.to(tl.int64) * inputs
        if LOOKS_UP:
            tokens = tl.load(source + row, is_real, 0)
            result = tl.load(down_at + tokens, is_real & has_rank, 0.0).to(tl.float32)
        else:
            result = tl.zeros([ROW_TILE, _RANK_TILE], tl.float32)
            for turn in range(split, tl.cdiv(inputs, _INPUT_TILE), SPLITS):
                dims = turn * _INPUT_TILE + tl.arange(0, _INPUT_TILE)
                has_dim = dims < inputs
                states_at = source + row * source_stride + dims[None, :]
                states = tl.load(states_at, is_real & has_dim[None, :], 0.0).to(DTYPE)
                matrix = tl.load(down_at + dims[:, None], has_rank & has_dim[:, None], 0.0)
                result = tl.dot(states, matrix, result, input_precision="ieee")
        tl.store(reduced + (split * rows + row) * MOST_RANKS + rank, result, is_real & has_rank)


@triton.jit(do_not_specialize=["rows"])
def up_kernel(
    output: tl.tensor,
    outputs: tl.tensor,
    table: tl.tensor,
    members: tl.tensor,
    counts: tl.tensor,
    reduced: tl.tensor,
    rows: tl.tensor,
    DTYPE: tl.constexpr,
    SLOTS: tl.constexpr,
    SLOTS_WIDTH: tl.constexpr,
    SPLITS: tl.constexpr,
    MOST_RANKS: tl.constexpr,
    ROW_TILE: tl.constexpr,
) -> None:
    """Adds to a tile of `output` from each `Up` that reaches it."""
    tile = tl.program_id(0)
    slot, row, is_real = find_tile(tile, members, counts, rows, SLOTS, SLOTS_WIDTH, ROW_TILE)
    if slot >= SLOTS:
        return
    ups = tl.load(table + slot * CHANGE_FIELDS + 2).to(tl.pointer_type(tl.int64))
    up_count = tl.load(table + slot * CHANGE_FIELDS + 3).to(tl.int32)
    if up_count == 0:
        return
    row = row[:, None]
    is_real = is_real[:, None]
    first_column = tl.program_id(1) * _OUTPUT_TILE
    columns = first_column + tl.arange(0, _OUTPUT_TILE)[None, :]
    total = tl.zeros([ROW_TILE, _OUTPUT_TILE], tl.float32)
    for index in range(up_count):
        fields = ups + index * _UP_FIELDS
        start = tl.load(fields + 3)
        stop = start + tl.load(fields + 4)
        if (start < first_column + _OUTPUT_TILE) & (first_column < stop):
            ranks = tl.multiple_of(tl.load(fields + 1).to(tl.int32), _RANK_MULTIPLE)
            matrix_at = _matrix_at(fields, DTYPE) + (columns - start) * ranks
            has_column = (start <= columns) & (columns < stop)
            first_rank = tl.load(fields + 2)
            scale = tl.load(fields + 5).to(tl.int32).to(tl.float32, bitcast=True)
            for first in range(0, ranks, _RANK_TILE):
                rank = first + tl.arange(0, _RANK_TILE)
                has_rank = rank < ranks
                states = tl.zeros([ROW_TILE, _RANK_TILE], tl.float32)
                for split in tl.static_range(SPLITS):
                    places = (split * rows + row) * MOST_RANKS + first_rank + rank[None, :]
                    states += tl.load(reduced + places, is_real & has_rank[None, :], 0.0)
                matrix = tl.load(matrix_at + rank[:, None], has_column & has_rank[:, None], 0.0)
                total += scale * tl.dot(states.to(DTYPE), matrix, input_precision="ieee")
    output_at = output + row * outputs + columns
    inside = is_real & (columns < outputs)
    tl.store(output_at, tl.load(output_at, inside, 0.0).to(tl.float32) + total, inside)


def add_adapters(
    source: torch.Tensor,
    inputs: int,
    output: torch.Tensor,
    table: torch.Tensor,
    members: torch.Tensor,
    counts: torch.Tensor,
    dtype: torch.dtype,
) -> None:
    """`table` has one operation's entry for each slot. A source of integers holds tokens."""
    rows, outputs = output.shape
    slots = len(table)
    looks_up = not source.is_floating_point()
    splits = 1 if looks_up or rows > MOST_ROWS_TO_SPLIT else _SPLITS
    shared = {
        "table": table,
        "members": members,
        "counts": counts,
        "reduced": output.new_empty(splits, rows, MOST_RANKS, dtype=torch.float32),
        "rows": rows,
        "DTYPE": _TRITON_TYPES[dtype],
        "SLOTS": slots,
        "SLOTS_WIDTH": triton.next_power_of_2(slots),
        "SPLITS": splits,
        "MOST_RANKS": MOST_RANKS,
        "ROW_TILE": _ROW_TILE,
    }
    tiles = most_tiles(rows, slots, _ROW_TILE)
    down_kernel[tiles, _RANK_PROGRAMS, splits](
        source, source.stride(0), inputs, LOOKS_UP=looks_up, **shared
    )
    # Its loops have too few turns to gain from loading ahead.
    up_kernel[tiles, triton.cdiv(outputs, _OUTPUT_TILE.value)](
        output, outputs, num_stages=1, **shared
    )


def table_entry(change: Change, up_fields: torch.Tensor) -> list[int]:
    """`up_fields` begins with the `fields_of` this change's `Up`s."""
    return [change.down.data_ptr(), len(change.down), up_fields.data_ptr(), len(change.ups)]


def fields_of(up: Up) -> list[int]:
    width, rank = up.matrix.shape
    (scale_bits,) = struct.unpack("i", struct.pack("f", up.scale))
    return [up.matrix.data_ptr(), rank, up.first_rank, up.start, width, scale_bits]
