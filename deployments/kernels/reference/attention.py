"""Preparing heads, and attention over the paged KV cache."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch

from deployments.kernels import operations
from deployments.kernels.batch import Batch
from deployments.kernels.cache import BLOCK_TOKENS
from deployments.kernels.device_batch import DeviceBatch
from deployments.kernels.operations import Norm, Value
from deployments.kernels.reference import fp8_cache
from deployments.kernels.reference.forward import Forward
from deployments.kernels.reference.fp8_cache import UNSCALED, CacheScales
from deployments.kernels.reference.layers import rms_normalised
from deployments.kernels.reference.weights import DeviceWeights

# These bound the keys that are gathered, and the scores that are held, at one time.
_MOST_GROUP_PAIRS = 1 << 16
_MOST_CHUNK_PAIRS = 1 << 21


@dataclass(frozen=True)
class AttentionOptions:
    scale: float
    window: int | None = None
    softcap: float | None = None
    sinks: torch.Tensor | None = None
    window_tables: bool = False
    """Whether the cache is addressed by the sliding layers' block tables."""
    cache_scales: CacheScales = UNSCALED


def options_of(
    operation: operations.Attend, weights: DeviceWeights, cache_scales: CacheScales
) -> AttentionOptions:
    window = operation.cache.window
    sinks = weights.optional_vector(operation.sinks)
    return AttentionOptions(
        operation.scale, window, sinks=sinks, window_tables=bool(window), cache_scales=cache_scales
    )


def prepare_heads(operation: operations.PrepareHeads, forward: Forward) -> torch.Tensor:
    cache = operation.cache
    dtype = forward.weights.dtype

    def heads_of(value: Value, dim: int, norm: Norm | None) -> torch.Tensor:
        heads = torch.unflatten(forward[value].float(), 1, (-1, dim))
        if norm is None:
            return heads
        return rms_normalised(heads, norm.epsilon) * forward.weights.vector(norm.weight)

    def rotated(heads: torch.Tensor) -> torch.Tensor:
        if operation.rotations is None:
            return heads
        cosines, sines = forward[operation.rotations][:, None].chunk(2, dim=2)
        half = cosines.shape[2]
        low, high, unturned = heads.split([half, half, cache.key_dim - 2 * half], dim=2)
        turned = (low * cosines - high * sines, high * cosines + low * sines)
        return torch.cat([*turned, unturned], dim=2)

    slots = forward.batch.block_tables(windowed=bool(cache.window)).token_slots
    scales = forward.cache.scales[cache]
    if operation.keys:
        keys = rotated(heads_of(operation.keys, cache.key_dim, operation.key_norm))
        fp8_cache.store(forward.cache.keys[cache], slots, keys, scales.keys)
    if operation.values:
        values = heads_of(operation.values, cache.value_dim, operation.value_norm)
        fp8_cache.store(forward.cache.values[cache], slots, values, scales.values)
    queries = rotated(heads_of(operation.queries, cache.key_dim, operation.query_norm)).flatten(1)
    if operation.query_growth:
        periods = (forward.batch.positions // operation.growth_period).float()
        queries = queries * (1 + operation.query_growth * periods.log1p())[:, None]
    return queries.to(dtype)


def attend(operation: operations.Attend, forward: Forward) -> torch.Tensor:
    return attend_with(paged_attention, operation, forward)


def attend_with(
    attention: Callable[..., torch.Tensor], operation: operations.Attend, forward: Forward
) -> torch.Tensor:
    """Runs the operation on `paged_attention`, or on a faster function that does the same."""
    cache = operation.cache
    queries = forward[operation.queries].unflatten(1, (-1, cache.key_dim))
    keys = forward.cache.keys[cache]
    values = forward.cache.values[cache]
    options = options_of(operation, forward.weights, forward.cache.scales[cache])
    return attention(forward.batch, queries, keys, values, options).flatten(1)


def paged_attention(
    batch: DeviceBatch,
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    options: AttentionOptions,
) -> torch.Tensor:
    """Attends [rows, heads, dim] queries to caches of [token slots, KV heads, dim]."""
    kv_heads = keys.shape[1]
    output = queries.new_empty(*queries.shape[:2], values.shape[-1])
    for group in _groups_of(batch, options):
        grouped = queries[group.rows].unflatten(2, (kv_heads, -1))
        seen = fp8_cache.load(keys, group.slots, options.cache_scales.keys, queries.dtype)
        scores = torch.einsum("cqhgd,ckhd->chgqk", grouped, seen).float()
        scores *= options.scale
        if options.softcap:
            scores = torch.tanh(scores / options.softcap) * options.softcap
        scores.masked_fill_(group.hidden[:, None, None], -torch.inf)
        if options.sinks is None:
            weights = scores.softmax(dim=-1)
        else:
            sinks = options.sinks.float().view(1, kv_heads, -1, 1, 1).expand(*scores.shape[:-1], 1)
            weights = torch.cat([scores, sinks], dim=-1).softmax(dim=-1)[..., :-1]
        seen = fp8_cache.load(values, group.slots, options.cache_scales.values, queries.dtype)
        mixed = torch.einsum("chgqk,ckhd->cqhgd", weights.to(seen.dtype), seen)
        output[group.rows] = mixed.flatten(2, 3)
    return output


class _Chunk(NamedTuple):
    """Some rows of one sequence."""

    sequence: int
    rows: range


class _Group(NamedTuple):
    """Chunks of equal length that attend together, padded to the longest context."""

    rows: torch.Tensor
    """[chunks, queries]"""
    slots: torch.Tensor
    """[chunks, keys]"""
    hidden: torch.Tensor
    """[chunks, queries, keys]: true where a query may not see a key."""


def _groups_of(batch: DeviceBatch, options: AttentionOptions) -> list[_Group]:
    """The indices are worked out once for each window, and serve every layer that has it."""
    key = ("reference attention", options.window, options.window_tables)
    if key not in batch.derived:
        batch.derived[key] = [
            _index_group(batch.host, chunks, options, batch.tokens.device)
            for chunks in _group_chunks(batch.host)
        ]
    groups: list[_Group] = batch.derived[key]
    return groups


def _group_chunks(batch: Batch) -> Iterator[list[_Chunk]]:
    """A chunk of several rows forms a group alone.

    Single rows are grouped by the length of their context, which keeps the padding small.
    """

    def context_of(chunk: _Chunk) -> int:
        return batch.positions[chunk.rows[-1]] + 1

    singles = []
    for sequence in range(len(batch.placements)):
        chunk = _Chunk(sequence, batch.rows_of(sequence))
        if len(chunk.rows) == 1:
            singles.append(chunk)
            continue
        size = max(1, _MOST_CHUNK_PAIRS // context_of(chunk))
        for start in range(0, len(chunk.rows), size):
            yield [_Chunk(sequence, chunk.rows[start : start + size])]
    singles.sort(key=context_of, reverse=True)
    while singles:
        count = max(1, _MOST_GROUP_PAIRS // context_of(singles[0]))
        yield singles[:count]
        singles = singles[count:]


def _index_group(
    batch: Batch, chunks: list[_Chunk], options: AttentionOptions, device: torch.device
) -> _Group:
    rows = torch.tensor([list(chunk.rows) for chunk in chunks])
    last_visible = torch.tensor(batch.last_visible())[rows]
    first_visible = torch.zeros_like(last_visible)
    if options.window:
        first_visible = (torch.tensor(batch.positions)[rows] - options.window + 1).clamp(min=0)
    first_keys = first_visible[:, :1]
    last_keys = last_visible[:, -1:]
    key_positions = first_keys + torch.arange(int((last_keys - first_keys).max()) + 1)
    too_early = key_positions[:, None] < first_visible[:, :, None]
    too_late = key_positions[:, None] > last_visible[:, :, None]

    tables = batch.block_tables(options.window_tables)
    slots = []
    # Padding repeats a real slot, because an unwritten one may hold NaN, which no mask removes.
    for chunk, positions in zip(chunks, key_positions.minimum(last_keys), strict=True):
        blocks = torch.tensor(tables[chunk.sequence])[positions // BLOCK_TOKENS]
        slots.append(blocks * BLOCK_TOKENS + positions % BLOCK_TOKENS)
    return _Group(rows.to(device), torch.stack(slots).to(device), (too_early | too_late).to(device))
