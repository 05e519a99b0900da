"""Sizes a GPU replica's KV cache from what a worst-case step leaves of its share of the device."""

import gc
from typing import NamedTuple

import torch

from deployments.engine.engine import Engine
from deployments.engine.runners.base import Runner
from deployments.engine.sequence import SamplingParams, Sequence
from deployments.kernels.types import BLOCK_TOKENS, Batch, OwnState

# CUDA's context, compiled kernels and fragmentation, none of which torch's allocator counts.
_OVERHEAD_BYTES = 768 << 20
_SAFE_SHARE = 0.95


class DoesNotFitError(Exception):
    """The message gives the sizes."""


class StepLimits(NamedTuple):
    sequences: int
    tokens: int
    context: int


def _gib(size: float) -> str:
    return f"{size / 2**30:.2f} GiB"


class GpuMemory:
    """Ray's fractional GPUs do not divide memory, so each replica keeps to its fraction by itself."""

    def __init__(self, device: torch.device, fraction: float) -> None:
        self._device = device
        self._fraction = fraction
        self._total = torch.cuda.mem_get_info(device)[1]
        torch.cuda.set_per_process_memory_fraction(float(fraction), device)

    def budget(self) -> int:
        """What torch may hold in all. Less than the share if other processes have taken more than theirs."""
        reachable = torch.cuda.mem_get_info(self._device)[0] + torch.cuda.memory_reserved(
            self._device
        )
        return int(min(self._total * self._fraction - _OVERHEAD_BYTES, reachable) * _SAFE_SHARE)

    def require(self, size: int, what: str) -> None:
        if size > self.budget():
            raise DoesNotFitError(
                f"out of memory: {what} need {_gib(size)}, but this replica can use {_gib(max(0, self.budget()))} "
                f"of the GPU's {_gib(self._total)} (num_gpus: {self._fraction:g})"
            )

    def cache_blocks(
        self, runner: Runner, limits: StepLimits, wanted_bytes: int | None = None
    ) -> int:
        self._release()
        torch.cuda.reset_peak_memory_stats(self._device)
        try:
            scratch_blocks = run_worst_case(runner, limits)
        except torch.OutOfMemoryError as error:
            raise DoesNotFitError(
                f"out of memory: beside the weights ({_gib(runner.weight_bytes)}), a step of {limits.tokens} tokens "
                f"does not fit this replica's {_gib(self.budget())}; "
                "lower max_step_tokens, max_batch_size or max_context"
            ) from error
        peak = torch.cuda.max_memory_reserved(self._device) - scratch_blocks * runner.block_bytes
        runner.allocate_cache(0)
        self._release()
        cache = wanted_bytes or runner.block_bytes
        working = max(0, peak - runner.weight_bytes)
        parts = f"the weights ({_gib(runner.weight_bytes)}), a step ({_gib(working)}) and the KV cache ({_gib(cache)})"
        self.require(peak + cache, parts)
        return (wanted_bytes or self.budget() - peak) // runner.block_bytes

    def _release(self) -> None:
        gc.collect()
        torch.cuda.empty_cache()


def run_worst_case(runner: Runner, limits: StepLimits) -> int:
    """A full step with every costly option, then a chunk at the end of the context. Returns the blocks it used."""
    length = max(1, min(limits.tokens // limits.sequences, limits.context - 2))
    blocks = limits.sequences * (length // BLOCK_TOKENS + 3)
    engine = Engine(runner, blocks, limits.sequences, limits.tokens)
    params = SamplingParams(
        2, top_p=0.9, top_k=50, repetition_penalty=1.1, logprobs=20, score_prompt=True
    )
    for _ in range(limits.sequences):
        sequence = Sequence([1] * length, params)
        sequence.allowed = b"\xff" * -(-runner.vocab_size // 8)
        engine.scheduler.add(sequence)
    while not engine.idle:
        for output in engine.step():
            if output.error:
                kind = (
                    torch.OutOfMemoryError
                    if output.error.startswith("OutOfMemoryError")
                    else RuntimeError
                )
                raise kind(output.error)
    rows, batch = min(limits.tokens, limits.context), Batch()
    start = (
        0 if runner.name == "plain" else limits.context - rows
    )  # that runner cannot begin in the middle
    batch.add([1] * rows, start, [0] * -(-limits.context // BLOCK_TOKENS), range(0), OwnState())
    runner.prepare(batch)()
    return blocks
