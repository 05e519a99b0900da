"""Single operations with random matrices, for the tests of the kernels."""

import torch

from deployments.kernels import operations
from deployments.kernels.cuda import selection
from deployments.kernels.program import Program
from deployments.kernels.reference.weights import DeviceWeights
from deployments.kernels.weights import Linear, Weight


def linear(outputs, inputs, has_bias=False):
    matrix = torch.randn(outputs, inputs) * inputs**-0.5
    return Linear(
        Weight((outputs, inputs), lambda: matrix), torch.randn(outputs) if has_bias else None
    )


def inputs(*widths):
    """Values that lie side by side in one result, so that their rows lie apart."""
    return operations.Embed(linear(1, sum(widths) + 3)).output.split(3, *widths)[1:]


def program_ending_in(operation):
    return Program(operations.Logits(operation.output, linear(1, operation.width)))


def kernel_and_weights(operation, device, last=None, dtype=torch.float32):
    program = program_ending_in(last or operation)
    kernel = selection.triton_kernels(program)[type(operation)]
    return kernel, DeviceWeights(program, device, dtype)
