"""Phi-3 and Phi-4: Llama with merged matrices, and RoPE on a part of each head."""

from typing import Any

from deployments.engine.models.attention import Attention
from deployments.engine.models.layers import activation_named, mlp, output_matrix, project
from deployments.engine.models.rope import head_dim_of, rope
from deployments.engine.models.tensors import Tensors
from deployments.kernels.operations import Embed, Logits


def describe(config: Any, tensors: Tensors) -> Logits:
    epsilon = config.rms_norm_eps
    activation = activation_named(config.hidden_act)
    head_dim = head_dim_of(config)
    query_width = config.num_attention_heads * head_dim
    key_width = config.num_key_value_heads * head_dim
    attention = Attention(head_dim, rope(config, partial=True), config.sliding_window)
    embedding = tensors.linear("embed_tokens")

    hidden = Embed(embedding).output
    for index in range(config.num_hidden_layers):
        layer = tensors / "layers" / index
        normed = layer.norm("input_layernorm", epsilon)(hidden)
        heads = project(normed, layer.linear("self_attn.qkv_proj"))
        attended = attention.attend(*heads.split(query_width, key_width, key_width))
        hidden += project(attended, layer.linear("self_attn.o_proj"))
        normed = layer.norm("post_attention_layernorm", epsilon)(hidden)
        gate_up = layer.linear("mlp.gate_up_proj")
        hidden += mlp(normed, gate_up, layer.linear("mlp.down_proj"), activation, gated=True)
    return Logits(tensors.norm("norm", epsilon)(hidden), output_matrix(config, tensors, embedding))
