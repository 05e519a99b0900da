"""Keeps a replica within its share of a GPU, and gives its cache what the worst case leaves."""

import gc
from collections.abc import Callable

import torch

from deployments.engine import worst_case
from deployments.engine.cache.sizing import StepLimits, divide_memory
from deployments.engine.engine import Engine
from deployments.engine.growing_cache import room_to_grow
from deployments.engine.images.encoder import FEATURE_CACHE_BYTES, ImageEncoder
from deployments.engine.images.tower import VisionTower
from deployments.engine.runners.base import Runner
from deployments.engine.runners.fused import FusedRunner
from deployments.kernels.batch import OwnState
from deployments.kernels.cache import CacheSizes
from deployments.kernels.operations import Project
from deployments.kernels.reference.decoder import TorchDecoder

# This much is set aside for CUDA's context, compiled kernels and fragmentation, none of which
# torch's allocator counts.
_OVERHEAD_BYTES = 768 << 20
_SAFE_SHARE = 0.95
_NEGLIGIBLE_BYTES = 5 << 20
# Adapters can be added at any time, so their room is kept from the cache even if there are none.
_LARGEST_SHARE_FOR_ADAPTERS = 0.1
_PLANNED_RANK = 64


class DoesNotFitError(Exception):
    """The model needs more GPU memory than the replica may use. The message gives the sizes."""


class GpuMemory:
    """Keeps a replica within its fraction of a GPU's memory.

    Ray's fractional GPUs only decide placement and do not divide memory, so each replica has to
    limit itself.
    """

    def __init__(self, device: torch.device, fraction: float) -> None:
        self.device = device
        self._fraction = fraction
        _, self._total = torch.cuda.mem_get_info(device)
        self._share = max(0.0, self._total * fraction - _OVERHEAD_BYTES)
        # Past this limit, torch raises OutOfMemoryError and leaves the neighbours' memory alone.
        torch.cuda.set_per_process_memory_fraction(self._share / self._total, device)

    def budget(self) -> int:
        """How many bytes torch may hold in all.

        The budget is below the replica's share if other processes have taken more than theirs.
        """
        free, _ = torch.cuda.mem_get_info(self.device)
        reachable = free + torch.cuda.memory_reserved(self.device)
        return int(min(self._share, reachable) * _SAFE_SHARE)

    def describe_budget(self) -> str:
        """A clause for an error message."""
        return (
            f"this replica can use {_gib(self.budget())} "
            f"of the GPU's {_gib(self._total)} (num_gpus: {self._fraction:g})"
        )

    def require(self, size: int, what: str) -> None:
        """Raises DoesNotFitError, naming `what`, if `size` bytes are more than the budget."""
        if size > self.budget():
            raise DoesNotFitError(
                f"out of memory: {what} need {_gib(size)}, but {self.describe_budget()}"
            )

    def require_more(self, size: int, what: str) -> None:
        """Like `require`, for bytes that are to join those on the device already."""
        loaded = torch.cuda.memory_allocated(self.device)
        if loaded > _NEGLIGIBLE_BYTES:
            what = f"{what} ({_gib(size)}) and those loaded before them"
        self.require(loaded + size, what)

    def has_room_for(self, work: Callable[[], None]) -> bool:
        """Does the work, and tells whether all that the device then held was within the budget."""
        _release_unused_memory()
        torch.cuda.reset_peak_memory_stats(self.device)
        try:
            work()
        except torch.OutOfMemoryError:
            return False
        return torch.cuda.max_memory_reserved(self.device) <= self.budget()

    def cache_bytes(
        self,
        runner: Runner,
        limits: StepLimits,
        wanted_bytes: int | None = None,
        image_encoder: ImageEncoder | None = None,
    ) -> int:
        """The memory for all kinds of cache together: `wanted_bytes`, or else all that is left.

        The runner, and the encoder's tower, must be on the device already. If the runner has slots
        for adapters, they are limited to the memory that the cache leaves.
        """
        tower = image_encoder.tower if image_encoder else None
        weight_bytes = runner.weight_bytes + (tower.weight_bytes if tower else 0)
        room = wanted_bytes or self.budget() - weight_bytes
        try:
            peak = self._peak_without_cache(runner, limits, room, tower)
            if not runner.abilities.shares_prefixes:
                peak += room_to_grow(runner, limits, self.budget() - peak, wanted_bytes)
                _release_unused_memory()
        except torch.OutOfMemoryError as error:
            image = " and the largest image" if tower else ""
            raise DoesNotFitError(
                f"out of memory: beside the weights ({_gib(weight_bytes)}), "
                f"this replica's {_gib(self.budget())} cannot hold "
                f"a step of {limits.tokens} tokens{image}; "
                "lower max_step_tokens, max_batch_size or max_context"
            ) from error

        parts = f"the weights ({_gib(weight_bytes)}), a step ({_gib(max(0, peak - weight_bytes))})"
        if tower:
            peak += FEATURE_CACHE_BYTES
            parts += f", encoded images ({_gib(FEATURE_CACHE_BYTES)})"
        least_bytes = wanted_bytes or CacheSizes(1, 1, 1).bytes_for(runner.cache_needs)
        self.require(peak + least_bytes, f"{parts} and the KV cache ({_gib(least_bytes)})")
        left = self.budget() - peak
        decoder = runner.decoder if isinstance(runner, FusedRunner) else None
        if not isinstance(decoder, TorchDecoder):
            return wanted_bytes or left
        cache_bytes = wanted_bytes or left - _room_for_adapters(decoder, left)
        decoder.adapter_slots.room = left - cache_bytes
        return cache_bytes

    def _peak_without_cache(
        self, runner: Runner, limits: StepLimits, room: int, tower: VisionTower | None
    ) -> int:
        """Measures what the weights, the graphs, the sampler and a step of each kind take."""
        needs = runner.cache_needs
        shares_prefixes = runner.abilities.shares_prefixes
        # A batch is no larger than the number of recurrent states that `room` can hold.
        slots = divide_memory(max(0, room), needs, limits, shares_prefixes).state_slots
        if needs.state_bytes:
            slots = max(1, slots)
            limits = limits._replace(sequences=min(limits.sequences, slots))
        blocks = worst_case.blocks_for_sampling(limits)
        scratch = CacheSizes(blocks, blocks, slots)

        if shares_prefixes:
            scratch_bytes = self._allocated_for(runner, scratch)
            eager_bytes = self._eager_step_bytes(runner, limits, scratch)
        else:
            # The plain runner's sequences bring their own states. `room_to_grow` has its chunks.
            scratch_bytes = limits.sequences * needs.state_bytes
            eager_bytes = 0

        _release_unused_memory()
        torch.cuda.reset_peak_memory_stats(self.device)
        # An engine captures the graphs and makes the sampler's tables, so it is kept to the end.
        engine = Engine(runner, scratch, limits.sequences, limits.tokens)
        worst_case.run_costliest_sampling(engine, limits)
        if tower:
            worst_case.encode_largest_images(tower, limits.context)
        peak = torch.cuda.max_memory_reserved(self.device)
        del engine
        runner.allocate_cache(CacheSizes(0))
        _release_unused_memory()
        return peak + eager_bytes - scratch_bytes

    def _eager_step_bytes(self, runner: Runner, limits: StepLimits, scratch: CacheSizes) -> int:
        """The working memory of the largest chunk at the end of the context, without a graph.

        Some steps have no graph, such as those with an image, and cannot use the graphs' memory.
        """
        runner.allocate_cache(scratch)
        positions = range(max(0, limits.context - limits.tokens), limits.context)
        return worst_case.working_bytes(runner, positions, OwnState())

    def _allocated_for(self, runner: Runner, sizes: CacheSizes) -> int:
        """What a cache takes when it is made."""
        runner.allocate_cache(sizes)
        with_cache = torch.cuda.memory_allocated(self.device)
        runner.allocate_cache(CacheSizes(0))
        return with_cache - torch.cuda.memory_allocated(self.device)


def _room_for_adapters(decoder: TorchDecoder, left: int) -> int:
    """Enough to fill every slot with an adapter of all linear layers, or else a share of `left`."""
    linears = [each.linear for each in decoder.program.operations if isinstance(each, Project)]
    numbers = sum(len(each.origins) * each.inputs + each.outputs for each in linears)
    adapter_bytes = _PLANNED_RANK * numbers * decoder.weights.dtype.itemsize
    return min(decoder.adapter_slots.count * adapter_bytes, int(left * _LARGEST_SHARE_FOR_ADAPTERS))


def _release_unused_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def _gib(size: float) -> str:
    return f"{size / 2**30:.2f} GiB"
