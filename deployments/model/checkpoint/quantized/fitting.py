"""Compares a checkpoint's quantized matrices with the model that its config describes."""

import re
from collections.abc import Mapping

from deployments.engine.models.tensors import Tensors
from deployments.kernels.weights import QuantizedWeight
from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.tensors import describe_wrong_shape, name_some

Shapes = Mapping[str, tuple[int, ...]]
"""The shape of each of the model's tensors, by its plain name."""

_EXPERT_NUMBER = re.compile(r"(?<=\.experts\.)\d+")


def require_model_shapes(tensors: Tensors, expected: Shapes) -> None:
    """Names a misshapen matrix. A description could only tell that two sizes do not fit."""
    misshapen = []
    first_experts: dict[str, str] = {}
    for name, weight in _quantized_matrices(tensors).items():
        if name in expected and weight.shape != expected[name]:
            misshapen.append(describe_wrong_shape(name, weight.shape, expected[name]))
        # The model has its experts under other names, so they are compared with each other.
        first = first_experts.setdefault(_EXPERT_NUMBER.sub("", name), name)
        first_shape = tensors.by_name[first].shape
        if weight.shape != first_shape:
            misshapen.append(f"{describe_wrong_shape(name, weight.shape, first_shape)} or {first}")
    if misshapen:
        raise LoadError(f"the shape is wrong for {name_some(misshapen)}")


def ignore_filler_biases(tensors: Tensors, expected: Shapes) -> None:
    """AutoGPTQ gives every matrix a bias, which is all zeros where the model has none."""
    for name in _quantized_matrices(tensors):
        bias = name.removesuffix("weight") + "bias"
        if tensors.has(bias) and bias not in expected and not tensors.by_name[bias].read().any():
            tensors.ignore(bias)


def _quantized_matrices(tensors: Tensors) -> dict[str, QuantizedWeight]:
    weights = tensors.by_name.items()
    return {name: weight for name, weight in weights if isinstance(weight, QuantizedWeight)}
