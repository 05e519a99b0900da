"""Mixtral: Mistral with experts in place of each MLP."""

from typing import Any

from deployments.engine.models.attention import Attention
from deployments.engine.models.experts import gated_experts, router_logits
from deployments.engine.models.layers import activation_named, output_matrix
from deployments.engine.models.rope import head_dim_of, rope
from deployments.engine.models.tensors import Tensors
from deployments.kernels.operations import Embed, Logits, Routing


def describe(config: Any, tensors: Tensors) -> Logits:
    epsilon = config.rms_norm_eps
    activation = activation_named(config.hidden_act)
    attention = Attention(head_dim_of(config), rope(config), config.sliding_window)
    routing = Routing("softmax", config.num_experts_per_tok)
    embedding = tensors.linear("embed_tokens")

    hidden = Embed(embedding).output
    for index in range(config.num_hidden_layers):
        layer = tensors / "layers" / index
        hidden += attention(layer.norm("input_layernorm", epsilon)(hidden), layer / "self_attn")
        normed = layer.norm("post_attention_layernorm", epsilon)(hidden)
        mixture = layer / "mlp"
        experts = gated_experts(
            mixture / "experts", config.num_local_experts, activation, names=("w1", "w3", "w2")
        )
        hidden += experts.mix(normed, router_logits(normed, mixture), routing)
    return Logits(tensors.norm("norm", epsilon)(hidden), output_matrix(config, tensors, embedding))
