"""Finds the longest input and the largest batch that an encoder's share of a GPU can compute."""

import logging
import math
from typing import NamedTuple

import torch

from deployments.config import ModelConfig
from deployments.engine.encoder import MOST_BATCH_INPUTS, Forward
from deployments.engine.gpu_memory import GpuMemory
from deployments.model.checkpoint.errors import LoadError

logger = logging.getLogger(__name__)

_SHORTEST_USEFUL_CONTEXT = 128


class EncoderLimits(NamedTuple):
    """The most tokens in one input, and in one batch with its padding."""

    context: int
    batch_tokens: int


def fit_limits(
    config: ModelConfig, gpu: GpuMemory, forward: Forward, wanted: EncoderLimits, token_id: int
) -> EncoderLimits:
    """Halves each limit until the costliest batches fit. One that the operator set is not cut."""

    def fits(inputs: int, length: int) -> bool:
        return gpu.has_room_for(lambda: _run_batch(forward, inputs, length, token_id))

    context = wanted.context
    while not fits(1, context):
        if config.max_context or context < 2 * _SHORTEST_USEFUL_CONTEXT:
            raise _does_not_fit(gpu, f"an input of {context} tokens", "max_context")
        context //= 2

    batch_tokens = wanted.batch_tokens
    while not all(fits(*shape) for shape in _costliest_shapes(context, batch_tokens)):
        if config.max_step_tokens:
            raise _does_not_fit(gpu, f"a batch of {batch_tokens} tokens", "max_step_tokens")
        batch_tokens //= 2

    limits = EncoderLimits(context, batch_tokens)
    if limits != wanted:
        logger.warning(
            "%s is limited to inputs of %d tokens and batches of %d, as its share of the GPU has "
            "no room for more. A larger num_gpus raises that.",
            config.name,
            *limits,
        )
    return limits


def _costliest_shapes(context: int, batch_tokens: int) -> list[tuple[int, int]]:
    """The inputs and length of two full batches: that of the longest inputs, and that of the most.

    A batch of one input is left out, as it is no costlier than the longest input.
    """
    if batch_tokens < 2:
        return []
    longest = min(context, batch_tokens // 2)
    shortest = min(longest, math.ceil(batch_tokens / MOST_BATCH_INPUTS))
    # Rounding up makes these at least as costly as any batch that the engine can form.
    return [(math.ceil(batch_tokens / length), length) for length in (longest, shortest)]


@torch.inference_mode()
def _run_batch(forward: Forward, inputs: int, length: int, token_id: int) -> None:
    mask = torch.ones(inputs, length, dtype=torch.long)
    if length > 1:
        # A batch with padding needs a mask for attention, which can be its largest tensor.
        mask[1:, -1] = 0
    token_ids = torch.full_like(mask, token_id)
    token_types = torch.zeros_like(mask)
    forward({"input_ids": token_ids, "token_type_ids": token_types, "attention_mask": mask})


def _does_not_fit(gpu: GpuMemory, what: str, setting: str) -> LoadError:
    return LoadError(
        f"out of memory: {what} does not fit beside the weights, as {gpu.describe_budget()}; "
        f"lower {setting}, or raise num_gpus"
    )
