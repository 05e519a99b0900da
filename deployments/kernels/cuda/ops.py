"""The operations that a GPU step is made of.

An operation uses its Triton kernel only after that kernel has matched the torch reference on the
device at hand.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from deployments.kernels import reference
from deployments.kernels.cuda.batch import DeviceBatch, PackedIndices
from deployments.kernels.reference import AttentionOptions, HeadSetup
from deployments.kernels.types import BLOCK_TOKENS, Batch

logger = logging.getLogger(__name__)

Op = Callable[..., torch.Tensor]
Trial = Callable[[Op], list[torch.Tensor]]
"""Runs an operation on fixed inputs, and returns all that it produced or changed."""

_TOLERANCES = {torch.float32: 1e-3, torch.float16: 1e-2, torch.bfloat16: 6e-2}


def _reference_attend(batch: DeviceBatch, *arguments: Any) -> torch.Tensor:
    return batch.reference.attend(*arguments)


@dataclass(frozen=True)
class Ops:
    attend: Op = _reference_attend
    rotate_and_cache: Op = reference.rotate_and_cache
    add_and_normalise: Op = reference.add_and_normalise
    swiglu: Op = reference.swiglu
    name: str = "reference"
    fallbacks: list[str] = field(default_factory=list)
    """Why an operation is the reference although Triton's was wanted."""

    @property
    def can_be_captured(self) -> bool:
        return self.attend is not _reference_attend


def triton_ops() -> Ops:
    from deployments.kernels.cuda import triton_attention, triton_layers

    layers = triton_layers.rotate_and_cache, triton_layers.add_and_normalise, triton_layers.swiglu
    return Ops(triton_attention.attend, *layers, name="triton")


def checked_ops(trials: Mapping[str, Iterable[Trial]], dtype: torch.dtype) -> Ops:
    """Picks Triton's kernel for each operation that passes its trials, else the reference."""
    ops = trusted = Ops()
    fallbacks = []
    for name, cases in trials.items():
        try:
            candidate = getattr(triton_ops(), name)
            for trial in cases:
                for actual, expected in zip(
                    trial(candidate), trial(getattr(trusted, name)), strict=True
                ):
                    torch.testing.assert_close(
                        actual, expected, rtol=_TOLERANCES[dtype], atol=_TOLERANCES[dtype]
                    )
        except (
            Exception
        ) as error:  # a wrong result, no Triton, or a kernel that this GPU cannot compile
            fallbacks.append(
                f"{name}: {type(error).__name__}: {' '.join(str(error).split())[:200]}"
            )
            logger.warning("Using the slower torch reference for %s", fallbacks[-1])
        else:
            ops = replace(ops, name="triton", **{name: candidate})
    return replace(ops, fallbacks=fallbacks)


class Trials:
    """Small random inputs in a model's own shapes."""

    def __init__(self, dtype: torch.dtype, device: torch.device) -> None:
        self._dtype, self._device = dtype, device
        self._generator = torch.Generator().manual_seed(0)

    def random(self, *shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=self._generator).to(self._device, self._dtype)

    def attention(
        self, heads: int, kv_heads: int, key_dim: int, value_dim: int, options: AttentionOptions
    ) -> Iterator[Trial]:
        """A mixed batch, a decode batch that is split, and one too large to be."""
        options = replace(
            options, window=options.window and min(options.window, 50), scale=key_dim**-0.5
        )
        many = [(20, 1)] * (
            256 if self._device.type == "cuda" else 2
        )  # Triton's interpreter is slow
        for chunks in ([(0, 19), (70, 1), (45, 30)], [(150, 1), (0, 1)], many):
            yield self.attention_on(chunks, (heads, kv_heads, key_dim, value_dim), options)

    def attention_on(
        self, chunks: list[tuple[int, int]], shape: tuple[int, ...], options: AttentionOptions
    ) -> Trial:
        """An attention trial over `chunks`, each a pair of a first position and a count of rows.

        Blocks are scattered and unused cache slots hold NaN, so that a stray read shows.
        """
        heads, kv_heads, key_dim, value_dim = shape
        sizes = [-(-(start + rows) // BLOCK_TOKENS) for start, rows in chunks]
        tables = torch.randperm(sum(sizes), generator=self._generator).split(sizes)
        batch, contexts = Batch(), Batch()
        for (start, rows), table in zip(chunks, tables, strict=True):
            batch.add([0] * rows, start, table.tolist(), range(0))
            contexts.add([0] * (start + rows), 0, table.tolist(), range(0))
        written = contexts.slots()
        keys, values = (
            self.random(sum(sizes) * BLOCK_TOKENS, kv_heads, dim) * torch.nan
            for dim in (key_dim, value_dim)
        )
        for cache in (keys, values):
            cache[written] = self.random(len(written), *cache.shape[1:])
        queries = self.random(len(batch.tokens), heads, key_dim)
        return lambda op: [
            op(PackedIndices(batch).to(self._device), queries, keys, values, options)
        ]

    def rotation(self, heads: int, kv_heads: int, dim: int, normed: bool, rotated: bool) -> Trial:
        qkv, angles = self.random(3, (heads + 2 * kv_heads) * dim), self.random(3, dim // 2).float()
        rotations = torch.stack([angles.cos(), angles.sin()], dim=1) if rotated else None
        setup = HeadSetup(rotations, self.random(2, dim) if normed else None, 1e-5)
        slots = torch.tensor([5, 0, 2], dtype=torch.int32, device=self._device)

        def trial(op: Op) -> list[torch.Tensor]:
            keys, values = qkv.new_zeros(2, 6, kv_heads, dim)
            return [op(qkv, keys, values, slots, setup), keys, values]

        return trial

    def norm(self, size: int) -> Trial:
        update, residual, weight = (
            self.random(3, size),
            self.random(3, size).float(),
            self.random(size),
        )
        return lambda op: [op(update, changed := residual.clone(), weight, 1e-5), changed]

    def swiglu(self, size: int) -> Trial:
        gate_up = 3 * self.random(3, 2 * size)
        return lambda op: [op(gate_up)]
