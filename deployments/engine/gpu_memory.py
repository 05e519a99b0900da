"""Sizes a GPU replica's cache from the memory that a worst-case step leaves free."""

import gc
import math

import torch

from deployments.engine.cache.sizing import StepLimits, divide_memory
from deployments.engine.engine import Engine
from deployments.engine.images.encoder import FEATURE_CACHE_BYTES, ImageEncoder
from deployments.engine.images.tower import VisionTower
from deployments.engine.runners.base import Runner
from deployments.engine.runners.fused import FusedRunner
from deployments.engine.scheduling.chunking import SCORED_TOKEN_COST
from deployments.engine.sequence import SamplingParams, Sequence
from deployments.kernels.batch import Batch, OwnState, Placement
from deployments.kernels.cache import CacheSizes, blocks_for
from deployments.kernels.operations import Project
from deployments.kernels.reference.decoder import TorchDecoder

# This much is set aside for CUDA's context, compiled kernels and fragmentation, none of which
# torch's allocator counts.
_OVERHEAD_BYTES = 768 << 20
_SAFE_SHARE = 0.95
_PROFILED_REPLY_TOKENS = 2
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
        self._device = device
        self._fraction = fraction
        _, self._total = torch.cuda.mem_get_info(device)
        torch.cuda.set_per_process_memory_fraction(float(fraction), device)

    def budget(self) -> int:
        """How many bytes torch may hold in all.

        The budget is below the replica's share if other processes have taken more than theirs.
        """
        free, _ = torch.cuda.mem_get_info(self._device)
        reachable = free + torch.cuda.memory_reserved(self._device)
        share = self._total * self._fraction - _OVERHEAD_BYTES
        return int(min(share, reachable) * _SAFE_SHARE)

    def require(self, size: int, what: str) -> None:
        """Raises DoesNotFitError, naming `what`, if `size` bytes are more than the budget."""
        budget = self.budget()
        if size > budget:
            raise DoesNotFitError(
                f"out of memory: {what} need {_gib(size)}, "
                f"but this replica can use {_gib(max(0, budget))} "
                f"of the GPU's {_gib(self._total)} (num_gpus: {self._fraction:g})"
            )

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
        """Measures the bytes that the weights, a worst-case step and an image take together."""
        # A batch is no larger than the number of recurrent states that `room` can hold.
        slots = divide_memory(max(0, room), runner.cache_needs, limits).state_slots
        if runner.cache_needs.state_bytes:
            slots = max(1, slots)
            limits = limits._replace(sequences=min(limits.sequences, slots))
        lengths = _costliest_prompt_lengths(limits)
        blocks = limits.sequences * (blocks_for(max(lengths) + _PROFILED_REPLY_TOKENS) + 1)
        scratch = CacheSizes(blocks, blocks, slots)
        scratch_bytes = self._allocated_for(runner, scratch)

        _release_unused_memory()
        torch.cuda.reset_peak_memory_stats(self._device)
        _run_costliest_sampling(Engine(runner, scratch, limits.sequences, limits.tokens), lengths)
        _run_end_of_context(runner, limits)
        if tower:
            _encode_largest_images(tower, limits.context)
        peak = torch.cuda.max_memory_reserved(self._device)
        runner.allocate_cache(CacheSizes(0))
        _release_unused_memory()
        return peak - scratch_bytes

    def _allocated_for(self, runner: Runner, sizes: CacheSizes) -> int:
        """What a cache takes when it is made. The plain runner's takes nothing until it is used."""
        runner.allocate_cache(sizes)
        with_cache = torch.cuda.memory_allocated(self._device)
        runner.allocate_cache(CacheSizes(0))
        return with_cache - torch.cuda.memory_allocated(self._device)


def _room_for_adapters(decoder: TorchDecoder, left: int) -> int:
    """Enough to fill every slot with an adapter of all linear layers, or else a share of `left`."""
    linears = [each.linear for each in decoder.program.operations if isinstance(each, Project)]
    numbers = sum(len(each.origins) * each.inputs + each.outputs for each in linears)
    adapter_bytes = _PLANNED_RANK * numbers * decoder.weights.dtype.itemsize
    return min(decoder.adapter_slots.count * adapter_bytes, int(left * _LARGEST_SHARE_FOR_ADAPTERS))


def _costliest_prompt_lengths(limits: StepLimits) -> list[int]:
    """Every sequence samples a token in the same step, and scoring takes the rest of the budget."""
    scored_tokens = max(0, limits.tokens - limits.sequences) // SCORED_TOKEN_COST
    scored_each, left_over = divmod(scored_tokens, limits.sequences)
    lengths = [scored_each + 2] * left_over + [scored_each + 1] * (limits.sequences - left_over)
    longest_prompt = max(1, limits.context - _PROFILED_REPLY_TOKENS)
    return [min(length, longest_prompt) for length in lengths]


def _run_costliest_sampling(engine: Engine, prompt_lengths: list[int]) -> None:
    """Runs a full batch with every costly sampling option."""
    params = SamplingParams(
        max_tokens=_PROFILED_REPLY_TOKENS,
        top_p=0.9,
        top_k=50,
        repetition_penalty=1.1,
        logprobs=20,
        score_prompt=True,
    )
    for length in prompt_lengths:
        sequence = Sequence([1] * length, params)
        sequence.allowed = b"\xff" * math.ceil(engine.runner.vocab_size / 8)
        engine.scheduler.add(sequence)
    while not engine.idle:
        for output in engine.step():
            if output.error is None:
                continue
            if output.error.startswith("OutOfMemoryError"):
                raise torch.OutOfMemoryError(output.error)
            raise RuntimeError(output.error)


def _run_end_of_context(runner: Runner, limits: StepLimits) -> None:
    """Runs the largest chunk at the end of the context, where attention takes the most memory."""
    rows = min(limits.tokens, limits.context)
    # Only a runner that shares prefixes can begin in the middle of a sequence.
    start = limits.context - rows if runner.abilities.shares_prefixes else 0
    table = [0] * blocks_for(limits.context)
    placement = Placement(table, table, write_slot=0, own_state=OwnState())
    batch = Batch()
    batch.add([1] * rows, start, placement, logits_at=range(0))
    runner.prepare(batch)()
    for reason in batch.errors.values():
        if reason.startswith("OutOfMemoryError"):
            raise torch.OutOfMemoryError(reason)


def _encode_largest_images(tower: VisionTower, context: int) -> None:
    """Encodes two, as a sequence holds one image's features while the next is being encoded."""
    inputs = tower.largest_piece(context)
    held = tower.encode(inputs)
    tower.encode(inputs)
    del held


def _release_unused_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def _gib(size: float) -> str:
    return f"{size / 2**30:.2f} GiB"
