"""Sizes a GPU replica's KV cache from the memory that a worst-case step leaves free."""

import gc
import math
from typing import NamedTuple

import torch

from deployments.engine.engine import Engine
from deployments.engine.runners.base import Runner
from deployments.engine.scheduling.chunking import SCORED_TOKEN_COST
from deployments.engine.sequence import SamplingParams, Sequence
from deployments.kernels.types import BLOCK_TOKENS, Batch, OwnState

# This much is set aside for CUDA's context, compiled kernels and fragmentation, none of which
# torch's allocator counts.
_OVERHEAD_BYTES = 768 << 20
_SAFE_SHARE = 0.95


class DoesNotFitError(Exception):
    """The model needs more GPU memory than the replica may use. The message gives the sizes."""


class StepLimits(NamedTuple):
    """The most sequences and tokens in one step, and the longest context of a sequence."""

    sequences: int
    tokens: int
    context: int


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

    def cache_blocks(
        self, runner: Runner, limits: StepLimits, wanted_bytes: int | None = None
    ) -> int:
        """How many blocks the KV cache gets: `wanted_bytes` of them, or else all that fit."""
        peak = self._peak_without_cache(runner, limits)
        step_bytes = max(0, peak - runner.weight_bytes)
        least_cache_bytes = wanted_bytes or runner.block_bytes
        self.require(
            peak + least_cache_bytes,
            f"the weights ({_gib(runner.weight_bytes)}), a step ({_gib(step_bytes)}) "
            f"and the KV cache ({_gib(least_cache_bytes)})",
        )
        cache_bytes = wanted_bytes or self.budget() - peak
        return cache_bytes // runner.block_bytes

    def _peak_without_cache(self, runner: Runner, limits: StepLimits) -> int:
        """Measures the bytes that the weights and a worst-case step take together."""
        _release_unused_memory()
        torch.cuda.reset_peak_memory_stats(self._device)
        try:
            scratch_blocks = run_worst_case(runner, limits)
        except torch.OutOfMemoryError as error:
            raise DoesNotFitError(
                f"out of memory: beside the weights ({_gib(runner.weight_bytes)}), "
                f"a step of {limits.tokens} tokens "
                f"does not fit this replica's {_gib(self.budget())}; "
                "lower max_step_tokens, max_batch_size or max_context"
            ) from error
        peak = torch.cuda.max_memory_reserved(self._device)
        runner.allocate_cache(0)
        _release_unused_memory()
        return peak - scratch_blocks * runner.block_bytes


def run_worst_case(runner: Runner, limits: StepLimits) -> int:
    """Runs the steps that take the most memory. Returns how many cache blocks they allocated."""
    blocks = _run_costliest_sampling(runner, limits)
    _run_end_of_context(runner, limits)
    return blocks


def _run_costliest_sampling(runner: Runner, limits: StepLimits) -> int:
    """Runs a full batch with every costly sampling option. Returns the size of its cache."""
    params = SamplingParams(
        max_tokens=2, top_p=0.9, top_k=50, repetition_penalty=1.1, logprobs=20, score_prompt=True
    )
    # Every sequence samples a token in the same step, and scoring takes the rest of the budget.
    scored_tokens = max(0, limits.tokens - limits.sequences) // SCORED_TOKEN_COST
    scored_each, left_over = divmod(scored_tokens, limits.sequences)
    lengths = [scored_each + 2] * left_over + [scored_each + 1] * (limits.sequences - left_over)
    longest_prompt = max(1, limits.context - params.max_tokens)
    lengths = [min(length, longest_prompt) for length in lengths]
    blocks = limits.sequences * (max(lengths) // BLOCK_TOKENS + 3)
    engine = Engine(runner, blocks, limits.sequences, limits.tokens)
    for length in lengths:
        sequence = Sequence([1] * length, params)
        sequence.allowed = b"\xff" * math.ceil(runner.vocab_size / 8)
        engine.scheduler.add(sequence)
    while not engine.idle:
        for output in engine.step():
            if output.error is None:
                continue
            if output.error.startswith("OutOfMemoryError"):
                raise torch.OutOfMemoryError(output.error)
            raise RuntimeError(output.error)
    return blocks


def _run_end_of_context(runner: Runner, limits: StepLimits) -> None:
    """Runs the largest chunk at the end of the context, where attention takes the most memory."""
    rows = min(limits.tokens, limits.context)
    start = limits.context - rows
    if runner.name == "plain":
        # The plain runner cannot begin in the middle of a sequence.
        start = 0
    block_table = [0] * math.ceil(limits.context / BLOCK_TOKENS)
    batch = Batch()
    batch.add([1] * rows, start, block_table, logits_at=range(0), state=OwnState())
    runner.prepare(batch)()


def _release_unused_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def _gib(size: float) -> str:
    return f"{size / 2**30:.2f} GiB"
