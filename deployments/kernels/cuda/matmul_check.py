"""The trials of the quantized matmul, which `Project` and `Logits` share."""

from collections.abc import Sequence
from functools import partial

import torch

from deployments.kernels import operations
from deployments.kernels.adapters import matrix_of
from deployments.kernels.cuda import trials
from deployments.kernels.reference.forward import PackedMatmul
from deployments.kernels.reference.packed import PackedMatrix, multiply_packed
from deployments.kernels.reference.weights import DeviceWeights

Product = operations.Project | operations.Logits


def triton_matmul() -> PackedMatmul:
    from deployments.kernels.cuda import triton_matmul

    return triton_matmul.multiply_packed


def checked_matmul(
    examples: Sequence[Product], weights: DeviceWeights
) -> tuple[PackedMatmul, list[str]]:
    """Triton's matmul if it passes its trials, or else the reference and the reason."""
    packed = [each for each in examples if _is_packed(each, weights)]
    if not packed:
        return multiply_packed, []
    if reason := trials.reason_for_failure("Quantized matmul", partial(_try, packed, weights)):
        return multiply_packed, [reason]
    return triton_matmul(), []


def _is_packed(operation: Product, weights: DeviceWeights) -> bool:
    return isinstance(weights.matrix(matrix_of(operation)).weight, PackedMatrix)


@torch.inference_mode()
def _try(examples: Sequence[Product], weights: DeviceWeights) -> None:
    from deployments.kernels.cuda.triton_matmul import ROWS_FOR_EACH_TILING

    for operation in examples:
        linear = matrix_of(operation)
        matrix, bias = weights.matrix(linear)
        assert isinstance(matrix, PackedMatrix)
        for rows in ROWS_FOR_EACH_TILING:
            forward = trials.random_forward(operation, weights, [trials.Chunk(0, rows)])
            source = forward[operation.source].to(weights.dtype)
            actual = triton_matmul()(source, matrix, bias)
            expected = multiply_packed(source, matrix, bias)
            # All rows are measured as one, since a matrix may have a single output.
            precision = trials.precision_of([linear], weights)
            trials.require_close(actual.view(1, -1), expected.view(1, -1), precision)
