"""Runs a program on a torch device, one operation after another."""

from collections.abc import Callable

import torch

from deployments.kernels import operations
from deployments.kernels.adapters import AdapterWeights
from deployments.kernels.batch import Batch
from deployments.kernels.cache import CacheSizes, KeyValueCache
from deployments.kernels.device_batch import DeviceBatch, PackedIndices
from deployments.kernels.device_tables import DeviceTables
from deployments.kernels.program import Program
from deployments.kernels.reference import attention, collectives, experts, layers, recurrent
from deployments.kernels.reference.adapters import AdapterSlots
from deployments.kernels.reference.forward import DeviceCache, Forward, Kernels, PackedMatmul
from deployments.kernels.reference.fp8_cache import (
    FP8,
    UNSCALED,
    CacheScales,
    sample_step,
    scale_for,
)
from deployments.kernels.reference.packed import multiply_packed
from deployments.kernels.reference.weights import DeviceWeights, program_bytes

REFERENCE_KERNELS: Kernels = {
    operations.Embed: layers.embed,
    operations.Normalise: layers.normalise,
    operations.Add: layers.add,
    operations.Activate: layers.activate,
    operations.Join: layers.join,
    operations.Project: layers.project,
    operations.ProjectHeads: layers.project_heads,
    operations.Rotations: layers.rotations,
    operations.PrepareHeads: attention.prepare_heads,
    operations.Attend: attention.attend,
    operations.MixExperts: experts.mix_experts,
    operations.Convolve: recurrent.convolve,
    operations.Scan: recurrent.scan,
    operations.SumRanks: collectives.sum_ranks,
    operations.JoinRanks: collectives.join_ranks,
    operations.Logits: layers.logits,
}
_USING_THE_CACHE = (operations.PrepareHeads, operations.Attend)


class TorchDecoder:
    """Holds a program's weights and cache on a device. It uses the reference kernels."""

    def __init__(
        self,
        program: Program,
        device: torch.device,
        dtype: torch.dtype,
        floats_to_int8: bool = False,
        fp8_cache: bool = False,
    ) -> None:
        self.program = program
        self.device = device
        self.kernels_name = "reference int8" if floats_to_int8 else "reference"
        self.fallbacks: list[str] = []
        self.weight_bytes = program_bytes(program, dtype, floats_to_int8)
        self.fp8_cache = fp8_cache
        cache_dtype = FP8 if fp8_cache else dtype
        self.cache_needs = program.cache_needs(lambda cache: _token_bytes(cache, cache_dtype))
        self.adapter_slots = AdapterSlots(0, device, dtype)
        self._kernels = REFERENCE_KERNELS
        self._multiply_packed: PackedMatmul = multiply_packed
        self.weights = DeviceWeights(program, device, dtype, floats_to_int8)
        self.tables = DeviceTables(device)
        self._fp8_scales = dict.fromkeys(program.caches if fp8_cache else [], UNSCALED)
        """Every cache that is allocated shares this dictionary."""
        self._has_measured_scales = False
        self._cache = self._new_cache(CacheSizes(0))
        self._freed_by = {each: program.results_freed_by(each) for each in program.operations}

    def reserve_adapter_slots(self, count: int) -> None:
        """Comes before `warm_up`. An empty slot takes no memory."""
        self.adapter_slots = AdapterSlots(count, self.device, self.weights.dtype)

    def load_adapter(self, slot: int, weights: AdapterWeights) -> int:
        """Returns the bytes that the slot now holds. Steps may run meanwhile, with other slots."""
        return self.adapter_slots.load(slot, weights)

    def allocate_cache(self, sizes: CacheSizes) -> None:
        # The old cache goes first, so that the two are never held together.
        self._cache = self._new_cache(CacheSizes(0))
        self._cache = self._new_cache(sizes)

    def warm_up(self, max_sequences: int) -> None:
        """Comes before the first step. The first call measures the scales of an FP8 cache."""
        if self.fp8_cache and not self._has_measured_scales:
            self._fp8_scales.update(self._measure_scales())
            self._has_measured_scales = True

    def prepare(self, batch: Batch) -> Callable[[], torch.Tensor]:
        indices = PackedIndices(batch, self.cache_needs, self.tables)
        return lambda: self.run(indices.to(self.device))

    def run(self, batch: DeviceBatch) -> torch.Tensor:
        return self.run_head(batch, self.run_layers(batch))

    @torch.inference_mode()
    def run_layers(self, batch: DeviceBatch) -> torch.Tensor:
        """Runs all but the head, and returns the result that the head reads."""
        return self._run_layers(self._forward(batch, self._cache), self._kernels)

    @torch.inference_mode()
    def run_head(self, batch: DeviceBatch, hidden: torch.Tensor) -> torch.Tensor:
        head = self.program.logits
        forward = self._forward(batch, self._cache)
        forward.results[head.source.producer] = hidden
        return self._kernels[type(head)](head, forward)

    def _forward(self, batch: DeviceBatch, cache: DeviceCache) -> Forward:
        forward = Forward(batch, self.weights, cache, self._multiply_packed)
        if batch.host.has_adapters:
            forward.add_adapters = self.adapter_slots.for_batch(batch)
        return forward

    def _run_layers(self, forward: Forward, kernels: Kernels) -> torch.Tensor:
        for operation in self.program.operations[:-1]:
            # A kernel that fuses two operations has already left the second one's result.
            if operation not in forward.results:
                forward.results[operation] = kernels[type(operation)](operation, forward)
            for finished in self._freed_by[operation]:
                del forward.results[finished]
        return forward.results[self.program.logits.source.producer]

    @torch.inference_mode()
    def _measure_scales(self) -> dict[KeyValueCache, CacheScales]:
        """Runs a sample with a cache of floats, and sees how large its numbers get."""
        program = self.program
        batch, sizes = sample_step(program.vocab_size)
        cache = DeviceCache(program.caches, program.states, sizes, self.device, self.weights.dtype)
        forward = self._forward(PackedIndices(batch, self.cache_needs).to(self.device), cache)
        # Faster kernels have been tried only with the FP8 cache.
        on_floats: Kernels = {kind: REFERENCE_KERNELS[kind] for kind in _USING_THE_CACHE}
        self._run_layers(forward, {**self._kernels, **on_floats})
        scales = {}
        for each in program.caches:
            key_scale = scale_for(cache.keys[each])
            value_scale = key_scale if each.latent else scale_for(cache.values[each])
            scales[each] = CacheScales(key_scale, value_scale)
        return scales

    def _new_cache(self, sizes: CacheSizes) -> DeviceCache:
        program = self.program
        dtype = self.weights.dtype
        scales = self._fp8_scales
        return DeviceCache(program.caches, program.states, sizes, self.device, dtype, scales)


def _token_bytes(cache: KeyValueCache, dtype: torch.dtype) -> int:
    numbers = cache.key_dim if cache.latent else cache.key_dim + cache.value_dim
    return cache.heads * numbers * dtype.itemsize
