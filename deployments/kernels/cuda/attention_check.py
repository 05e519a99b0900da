"""Tries Triton's attention kernel against the reference, for the fused and the packed runner."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from deployments.kernels.batch import Batch
from deployments.kernels.cache import BLOCK_TOKENS
from deployments.kernels.cuda import trials
from deployments.kernels.cuda.trials import Chunk
from deployments.kernels.device_batch import DeviceBatch
from deployments.kernels.reference.attention import AttentionOptions, paged_attention
from deployments.kernels.reference.fp8_cache import FP8

Attention = Callable[..., torch.Tensor]
"""A function that does what the reference's `paged_attention` does."""

_TRIAL_WINDOW = 50
"""Short enough for the trials' contexts to outgrow it. The kernel takes any window unchanged."""
_UNSPLIT_DECODE_STEP = (Chunk(5, 1),) * 512
_BOTH_WAYS_ROWS = 5


class AttentionKind(NamedTuple):
    heads: int
    kv_heads: int
    key_dim: int
    value_dim: int
    options: AttentionOptions
    latent: bool = False
    fp8_cache: bool = False


class AttentionInputs(NamedTuple):
    batch: DeviceBatch
    queries: torch.Tensor
    keys: torch.Tensor
    values: torch.Tensor
    options: AttentionOptions


def checked_attention(
    kinds: Iterable[AttentionKind], device: torch.device, dtype: torch.dtype
) -> tuple[Attention, list[str]]:
    """Triton's attention if it passes for every kind. Otherwise the reference, and the reason."""
    reason = trials.reason_for_failure(
        "Attend", lambda: try_attention(triton_attention(), kinds, device, dtype)
    )
    if reason:
        return paged_attention, [reason]
    return triton_attention(), []


def triton_attention() -> Attention:
    """Triton is imported only now, so that a host without it still gets the reference."""
    from deployments.kernels.cuda.triton_attention import paged_attention as in_triton

    return in_triton


@torch.inference_mode()
def try_attention(
    attention: Attention, kinds: Iterable[AttentionKind], device: torch.device, dtype: torch.dtype
) -> None:
    """Raises unless `attention` agrees with the reference, in prefill and in decode steps."""
    steps: list[Sequence[Chunk]] = [trials.MIXED_STEP, trials.DECODE_STEP]
    if device.type != "cpu":  # Triton's interpreter would take minutes.
        steps.append(_UNSPLIT_DECODE_STEP)
    for kind in {_without_sink_values(kind): kind for kind in kinds}.values():
        window = kind.options.window and min(kind.options.window, _TRIAL_WINDOW)
        shortened = kind._replace(options=replace(kind.options, window=window))
        for chunks in steps:
            inputs = random_inputs(shortened, chunks, device, dtype)
            trials.require_close(attention(*inputs), paged_attention(*inputs), dtype)


def _without_sink_values(kind: AttentionKind) -> tuple[AttentionKind, bool]:
    """Layers that differ only in the values of their sinks need only one trial."""
    options = kind.options
    return kind._replace(options=replace(options, sinks=None)), options.sinks is None


def random_inputs(
    kind: AttentionKind, chunks: Sequence[Chunk], device: torch.device, dtype: torch.dtype
) -> AttentionInputs:
    """Every slot that no query may see holds NaN, so that a stray read shows.

    The last rows of each chunk attend both ways, as an image's do.
    """
    batch, sizes = trials.scattered_batch(chunks)
    visible = Batch()
    for index, (start, rows) in enumerate(chunks):
        end = start + rows
        first = max(0, start + 1 - (kind.options.window or end))
        visible.add([0] * (end - first), first, batch.placements[index], logits_at=range(0))
        batch.sees_up_to |= dict.fromkeys(batch.rows_of(index)[-_BOTH_WAYS_ROWS:], end - 1)
    slots = visible.token_slots(windowed=False)
    noise = trials.Noise(device)

    def new_cache(dim: int) -> torch.Tensor:
        shape = (sizes.blocks * BLOCK_TOKENS, kind.kv_heads, dim)
        cache = torch.full(shape, torch.nan, dtype=dtype, device=device)
        cache[slots] = noise((len(slots), kind.kv_heads, dim), dtype)
        return cache.to(FP8) if kind.fp8_cache else cache

    keys = new_cache(kind.key_dim)
    values = keys[:, :, -kind.value_dim :] if kind.latent else new_cache(kind.value_dim)
    queries = noise((len(batch.tokens), kind.heads, kind.key_dim), dtype)
    # The reference rounds its scores to `dtype`, which is harmless only while they are near one.
    queries /= kind.options.scale * kind.options.cache_scales.keys * kind.key_dim**0.5
    return AttentionInputs(trials.on_device(batch, device), queries, keys, values, kind.options)
