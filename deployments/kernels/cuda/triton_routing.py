"""Chooses each row's experts, and lists each expert's rows, without waiting for the device.

A choice is one of a row's `top_k` experts, and is numbered row * top_k + rank.
"""

# mypy: allow-untyped-decorators

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from deployments.kernels import operations
from deployments.kernels.reference.forward import Forward

_TILE_SCORES = 256
_TILE_CHOICES = 1024
_RULED_OUT = tl.constexpr(float("-inf"))


class Routes(NamedTuple):
    chosen: torch.Tensor
    """The expert of each choice."""
    weights: torch.Tensor
    """The float32 weight of each choice."""
    members: torch.Tensor
    """[experts, rows]: each line begins with the choices that fell on that expert."""
    counts: torch.Tensor
    """How many choices fell on each expert."""


@triton.jit
def _first_best(merits: tl.tensor, expert: tl.tensor) -> tl.tensor:
    """Each row's best expert, as [rows, 1]."""
    is_best = merits == tl.max(merits, 1)[:, None]
    return tl.min(tl.where(is_best, expert, merits.shape[1]), 1)[:, None]


@triton.jit
def _within_best_groups(
    merits: tl.tensor,
    expert: tl.tensor,
    GROUP_SIZE: tl.constexpr,
    GROUPS: tl.constexpr,
    TOP_GROUPS: tl.constexpr,
) -> tl.tensor:
    """Rules out the experts outside the groups whose best two merits add up highest."""
    group = expert // GROUP_SIZE
    group_merits = tl.full(merits.shape, _RULED_OUT, tl.float32)
    for each in range(GROUPS):
        members = tl.where(group == each, merits, _RULED_OUT)
        others = tl.where(expert == _first_best(members, expert), _RULED_OUT, members)
        best_two = tl.max(members, 1) + tl.max(others, 1)
        group_merits = tl.where(group == each, best_two[:, None], group_merits)
    kept = tl.full(merits.shape, _RULED_OUT, tl.float32)
    for _ in range(TOP_GROUPS):
        is_chosen = group == _first_best(group_merits, expert) // GROUP_SIZE
        kept = tl.where(is_chosen, merits, kept)
        group_merits = tl.where(is_chosen, _RULED_OUT, group_merits)
    return kept


@triton.jit(do_not_specialize=["rows"])
def route_kernel(
    router_logits: tl.tensor,
    stride: tl.tensor,
    bias: tl.tensor,
    scales: tl.tensor,
    chosen: tl.tensor,
    weights: tl.tensor,
    rows: tl.tensor,
    EXPERTS: tl.constexpr,
    TOP_K: tl.constexpr,
    GROUPS: tl.constexpr,
    TOP_GROUPS: tl.constexpr,
    SOFTMAX: tl.constexpr,
    NORMALISE: tl.constexpr,
    WIDTH: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)[:, None]
    expert = tl.arange(0, WIDTH)[None, :]
    exists = expert < EXPERTS
    logits = tl.load(router_logits + row * stride + expert, (row < rows) & exists, 0.0)
    logits = tl.where(exists, logits.to(tl.float32), _RULED_OUT)
    if SOFTMAX:
        scores = tl.exp(logits - tl.max(logits, 1)[:, None])
        scores /= tl.sum(scores, 1)[:, None]
    else:
        scores = tl.sigmoid(logits)
    merits = scores
    if bias is not None:
        merits += tl.load(bias + expert, exists, 0.0)
    # Even a row of NaNs must choose experts that exist and differ, or it would overrun the lists.
    merits = tl.where(merits > -1e30, merits, -1e30)
    merits = tl.where(exists, merits, _RULED_OUT)
    if TOP_GROUPS < GROUPS:
        merits = _within_best_groups(merits, expert, EXPERTS // GROUPS, GROUPS, TOP_GROUPS)

    ranks = tl.full([TILE, WIDTH], TOP_K, tl.int32)
    for rank in range(TOP_K):
        is_best = expert == _first_best(merits, expert)
        ranks = tl.where(is_best, rank, ranks)
        merits = tl.where(is_best, _RULED_OUT, merits)
    is_chosen = ranks < TOP_K
    if NORMALISE:
        scores /= tl.sum(tl.where(is_chosen, scores, 0.0), 1)[:, None] + 1e-20
    if scales is not None:
        scores *= tl.load(scales + expert, exists, 0.0)
    choice = row * TOP_K + ranks
    tl.store(chosen + choice, expert, is_chosen & (row < rows))
    tl.store(weights + choice, scores, is_chosen & (row < rows))


@triton.jit(do_not_specialize=["rows"])
def members_kernel(
    chosen: tl.tensor,
    members: tl.tensor,
    counts: tl.tensor,
    rows: tl.tensor,
    TOP_K: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """A program reads all the choices, and lists those that fell on its own expert."""
    expert = tl.program_id(0)
    own_list = members + expert.to(tl.int64) * rows
    count = tl.zeros([], tl.int32)
    for start in range(0, rows * TOP_K, TILE):
        choice = start + tl.arange(0, TILE)
        is_own = tl.load(chosen + choice, choice < rows * TOP_K, -1) == expert
        ones = is_own.to(tl.int32)
        tl.store(own_list + count + tl.cumsum(ones, 0) - 1, choice, is_own)
        count += tl.sum(ones, 0)
    tl.store(counts + expert, count)


@triton.jit
def find_tile(
    tile: tl.tensor,
    members: tl.tensor,
    counts: tl.tensor,
    rows: tl.tensor,
    EXPERTS: tl.constexpr,
    EXPERTS_WIDTH: tl.constexpr,
    TILE: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """A tile's expert, its choices, and which of those are real.

    The experts' tiles are numbered end to end. Past the last one, the expert is EXPERTS or more.
    """
    each = tl.arange(0, EXPERTS_WIDTH)
    tile_counts = tl.cdiv(tl.load(counts + each, each < EXPERTS, 0), TILE)
    is_earlier = tl.cumsum(tile_counts, 0) <= tile
    expert = tl.sum(is_earlier.to(tl.int64), 0)
    first_tile = tl.sum(tl.where(is_earlier, tile_counts, 0), 0)
    place = (tile - first_tile) * TILE + tl.arange(0, TILE)
    is_real = place < tl.load(counts + expert, expert < EXPERTS, 0)
    choice = tl.load(members + expert * rows + place, is_real, 0).to(tl.int64)
    return expert, choice, is_real


def route(operation: operations.MixExperts, forward: Forward) -> Routes:
    routing = operation.routing
    logits = forward[operation.router_logits]
    rows, experts = logits.shape
    chosen = logits.new_empty(rows * routing.top_k, dtype=torch.int32)
    weights = torch.empty_like(chosen, dtype=torch.float32)
    width = triton.next_power_of_2(experts)
    tile = max(1, _TILE_SCORES // width)
    route_kernel[(triton.cdiv(rows, tile),)](
        router_logits=logits,
        stride=logits.stride(0),
        bias=forward.weights.optional_vector(routing.bias),
        scales=forward.weights.optional_vector(routing.scales),
        chosen=chosen,
        weights=weights,
        rows=rows,
        EXPERTS=experts,
        TOP_K=routing.top_k,
        GROUPS=routing.groups,
        TOP_GROUPS=routing.top_groups,
        SOFTMAX=routing.scoring == "softmax",
        NORMALISE=routing.normalise,
        WIDTH=width,
        TILE=tile,
        num_warps=1,  # The many small reductions then need no shared memory.
    )
    return Routes(chosen, weights, *list_members(chosen, experts, routing.top_k))


def list_members(
    chosen: torch.Tensor, experts: int, top_k: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """The `members` and `counts` of `Routes`. A negative choice is on no list."""
    rows = len(chosen) // top_k
    members = chosen.new_empty(experts, rows)
    counts = chosen.new_empty(experts)
    members_kernel[(experts,)](chosen, members, counts, rows, top_k, _TILE_CHOICES)
    return members, counts


def most_tiles(choices: int, experts: int, tile: int) -> int:
    """At worst, the last tile of every chosen expert holds only one choice."""
    return (choices + min(experts, choices) * (tile - 1)) // tile
