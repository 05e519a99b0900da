"""Paged attention and sampling in plain torch. Runs on any device, and defines what faster kernels compute."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from deployments.kernels.types import BLOCK_TOKENS, NO_TOKEN, Batch, Draw

# Bounds the keys gathered, and the scores held, at one time.
_MAX_GROUP_PAIRS = 1 << 16
_MAX_CHUNK_ROWS = 256


@dataclass(frozen=True)
class AttentionOptions:
    scale: float
    window: int | None = None
    softcap: float | None = None
    sinks: torch.Tensor | None = None


@dataclass(frozen=True)
class _Group:
    """Chunks of equal length that attend together, padded to the longest context."""

    rows: torch.Tensor  # [chunks, queries]
    slots: torch.Tensor  # [chunks, keys]
    distance: torch.Tensor  # [chunks, queries, keys]: how far back each key lies


class PagedAttention:
    """Attention for one batch. The indices are worked out once and serve every layer."""

    def __init__(self, batch: Batch, device: torch.device) -> None:
        slots = [
            table[position // BLOCK_TOKENS] * BLOCK_TOKENS + position % BLOCK_TOKENS
            for index, table in enumerate(batch.block_tables)
            for position in batch.positions[batch.row_starts[index] : batch.row_starts[index + 1]]
        ]
        self._new_slots = torch.tensor(slots, device=device)
        self._groups = [_index_group(batch, chunks, device) for chunks in _group_chunks(batch)]

    def write(self, cache: torch.Tensor, states: torch.Tensor) -> None:
        """Stores [rows, kv heads, dim] keys or values in a [slots, kv heads, dim] cache."""
        cache[self._new_slots] = states.to(cache.dtype)

    def attend(
        self, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, options: AttentionOptions
    ) -> torch.Tensor:
        """Attends [rows, heads, dim] queries to the caches."""
        kv_heads = keys.shape[1]
        output = queries.new_empty(*queries.shape[:2], values.shape[-1])
        for group in self._groups:
            grouped = queries[group.rows].unflatten(2, (kv_heads, -1))
            scores = torch.einsum("cqhgd,ckhd->chgqk", grouped, keys[group.slots]).float() * options.scale
            if options.softcap:
                scores = torch.tanh(scores / options.softcap) * options.softcap
            hidden = group.distance < 0
            if options.window:
                hidden |= group.distance >= options.window
            scores.masked_fill_(hidden[:, None, None], -torch.inf)
            if options.sinks is not None:
                sinks = options.sinks.float().view(1, kv_heads, -1, 1, 1).expand(*scores.shape[:-1], 1)
                weights = torch.cat([scores, sinks], dim=-1).softmax(dim=-1)[..., :-1]
            else:
                weights = scores.softmax(dim=-1)
            mixed = torch.einsum("chgqk,ckhd->cqhgd", weights.to(values.dtype), values[group.slots])
            output[group.rows] = mixed.flatten(2, 3)
        return output


def _group_chunks(batch: Batch) -> Iterator[list[tuple[int, range]]]:
    """Yields (sequence, rows) chunks: longer ones alone, single rows together with similar contexts."""
    singles = []
    for index in range(len(batch.block_tables)):
        rows = range(batch.row_starts[index], batch.row_starts[index + 1])
        if len(rows) == 1:
            singles.append((index, rows))
        else:
            yield from ([(index, rows[i : i + _MAX_CHUNK_ROWS])] for i in range(0, len(rows), _MAX_CHUNK_ROWS))
    singles.sort(key=lambda chunk: -batch.positions[chunk[1][0]])
    while singles:
        count = max(1, _MAX_GROUP_PAIRS // (batch.positions[singles[0][1][0]] + 1))
        yield singles[:count]
        singles = singles[count:]


def _index_group(batch: Batch, chunks: list[tuple[int, range]], device: torch.device) -> _Group:
    positions = torch.tensor([batch.positions[rows.start : rows.stop] for _, rows in chunks])
    key_positions = torch.arange(int(positions.max()) + 1)
    slots = []
    for (index, _), last in zip(chunks, positions[:, -1], strict=True):
        # Padding repeats a real slot, because an unwritten one may hold NaN, which no mask removes.
        own = key_positions.clamp(max=last)
        slots.append(torch.tensor(batch.block_tables[index])[own // BLOCK_TOKENS] * BLOCK_TOKENS + own % BLOCK_TOKENS)
    return _Group(
        rows=torch.tensor([list(rows) for _, rows in chunks], device=device),
        slots=torch.stack(slots).to(device),
        distance=positions.to(device)[:, :, None] - key_positions.to(device),
    )


def draw_tokens(logits: torch.Tensor, draws: Sequence[Draw]) -> list[int]:
    """Works row by row, so that a row's token cannot depend on its neighbours."""
    return torch.stack([_draw_token(logits[draw.row], draw) for draw in draws]).tolist() if draws else []


def _draw_token(logits: torch.Tensor, draw: Draw) -> torch.Tensor:
    top, token = logits.max(dim=0)
    if draw.temperature > 0:
        weights = ((logits - top) / draw.temperature).exp()
        if 0 < draw.top_k < len(weights):
            weights = weights * (weights >= weights.topk(draw.top_k).values[-1])
        if draw.top_p < 1:
            ranked = weights.sort(descending=True).values
            mass = ranked.double().cumsum(dim=0)
            weights = weights * (weights >= ranked[(mass < draw.top_p * mass[-1]).sum()])
        mass = (weights * (weights >= draw.min_p)).double().cumsum(dim=0)
        token = (mass <= draw.uniform * mass[-1]).sum()
    return torch.where(top.isfinite(), token, NO_TOKEN)
