"""A KV cache of FP8 numbers (E4M3), with one scale for each layer's keys and one for its values.

FP8 has three bits of mantissa from 2**-6 up to 448, so a scale need only be about right. The scales
are measured on a sample at load, which serves every checkpoint, whether or not it brings its own.
"""

import math
from typing import NamedTuple

import torch

from deployments.kernels.batch import Batch, Placement
from deployments.kernels.cache import CacheSizes, blocks_for

FP8 = torch.float8_e4m3fn
LARGEST_FP8 = torch.finfo(FP8).max
_SAMPLE_TOKENS = 64
_HEADROOM = 8
"""A number may be this many times the sample's largest before it saturates."""


class CacheScales(NamedTuple):
    """A stored number times its scale is the real one."""

    keys: float
    values: float


UNSCALED = CacheScales(1.0, 1.0)


def sample_step(vocab_size: int) -> tuple[Batch, CacheSizes]:
    """The step on which the scales are measured, and the cache that it fills completely."""
    generator = torch.Generator().manual_seed(0)
    tokens = torch.randint(vocab_size, (_SAMPLE_TOKENS,), generator=generator).tolist()
    table = list(range(blocks_for(_SAMPLE_TOKENS)))
    batch = Batch()
    batch.add(tokens, 0, Placement(table, table, write_slot=0), logits_at=range(0))
    return batch, CacheSizes(len(table), len(table), state_slots=1)


def scale_for(sample: torch.Tensor) -> float:
    """A power of two, so that scaling adds no rounding of its own."""
    largest = float(sample.abs().max())
    if not 0 < largest < math.inf:
        return 1.0
    return math.ldexp(1, math.ceil(math.log2(largest * _HEADROOM / LARGEST_FP8)))


def store(cache: torch.Tensor, slots: torch.Tensor, heads: torch.Tensor, scale: float) -> None:
    """Writes to a cache of any type. torch's own cast would turn too large a number into NaN."""
    if cache.dtype != FP8:
        cache[slots] = heads.to(cache.dtype)
        return
    rounded = (heads.float() / scale).clamp(-LARGEST_FP8, LARGEST_FP8).to(FP8)
    # Not every version of torch can index FP8 tensors.
    cache.view(torch.uint8)[slots] = rounded.view(torch.uint8)


def load(
    cache: torch.Tensor, slots: torch.Tensor, scale: float, dtype: torch.dtype
) -> torch.Tensor:
    """Reads from a cache of any type."""
    if cache.dtype != FP8:
        return cache[slots]
    return (cache.view(torch.uint8)[slots].view(FP8).float() * scale).to(dtype)
