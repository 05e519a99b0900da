"""Random adapters and quantized models, which are quick to make at real sizes."""

from functools import cache

import torch
from transformers import AutoModelForCausalLM

from deployments.engine.models.families import describe
from deployments.engine.models.tensors import Tensors
from deployments.kernels.adapters import LowRank
from deployments.kernels.operations import Project
from deployments.kernels.weights import QuantizedWeight, Weight, stack
from tests.support import encodings

_DISTINCT_ROWS = 256


def random_adapter(program, rank):
    """It changes every module that has become part of a `Project`."""
    adapter = {}
    for operation in program.operations:
        if isinstance(operation, Project) and operation.linear.origins:
            inputs = operation.linear.inputs
            adapter[operation] = tuple(
                LowRank(
                    down=torch.randn(rank, inputs) * inputs**-0.5,
                    up=torch.randn(len(origin.rows), rank),
                    scale=0.1 * rank**-0.5,
                    start=origin.start,
                )
                for origin in operation.linear.origins
            )
    return adapter


def quantized_program(config, encoding):
    """Each matrix repeats a few random rows, so that the host holds almost nothing."""

    @cache
    def some_rows(inputs):
        shape = (_DISTINCT_ROWS, inputs)
        weight, _ = encodings.random_matrix(shape, encoding, torch.default_generator)
        rows = weight.read_rows(torch.arange(_DISTINCT_ROWS))
        # Smaller weights keep a wide layer's results within the range of float16.
        for by_group in (rows.scales, rows.offsets):
            if by_group is not None:
                by_group.div_(8)
        return rows

    def weight_of(shape):
        if len(shape) == 1:
            return Weight(shape, lambda: torch.ones(shape))
        if len(shape) == 3:
            return stack([weight_of(shape[1:])] * shape[0])
        rows = some_rows(shape[1])
        return QuantizedWeight(
            shape, encoding=encoding, read_rows=lambda indices: rows[indices % _DISTINCT_ROWS]
        )

    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    weights = {name: weight_of(tuple(each.shape)) for name, each in model.state_dict().items()}
    return describe(config, Tensors.of(weights))
