"""How one program draws a token from a surveyed row of logits, without sorting it.

Top-k, top-p and min-p each come down to a cut-off: the lowest logit that is kept. A bisection finds
it, and each of its rounds reads only the tiles whose peaks reach that round's pivot.

A token's weight is exp((logit - top) / temperature), so the likeliest token weighs 1.
"""

# mypy: allow-untyped-decorators

import triton
import triton.language as tl

from deployments.kernels import draws

TILE = tl.constexpr(128)
_NO_TOKEN = tl.constexpr(draws.NO_TOKEN)
_INFINITY = tl.constexpr(float("inf"))
# The logarithm of a weight that is lost in any sum.
_NEGLIGIBLE = tl.constexpr(-80.0)
_LOWEST_LOGIT = tl.constexpr(-1e38)


@triton.jit
def _weigh(values: tl.tensor, cutoff: tl.tensor, top: tl.tensor, sharpness: tl.tensor) -> tl.tensor:
    return tl.where(values >= cutoff, tl.exp((values - top) * sharpness), 0.0)


@triton.jit
def _list_tiles(is_listed: tl.tensor, listed: tl.tensor) -> tl.tensor:
    """Writes the numbers of these tiles to `listed`, and returns how many there are."""
    ones = is_listed.to(tl.int32)
    # The warps pass the list to each other through memory, so none may run ahead.
    tl.debug_barrier()
    tl.store(listed + tl.cumsum(ones, 0) - 1, tl.arange(0, is_listed.shape[0]), is_listed)
    tl.debug_barrier()
    return tl.sum(ones, 0)


@triton.jit
def _read_listed(
    row: tl.tensor, vocabulary: tl.tensor, listed: tl.tensor, place: tl.tensor, count: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """The tiles at these places of the list, and their logits."""
    tile = tl.load(listed + place, place < count, 0)
    token = tile[:, None] * TILE + tl.arange(0, TILE)[None, :]
    exists = (place < count)[:, None] & (token < vocabulary)
    return tile, tl.load(row + token, exists, -_INFINITY)


@triton.jit
def _highest_cutoff(
    row: tl.tensor,
    vocabulary: tl.tensor,
    peaks: tl.tensor,
    listed: tl.tensor,
    top: tl.tensor,
    sharpness: tl.tensor,
    low: tl.tensor,
    wanted: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """The highest cut-off, from `low` up, that keeps the wanted weight.

    With a sharpness of 0 every token weighs 1, so that `wanted` is a number of tokens. Each round
    moves a bound past the pivot to the next real logit, which ends the search in few rounds.
    """
    high = top
    while low < high:
        pivot = 0.5 * low + 0.5 * high
        pivot = tl.where((low < pivot) & (pivot <= high), pivot, high)
        reaches = peaks >= pivot
        if tl.sum(_weigh(tl.maximum(peaks, low), pivot, top, sharpness), 0) >= wanted:
            # The peaks alone are enough, so no tile need be read.
            low = tl.min(tl.where(reaches, peaks, _INFINITY), 0)
        else:
            count = _list_tiles(reaches, listed)
            kept = tl.zeros([BLOCK, TILE], tl.float32)
            lowest_kept = tl.full([BLOCK, TILE], _INFINITY, tl.float32)
            highest_cut = tl.full([BLOCK, TILE], -_INFINITY, tl.float32)
            for start in range(0, count, BLOCK):
                place = start + tl.arange(0, BLOCK)
                _, values = _read_listed(row, vocabulary, listed, place, count)
                # The lower bound keeps minus infinity away from a sharpness of 0.
                kept += _weigh(tl.maximum(values, low), pivot, top, sharpness)
                lowest_kept = tl.minimum(lowest_kept, tl.where(values >= pivot, values, _INFINITY))
                highest_cut = tl.maximum(highest_cut, tl.where(values < pivot, values, -_INFINITY))
            if tl.sum(kept) >= wanted:
                low = tl.min(lowest_kept)
            else:
                highest_unread = tl.max(tl.where(reaches, -_INFINITY, peaks), 0)
                high = tl.maximum(tl.max(highest_cut), highest_unread)
    return low


@triton.jit
def _kept_masses(
    row: tl.tensor,
    vocabulary: tl.tensor,
    peaks: tl.tensor,
    listed: tl.tensor,
    masses_at: tl.tensor,
    top: tl.tensor,
    sharpness: tl.tensor,
    cutoff: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """The weight that the cut-off leaves in each tile."""
    reaches = peaks >= cutoff
    count = _list_tiles(reaches, listed)
    for start in range(0, count, BLOCK):
        place = start + tl.arange(0, BLOCK)
        tile, values = _read_listed(row, vocabulary, listed, place, count)
        tl.store(masses_at + tile, tl.sum(_weigh(values, cutoff, top, sharpness), 1), place < count)
    tl.debug_barrier()
    return tl.load(masses_at + tl.arange(0, peaks.shape[0]), reaches, 0.0)


@triton.jit
def _pick(weights: tl.tensor, target: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Where the running sum of the weights passes the target, and how much of it is left there.

    Rounding can leave the sum short of the target. The last place of any weight is then picked.
    """
    place = tl.arange(0, weights.shape[0])
    wide = weights.to(tl.float64)
    last = tl.max(tl.where(weights > 0, place, 0), 0)
    picked = tl.min(tl.where((tl.cumsum(wide, 0) > target) & (weights > 0), place, last), 0)
    return picked, target - tl.sum(tl.where(place < picked, wide, 0.0), 0)


@triton.jit
def _read_tile(row: tl.tensor, vocabulary: tl.tensor, tile: tl.tensor) -> tl.tensor:
    token = tile * TILE + tl.arange(0, TILE)
    return tl.load(row + token, token < vocabulary, -_INFINITY)


@triton.jit
def _first(is_wanted: tl.tensor) -> tl.tensor:
    return tl.min(tl.where(is_wanted, tl.arange(0, is_wanted.shape[0]), is_wanted.shape[0]), 0)


@triton.jit
def draw_token(
    row: tl.tensor,
    vocabulary: tl.tensor,
    scratch: tl.tensor,
    uniform: tl.tensor,
    temperature: tl.tensor,
    top_k: tl.tensor,
    top_p: tl.tensor,
    min_p: tl.tensor,
    TILES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """`scratch` holds what the survey found, followed by room for a list of tiles."""
    every_tile = tl.arange(0, TILES)
    exists = every_tile * TILE < vocabulary
    peaks = tl.load(scratch + every_tile, exists, -_INFINITY)
    top = tl.max(peaks, 0)
    if tl.abs(top) == _INFINITY:
        token = tl.full([], _NO_TOKEN, tl.int32)
    elif temperature == 0:
        best_tile = _first(peaks == top)
        token = best_tile * TILE + _first(_read_tile(row, vocabulary, best_tile) == top)
    else:
        masses_at = scratch + TILES
        listed = (scratch + 2 * TILES).to(tl.pointer_type(tl.int32))
        sharpness = 1 / temperature
        cutoff = tl.minimum(tl.maximum(top + _NEGLIGIBLE * temperature, _LOWEST_LOGIT), top)
        masses = tl.load(masses_at + every_tile, exists, 0.0)
        masses *= _weigh(peaks, cutoff, top, sharpness)
        if top_k > 0:
            flat = tl.zeros([], tl.float32)
            cutoff = _highest_cutoff(
                row, vocabulary, peaks, listed, top, flat, cutoff, top_k, BLOCK
            )
            masses = _kept_masses(
                row, vocabulary, peaks, listed, masses_at, top, sharpness, cutoff, BLOCK
            )
        if top_p < 1:
            total = tl.sum(masses, 0)
            # Even a whole vocabulary of tokens this light would weigh less than top-p cuts off.
            # So none of them is kept, and the search for the cutoff can start above them.
            too_light = (1 - top_p) * total / (2 * vocabulary)
            cutoff = tl.maximum(cutoff, top + temperature * tl.log(too_light))
            cutoff = _highest_cutoff(
                row, vocabulary, peaks, listed, top, sharpness, cutoff, top_p * total, BLOCK
            )
        if min_p > 0:
            cutoff = tl.maximum(cutoff, tl.minimum(top + temperature * tl.log(min_p), top))
        if (top_p < 1) | (min_p > 0):
            masses = _kept_masses(
                row, vocabulary, peaks, listed, masses_at, top, sharpness, cutoff, BLOCK
            )
        tile, rest = _pick(masses, uniform * tl.sum(masses.to(tl.float64), 0))
        weights = _weigh(_read_tile(row, vocabulary, tile), cutoff, top, sharpness)
        place, _ = _pick(weights, rest)
        token = tile * TILE + place
    return token
