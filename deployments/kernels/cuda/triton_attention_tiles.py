"""How a step's attention is divided among programs. That follows from the step's shape alone."""

# mypy: allow-untyped-decorators

from typing import NamedTuple

import triton
import triton.language as tl

from deployments.kernels.device_batch import DeviceBatch

_PROGRAMS_TO_FILL_A_GPU = 512
MOST_SPLITS = 32
_FEW_ROWS = 32
"""Up to this many, as with a few sequences' speculated tokens, are tiled as in a decode step."""
_CHUNK_TILE = tl.constexpr(256)


class Tiling(NamedTuple):
    queries: int
    keys: int
    warps: int
    stages: int


class Plan(NamedTuple):
    tiling: Tiling
    tiles: int
    """How many tiles of queries there are for each KV head."""
    tiles_a_row: int
    """Zero unless it is a decode step."""
    splits: int
    """How many programs share the keys of one tile."""


def plan_for(batch: DeviceBatch, kv_heads: int, group: int, head_bytes: int) -> Plan:
    """`group` query heads share each KV head."""
    rows = len(batch.positions)
    short_chunks = batch.decode_only or rows <= _FEW_ROWS
    tiling = _tiling(head_bytes, short_chunks)
    if batch.decode_only:
        tiles_a_row = triton.cdiv(group, tiling.queries)
        tiles = fewest_tiles = rows * tiles_a_row
    else:
        chunks = len(batch.row_starts) - 1
        tiles_a_row = 0
        tiles = rows * group // tiling.queries + chunks
        fewest_tiles = triton.cdiv(rows * group, tiling.queries)
    splits = 1
    if short_chunks:
        splits = min(MOST_SPLITS, triton.cdiv(_PROGRAMS_TO_FILL_A_GPU, fewest_tiles * kv_heads))
    return Plan(tiling, tiles, tiles_a_row, splits)


def _tiling(head_bytes: int, short_chunks: bool) -> Tiling:
    """Wider heads get smaller tiles, to fit the 99 KiB of shared memory that any recent GPU has."""
    if head_bytes <= 256:
        return Tiling(16, 64, 4, 3) if short_chunks else Tiling(128, 64, 8, 3)
    if head_bytes <= 512:
        return Tiling(16, 32, 4, 3) if short_chunks else Tiling(64, 32, 8, 3)
    return Tiling(16, 32, 8, 2) if short_chunks else Tiling(32, 16, 8, 2)


@triton.jit
def find_queries(
    row_starts: tl.tensor,
    chunks: tl.tensor,
    tiles_a_row: tl.tensor,
    GROUP: tl.constexpr,
    QUERY_TILE: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """This program's chunk and its first query. Only a decode step has `tiles_a_row`.

    In other steps a chunk's tiles begin at its first query // QUERY_TILE, plus one for each chunk
    before it. So the count of tiles follows from the shape alone, and some of them are empty.
    """
    tile = tl.program_id(0)
    if tiles_a_row > 0:
        chunk = tile // tiles_a_row
        first = chunk * GROUP + tile % tiles_a_row * QUERY_TILE
    else:
        chunk = tl.full([], -1, tl.int32)
        for start in range(0, chunks, _CHUNK_TILE):
            each = start + tl.arange(0, _CHUNK_TILE)
            first_tiles = tl.load(row_starts + each, each < chunks, 0) * GROUP // QUERY_TILE + each
            chunk += tl.sum(((each < chunks) & (first_tiles <= tile)).to(tl.int32), 0)
        first = tl.load(row_starts + chunk) * GROUP
        first += (tile - first // QUERY_TILE - chunk) * QUERY_TILE
    return chunk, first
