"""Every kernel in plain torch. Runs on any device, and defines what faster kernels compute."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from deployments.kernels.transfer import upload
from deployments.kernels.types import BLOCK_TOKENS, NO_TOKEN, Batch, Draw

# Bounds the keys gathered, and the scores held, at one time.
_MAX_GROUP_PAIRS = 1 << 16
_MAX_CHUNK_PAIRS = 1 << 21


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
    positions: torch.Tensor  # [chunks, queries]


class PagedAttention:
    """Attention for one batch. The indices are worked out once and serve every layer."""

    def __init__(self, batch: Batch, device: torch.device) -> None:
        self._groups = [_index_group(batch, chunks, device) for chunks in _group_chunks(batch)]

    def attend(
        self,
        queries: torch.Tensor,
        keys: torch.Tensor,
        values: torch.Tensor,
        options: AttentionOptions,
    ) -> torch.Tensor:
        """Attends [rows, heads, dim] queries to the caches."""
        kv_heads = keys.shape[1]
        output = queries.new_empty(*queries.shape[:2], values.shape[-1])
        for group in self._groups:
            grouped = queries[group.rows].unflatten(2, (kv_heads, -1))
            scores = (
                torch.einsum("cqhgd,ckhd->chgqk", grouped, keys[group.slots]).float()
                * options.scale
            )
            if options.softcap:
                scores = torch.tanh(scores / options.softcap) * options.softcap
            distance = group.positions[:, :, None] - torch.arange(
                group.slots.shape[1], device=keys.device
            )
            hidden = distance < 0
            if options.window:
                hidden |= distance >= options.window
            scores.masked_fill_(hidden[:, None, None], -torch.inf)
            if options.sinks is not None:
                sinks = (
                    options.sinks.float().view(1, kv_heads, -1, 1, 1).expand(*scores.shape[:-1], 1)
                )
                weights = torch.cat([scores, sinks], dim=-1).softmax(dim=-1)[..., :-1]
            else:
                weights = scores.softmax(dim=-1)
            mixed = torch.einsum("chgqk,ckhd->cqhgd", weights.to(values.dtype), values[group.slots])
            output[group.rows] = mixed.flatten(2, 3)
        return output


def _group_chunks(batch: Batch) -> Iterator[list[tuple[int, range]]]:
    """Yields groups of (sequence, rows) chunks that attend together.

    A chunk of several rows forms a group alone. Single rows are grouped by the length of their
    context, which keeps the padding small.
    """
    singles = []
    for index in range(len(batch.block_tables)):
        rows = range(batch.row_starts[index], batch.row_starts[index + 1])
        if len(rows) == 1:
            singles.append((index, rows))
        else:
            size = max(1, _MAX_CHUNK_PAIRS // (batch.positions[rows[-1]] + 1))
            yield from ([(index, rows[i : i + size])] for i in range(0, len(rows), size))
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
        slots.append(
            torch.tensor(batch.block_tables[index])[own // BLOCK_TOKENS] * BLOCK_TOKENS
            + own % BLOCK_TOKENS
        )
    return _Group(
        rows=torch.tensor([list(rows) for _, rows in chunks], device=device),
        slots=torch.stack(slots).to(device),
        positions=positions.to(device),
    )


@dataclass(frozen=True)
class HeadSetup:
    rotations: torch.Tensor | None  # [rows, (cosine, sine), dim / 2], in float32
    norms: torch.Tensor | None  # [(query, key), dim]
    epsilon: float


def _rms_norm(states: torch.Tensor, weight: torch.Tensor, epsilon: float) -> torch.Tensor:
    return states * torch.rsqrt(states.square().mean(dim=-1, keepdim=True) + epsilon) * weight


def add_and_normalise(
    update: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor, epsilon: float
) -> torch.Tensor:
    """Adds `update` to the float32 `residual` in place, and returns the sum's RMSNorm."""
    return _rms_norm(residual.add_(update), weight, epsilon).to(update.dtype)


def swiglu(gate_up: torch.Tensor) -> torch.Tensor:
    gate, up = gate_up.float().chunk(2, dim=1)
    return (torch.nn.functional.silu(gate) * up).to(gate_up.dtype)


def rotate_and_cache(
    qkv: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    slots: torch.Tensor,
    setup: HeadSetup,
) -> torch.Tensor:
    """Normalises and rotates queries and keys, and returns the queries.

    The keys and values are stored in the caches at `slots`.
    """
    kv_heads, dim = keys.shape[1:]
    heads = qkv.unflatten(1, (-1, dim))
    *rotating, value = heads.split([heads.shape[1] - 2 * kv_heads, kv_heads, kv_heads], dim=1)
    for index, states in enumerate(rotating):
        states = states.float()
        if setup.norms is not None:
            states = _rms_norm(states, setup.norms[index], setup.epsilon)
        if setup.rotations is not None:
            (cosine, sine), (low, high) = setup.rotations.chunk(2, dim=1), states.chunk(2, dim=2)
            states = torch.cat([low * cosine - high * sine, high * cosine + low * sine], dim=2)
        rotating[index] = states.to(qkv.dtype)
    keys[slots], values[slots] = rotating[1], value
    queries: torch.Tensor = rotating[0]
    return queries


def draw_tokens(logits: torch.Tensor, draws: Sequence[Draw]) -> torch.Tensor:
    """Draws all of a batch's tokens at once.

    Every branch depends only on `draws`, so the host never waits for the device.
    """
    if not draws:
        return logits.new_empty(0, dtype=torch.long)
    uniform, temperature, top_p, min_p, top_k, rows = upload(draws, torch.float64, logits.device).T[
        :, :, None
    ]
    logits = logits[rows[:, 0].long()]
    top, tokens = logits.max(dim=1, keepdim=True)
    if any(draw.temperature > 0 for draw in draws):
        weights = ((logits - top) / temperature.float().clamp(min=1e-30)).exp()
        cutoff = min_p.float()
        if any(draw.top_k or draw.top_p < 1 for draw in draws):
            cutoff = torch.maximum(cutoff, _lightest_kept(weights, top_k.long(), top_p))
        weights = weights * (weights >= cutoff)
        mass = weights.cumsum(dim=1, dtype=torch.float64)
        # A parallel sum need not be monotonic, so a token of no weight is ruled out by name.
        found, drawn = ((mass > uniform * mass[:, -1:]) & (weights > 0)).max(dim=1, keepdim=True)
        tokens = torch.where(found & (temperature > 0), drawn, tokens)
    return torch.where(top.isfinite(), tokens, NO_TOKEN)[:, 0]


def _lightest_kept(weights: torch.Tensor, top_k: torch.Tensor, top_p: torch.Tensor) -> torch.Tensor:
    ranked, last = weights.sort(dim=1, descending=True).values, weights.shape[1] - 1
    by_rank = ranked.gather(1, torch.where(top_k > 0, top_k - 1, last).clamp(max=last))
    mass = (ranked * (ranked >= by_rank)).cumsum(dim=1, dtype=torch.float64)
    by_mass = ranked.gather(
        1, (mass < top_p * mass[:, -1:]).sum(dim=1, keepdim=True).clamp(max=last)
    )
    return torch.where(top_p < 1, torch.maximum(by_rank, by_mass), by_rank)
