"""The simplest blocks of a model: its two ends, linear layers and MLPs."""

from typing import Any

import torch

from deployments.engine.models.errors import UnsupportedModelError
from deployments.engine.models.tensors import Tensors
from deployments.kernels.operations import Activate, Activation, Project, Value
from deployments.kernels.weights import Linear, QuantizedWeight, merge, stored_alike

# transformers has several names for some functions.
_ACTIVATIONS = {
    "silu": Activation("silu"),
    "swish": Activation("silu"),
    "gelu_pytorch_tanh": Activation("gelu_tanh"),
    "gelu_new": Activation("gelu_tanh"),
    "relu2": Activation("relu2"),
}


def activation_named(name: str) -> Activation:
    if name not in _ACTIVATIONS:
        raise UnsupportedModelError(f"its activation is {name}")
    return _ACTIVATIONS[name]


def output_matrix(config: Any, tensors: Tensors, embedding: Linear) -> Linear:
    """The embedding itself if the two are tied, so that they are held only once."""
    if not config.tie_word_embeddings:
        return tensors.linear("lm_head")
    if not tensors.has("lm_head.weight"):
        return embedding
    # Some checkpoints say that the two are tied and yet hold both. Like transformers, we tie them
    # only if they are equal.
    head = tensors.linear("lm_head")
    is_a_copy = head.bias is None and torch.equal(head.weight.read(), embedding.weight.read())
    return embedding if is_a_copy else head


def project(source: Value, linear: Linear) -> Value:
    return Project(source, linear).output


def project_all(source: Value, *linears: Linear) -> list[Value]:
    """Applies several linear layers to one input, in as few matrix products as their types allow.

    A GGUF file, for one, often gives a layer's values more bits than its queries and keys.
    """
    runs = [[linears[0]]]
    for linear in linears[1:]:
        if stored_alike(runs[-1][0].weight, linear.weight):
            runs[-1].append(linear)
        else:
            runs.append([linear])
    results = []
    for run in runs:
        results += project(source, merge(*run)).split(*(linear.outputs for linear in run))
    return results


def mlp(source: Value, up: Linear, down: Linear, activation: Activation, gated: bool) -> Value:
    """With `gated`, the first half of the up layer's outputs gates its second half."""
    return project(Project(source, up, activation, gated).output, down)


def gated_mlp(source: Value, tensors: Tensors, activation: Activation) -> Value:
    """down(activation(gate(x)) * up(x)), under Llama's names."""
    gate, up, down = map(tensors.linear, ("gate_proj", "up_proj", "down_proj"))
    gate_up = merge(gate, up)
    if isinstance(gate_up.weight, QuantizedWeight) or stored_alike(gate.weight, up.weight):
        return mlp(source, gate_up, down, activation, gated=True)
    # The two are quantized so differently that only floats could hold both.
    return project(Activate(activation, project(source, gate), project(source, up)).output, down)
