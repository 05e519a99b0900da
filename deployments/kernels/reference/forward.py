"""What a kernel works with during one forward pass on a torch device."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from deployments.kernels.cache import BLOCK_TOKENS, CacheSizes, KeyValueCache, State
from deployments.kernels.device_batch import DeviceBatch
from deployments.kernels.operations import Operation, Value
from deployments.kernels.reference.adapters import AddAdapters
from deployments.kernels.reference.fp8_cache import FP8, UNSCALED, CacheScales
from deployments.kernels.reference.packed import PackedMatrix, multiply_packed
from deployments.kernels.reference.weights import DeviceWeights

PackedMatmul = Callable[[torch.Tensor, PackedMatrix, torch.Tensor | None], torch.Tensor]
"""A linear layer with a quantized matrix, from its source, its matrix and its bias."""


class DeviceCache:
    """The tensors behind a program's caches and states."""

    def __init__(
        self,
        caches: list[KeyValueCache],
        states: list[State],
        sizes: CacheSizes,
        device: torch.device,
        dtype: torch.dtype,
        fp8_scales: Mapping[KeyValueCache, CacheScales] | None = None,
    ) -> None:
        """With `fp8_scales`, the keys and values are FP8 in place of `dtype`."""
        self.scales = fp8_scales or dict.fromkeys(caches, UNSCALED)
        if fp8_scales:
            dtype = FP8
        self.keys: dict[KeyValueCache, torch.Tensor] = {}
        """Each is [token slots, heads, key_dim]."""
        self.values: dict[KeyValueCache, torch.Tensor] = {}
        """Each is [token slots, heads, value_dim]. A latent cache's is a view of its keys."""
        for cache in caches:
            blocks = sizes.window_blocks if cache.window else sizes.blocks
            shape = (blocks * BLOCK_TOKENS, cache.heads)
            keys = torch.empty(*shape, cache.key_dim, dtype=dtype, device=device)
            self.keys[cache] = keys
            if cache.latent:
                self.values[cache] = keys[:, :, -cache.value_dim :]
            else:
                self.values[cache] = keys.new_empty(*shape, cache.value_dim)
        self.states = {
            state: torch.empty(sizes.state_slots, state.floats, dtype=torch.float32, device=device)
            for state in states
        }
        """Each is [slots, floats], in float32."""


@dataclass
class Forward:
    """One forward pass. `forward[value]` is that value's tensor, whose rows may lie apart."""

    batch: DeviceBatch
    weights: DeviceWeights
    cache: DeviceCache
    multiply_packed: PackedMatmul = multiply_packed
    add_adapters: AddAdapters | None = None
    """None if no row has an adapter."""
    results: dict[Operation, torch.Tensor] = field(default_factory=dict)

    def __getitem__(self, value: Value) -> torch.Tensor:
        result = self.results[value.producer]
        if value.width == result.shape[1]:
            return result
        return result[:, value.start : value.start + value.width]

    def strided(self, value: Value | None) -> tuple[torch.Tensor | None, int | None]:
        """The value's tensor and the distance between its rows, as Triton's kernels take them."""
        if value is None:
            return None, None
        tensor = self[value]
        return tensor, tensor.stride(0)


Kernel = Callable[[Any, Forward], torch.Tensor]
"""Computes one kind of operation, and returns its result as [rows, width]."""
Kernels = Mapping[type[Operation], Kernel]
