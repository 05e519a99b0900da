"""The costliest work that a replica's limits allow, which is run at load to measure its memory."""

import math

import torch

from deployments.engine.cache.sizing import StepLimits
from deployments.engine.engine import Engine
from deployments.engine.images.tower import VisionTower
from deployments.engine.runners.base import Runner
from deployments.engine.scheduling.chunking import SCORED_TOKEN_COST
from deployments.engine.sequence import SamplingParams, Sequence
from deployments.kernels.batch import Batch, OwnState, Placement
from deployments.kernels.cache import blocks_for

_PROFILED_REPLY_TOKENS = 2


def blocks_for_sampling(limits: StepLimits) -> int:
    """The KV blocks that `run_costliest_sampling` needs."""
    longest = max(_costliest_prompt_lengths(limits))
    return limits.sequences * (blocks_for(longest + _PROFILED_REPLY_TOKENS) + 1)


def run_costliest_sampling(engine: Engine, limits: StepLimits) -> None:
    """Runs a full batch with every costly sampling option."""
    params = SamplingParams(
        max_tokens=_PROFILED_REPLY_TOKENS,
        top_p=0.9,
        top_k=50,
        repetition_penalty=1.1,
        presence_penalty=0.1,
        logprobs=20,
        score_prompt=True,
    )
    for length in _costliest_prompt_lengths(limits):
        sequence = Sequence([1] * length, params)
        sequence.allowed = b"\xff" * math.ceil(engine.runner.vocab_size / 8)
        engine.scheduler.add(sequence)
    while not engine.idle:
        for output in engine.step():
            if output.error is not None:
                raise _as_exception(output.error)


def working_bytes(runner: Runner, positions: range, own_state: OwnState) -> int:
    """Computes a chunk of one sequence. Returns the memory that it took only while it ran."""
    torch.cuda.reset_peak_memory_stats(runner.device)
    table = [0] * blocks_for(positions.stop)
    placement = Placement(table, table, write_slot=0, own_state=own_state)
    batch = Batch()
    batch.add([1] * len(positions), positions.start, placement, logits_at=range(0))
    runner.prepare(batch)()
    for reason in batch.errors.values():
        raise _as_exception(reason)
    peak = torch.cuda.max_memory_allocated(runner.device)
    return peak - torch.cuda.memory_allocated(runner.device)


def encode_largest_images(tower: VisionTower, context: int) -> None:
    """Encodes two, as a sequence holds one image's features while the next is being encoded."""
    inputs = tower.largest_piece(context)
    held = tower.encode(inputs)
    tower.encode(inputs)
    del held


def _costliest_prompt_lengths(limits: StepLimits) -> list[int]:
    """Every sequence samples a token in the same step, and scoring takes the rest of the budget."""
    scored_tokens = max(0, limits.tokens - limits.sequences) // SCORED_TOKEN_COST
    scored_each, left_over = divmod(scored_tokens, limits.sequences)
    lengths = [scored_each + 2] * left_over + [scored_each + 1] * (limits.sequences - left_over)
    longest_prompt = max(1, limits.context - _PROFILED_REPLY_TOKENS)
    return [min(length, longest_prompt) for length in lengths]


def _as_exception(reason: str) -> Exception:
    """The engine and the plain runner report an error as text that starts with its class."""
    if reason.startswith("OutOfMemoryError"):
        return torch.OutOfMemoryError(reason)
    return RuntimeError(reason)
