"""gpt-oss: attention with sinks, every other layer sliding, and experts with clamps and biases."""

from typing import Any

import torch

from deployments.engine.models.attention import Attention, window_of
from deployments.engine.models.experts import Experts, router_logits
from deployments.engine.models.layers import output_matrix
from deployments.engine.models.rope import head_dim_of, rope
from deployments.engine.models.tensors import Tensors
from deployments.kernels.operations import Activation, Embed, Logits, Routing
from deployments.kernels.weights import Linear, QuantizedWeight, ShapeError, merge


def describe(config: Any, tensors: Tensors) -> Logits:
    epsilon = config.rms_norm_eps
    rotations = rope(config)
    # A softmax over the best logits equals the best of a softmax over all, scaled to add up to one.
    routing = Routing("softmax", config.num_experts_per_tok)
    embedding = tensors.linear("embed_tokens")

    hidden = Embed(embedding).output
    for index in range(config.num_hidden_layers):
        layer = tensors / "layers" / index
        sinks = layer.vector("self_attn.sinks")
        attention = Attention(head_dim_of(config), rotations, window_of(config, index), sinks=sinks)
        hidden += attention(layer.norm("input_layernorm", epsilon)(hidden), layer / "self_attn")
        normed = layer.norm("post_attention_layernorm", epsilon)(hidden)
        experts = _experts(layer / "mlp.experts", config)
        hidden += experts.mix(normed, router_logits(normed, layer, "mlp.router"), routing)
    return Logits(tensors.norm("norm", epsilon)(hidden), output_matrix(config, tensors, embedding))


def _experts(tensors: Tensors, config: Any) -> Experts:
    alpha = getattr(config, "swiglu_alpha", 1.702)
    activation = Activation("clamped_silu", alpha, getattr(config, "swiglu_limit", 7.0))
    if tensors.has("0.gate_proj.weight"):
        # Tools that quantize only linear layers take the experts apart first.
        experts = [tensors / index for index in range(config.num_local_experts)]
        ups = tuple(merge(each.linear("gate_proj"), each.linear("up_proj")) for each in experts)
        return Experts(ups, tuple(each.linear("down_proj") for each in experts), activation)

    # The checkpoint's outputs alternate between gate and up.
    gates_first = torch.arange(2 * config.intermediate_size).view(-1, 2).T.flatten()
    ups = tuple(linear.rows(gates_first) for linear in _stacked(tensors, "gate_up_proj"))
    return Experts(ups, _stacked(tensors, "down_proj"), activation)


def _stacked(tensors: Tensors, name: str) -> tuple[Linear, ...]:
    """One matrix of every expert. Unless it is quantized, it is held as [inputs, outputs]."""
    stacked = tensors.weight(name)
    biases = tensors.vector(f"{name}_bias")
    if len(biases) != stacked.shape[0]:
        raise ShapeError(f"{stacked.shape[0]} experts have {len(biases)} biases")
    experts = []
    for index, bias in enumerate(biases):
        weight = stacked.item(index)
        if not isinstance(weight, QuantizedWeight):
            weight = weight.transposed()
        experts.append(Linear(weight, bias))
    return tuple(experts)
