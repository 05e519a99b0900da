"""The trials of the kernels that add adapters."""

from functools import partial

import torch

from deployments.kernels.adapters import Adaptable, LowRank, adaptable_operations, matrix_of
from deployments.kernels.batch import NO_ADAPTER
from deployments.kernels.cuda import trials
from deployments.kernels.cuda.selection import product_examples
from deployments.kernels.operations import Embed, Logits
from deployments.kernels.program import Program
from deployments.kernels.reference.adapters import AdapterSlots
from deployments.kernels.reference.weights import DeviceWeights

_RANKS = (3, 20)
_MOST_OUTPUTS = 300
"""A pair of this width spans tiles. A wider one would only take longer to make."""


def triton_slots(count: int, program: Program, weights: DeviceWeights) -> AdapterSlots:
    from deployments.kernels.cuda.triton_adapter_slots import TritonAdapterSlots

    return TritonAdapterSlots(count, weights.device, weights.dtype, adaptable_operations(program))


def checked_adapter_slots(
    count: int, program: Program, weights: DeviceWeights
) -> tuple[AdapterSlots, list[str]]:
    """Empty slots with Triton's kernels, or else with the reference's and the reason."""
    if reason := trials.reason_for_failure("Adapters", partial(_try, count, program, weights)):
        return AdapterSlots(count, weights.device, weights.dtype), [reason]
    return triton_slots(count, program, weights), []


@torch.inference_mode()
def _try(count: int, program: Program, weights: DeviceWeights) -> None:
    from deployments.kernels.cuda.triton_adapters import MOST_ROWS_TO_SPLIT

    examples: list[Adaptable] = [each for each in program.operations if isinstance(each, Embed)]
    examples += product_examples(program, weights)
    slots = triton_slots(count, program, weights)
    slots.load(count - 1, {each: _random_pairs(each) for each in examples})
    for operation in examples:
        _try_operation(slots, operation, weights, base_rows=1)
        # So many logits could take more memory than any step of this replica.
        if not isinstance(operation, Logits):
            _try_operation(slots, operation, weights, base_rows=MOST_ROWS_TO_SPLIT)


def _random_pairs(operation: Adaptable) -> tuple[LowRank, ...]:
    """Pairs of different ranks, for the first outputs and for the last."""
    outputs, inputs = matrix_of(operation).weight.shape
    noise = trials.Noise(torch.device("cpu"))
    width = min(_MOST_OUTPUTS, (outputs + 1) // 2)
    pairs = []
    for rank, start in zip(_RANKS, sorted({0, outputs - width}), strict=False):
        down = noise((rank, inputs), torch.float32) * inputs**-0.5
        pairs.append(LowRank(down, noise((width, rank), torch.float32), rank**-0.5, start))
    return tuple(pairs)


def _try_operation(
    slots: AdapterSlots, operation: Adaptable, weights: DeviceWeights, base_rows: int
) -> None:
    """The rows of the base come first, and then those of the adapter in the last slot."""
    forward = trials.random_forward(
        operation, weights, [trials.Chunk(0, base_rows), trials.Chunk(0, 19)]
    )
    host = forward.batch.host
    rows = len(host.tokens)
    host.adapters = [NO_ADAPTER, slots.count - 1]
    host.tokens = [row % matrix_of(operation).outputs for row in range(rows)]
    host.logit_rows = list(reversed(range(rows)))
    batch = trials.on_device(host, weights.device)
    if isinstance(operation, Embed):
        source = batch.tokens
    elif isinstance(operation, Logits):
        source = forward[operation.source].contiguous()
    else:
        source = forward[operation.source]
    width = operation.width if isinstance(operation, Embed) else matrix_of(operation).outputs
    actual = source.new_ones(rows, width, dtype=trials.result_dtype(operation, weights.dtype))
    expected = actual.clone()
    slots.for_batch(batch)(operation, source, actual)
    AdapterSlots.for_batch(slots, batch)(operation, source, expected)
    trials.require_close(actual.view(1, -1), expected.view(1, -1), weights.dtype)
