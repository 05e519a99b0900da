"""gpt-oss: attention with sinks, every other layer sliding, and experts with clamps and biases."""

from typing import Any

import torch

from deployments.engine.models.attention import Attention, window_of
from deployments.engine.models.experts import Experts, router_logits
from deployments.engine.models.layers import output_matrix
from deployments.engine.models.rope import head_dim_of, rope
from deployments.engine.models.tensors import Tensors
from deployments.kernels.operations import Activation, Embed, Logits, Routing
from deployments.kernels.weights import Linear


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
    def each_expert(name: str) -> list[Linear]:
        """The checkpoint holds the matrices as [expert, inputs, outputs]."""
        stacked = tensors.weight(name)
        biases = tensors.vector(f"{name}_bias")
        return [Linear(stacked.item(index).transposed(), bias) for index, bias in enumerate(biases)]

    # The checkpoint's outputs alternate between gate and up.
    gates_first = torch.arange(2 * config.intermediate_size).view(-1, 2).T.flatten()
    ups = tuple(linear.rows(gates_first) for linear in each_expert("gate_up_proj"))
    alpha = getattr(config, "swiglu_alpha", 1.702)
    activation = Activation("clamped_silu", alpha, getattr(config, "swiglu_limit", 7.0))
    return Experts(ups, tuple(each_expert("down_proj")), activation)
