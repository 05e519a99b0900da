"""Runs a program on a torch device, one operation after another."""

from collections.abc import Callable

import torch

from deployments.kernels import operations
from deployments.kernels.adapters import AdapterWeights
from deployments.kernels.batch import Batch
from deployments.kernels.cache import CacheSizes, KeyValueCache
from deployments.kernels.device_batch import DeviceBatch, PackedIndices
from deployments.kernels.program import Program
from deployments.kernels.reference import attention, collectives, experts, layers, recurrent
from deployments.kernels.reference.adapters import AdapterSlots
from deployments.kernels.reference.forward import DeviceCache, Forward, Kernels, PackedMatmul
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


class TorchDecoder:
    """Holds a program's weights and cache on a device. It uses the reference kernels."""

    def __init__(
        self,
        program: Program,
        device: torch.device,
        dtype: torch.dtype,
        floats_to_int8: bool = False,
    ) -> None:
        self.program = program
        self.device = device
        self.kernels_name = "reference int8" if floats_to_int8 else "reference"
        self.fallbacks: list[str] = []
        self.weight_bytes = program_bytes(program, dtype, floats_to_int8)
        self.cache_needs = program.cache_needs(lambda cache: _token_bytes(cache, dtype))
        self.adapter_slots = AdapterSlots(0, device, dtype)
        self._kernels = REFERENCE_KERNELS
        self._multiply_packed: PackedMatmul = multiply_packed
        self.weights = DeviceWeights(program, device, dtype, floats_to_int8)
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
        """The reference kernels need none."""

    def prepare(self, batch: Batch) -> Callable[[], torch.Tensor]:
        indices = PackedIndices(batch, self.cache_needs)
        return lambda: self._run(indices.to(self.device))

    @torch.inference_mode()
    def _run(self, batch: DeviceBatch) -> torch.Tensor:
        forward = Forward(batch, self.weights, self._cache, self._multiply_packed)
        if batch.host.has_adapters:
            forward.add_adapters = self.adapter_slots.for_batch(batch)
        for operation in self.program.operations:
            # A kernel that fuses two operations has already left the second one's result.
            if operation not in forward.results:
                forward.results[operation] = self._kernels[type(operation)](operation, forward)
            for finished in self._freed_by[operation]:
                del forward.results[finished]
        return forward.results[self.program.logits]

    def _new_cache(self, sizes: CacheSizes) -> DeviceCache:
        program = self.program
        return DeviceCache(program.caches, program.states, sizes, self.device, self.weights.dtype)


def _token_bytes(cache: KeyValueCache, dtype: torch.dtype) -> int:
    numbers = cache.key_dim if cache.latent else cache.key_dim + cache.value_dim
    return cache.heads * numbers * dtype.itemsize
