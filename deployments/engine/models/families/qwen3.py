"""Qwen3, dense or with experts: Llama with a norm on each head's queries and keys."""

from typing import Any

from deployments.engine.models.attention import Attention, window_of
from deployments.engine.models.experts import gated_experts, router_logits
from deployments.engine.models.layers import activation_named, gated_mlp, output_matrix
from deployments.engine.models.rope import head_dim_of, rope
from deployments.engine.models.tensors import Tensors
from deployments.kernels.operations import Embed, Logits, Routing, Value


def describe(config: Any, tensors: Tensors) -> Logits:
    epsilon = config.rms_norm_eps
    rotations = rope(config)
    embedding = tensors.linear("embed_tokens")

    hidden = Embed(embedding).output
    for index in range(config.num_hidden_layers):
        layer = tensors / "layers" / index
        attention = Attention(
            head_dim_of(config),
            rotations,
            window_of(config, index) if config.model_type == "qwen3" else config.sliding_window,
            query_norm=layer.norm("self_attn.q_norm", epsilon),
            key_norm=layer.norm("self_attn.k_norm", epsilon),
        )
        hidden += attention(layer.norm("input_layernorm", epsilon)(hidden), layer / "self_attn")
        normed = layer.norm("post_attention_layernorm", epsilon)(hidden)
        hidden += _feed_forward(normed, layer / "mlp", config)
    return Logits(tensors.norm("norm", epsilon)(hidden), output_matrix(config, tensors, embedding))


def _feed_forward(source: Value, tensors: Tensors, config: Any) -> Value:
    activation = activation_named(config.hidden_act)
    has_router = tensors.has("gate.weight")
    if not has_router:
        return gated_mlp(source, tensors, activation)
    experts = gated_experts(tensors / "experts", config.num_experts, activation)
    routing = Routing("softmax", config.num_experts_per_tok, normalise=config.norm_topk_prob)
    return experts.mix(source, router_logits(source, tensors), routing)
