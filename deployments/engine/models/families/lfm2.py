"""LFM2: mostly short convolutions, and a few attention layers."""

from typing import Any

from deployments.engine.models.attention import Attention
from deployments.engine.models.layers import mlp, output_matrix
from deployments.engine.models.recurrent import short_convolution
from deployments.engine.models.rope import head_dim_of, rope
from deployments.engine.models.tensors import Tensors
from deployments.kernels.operations import Activation, Embed, Logits
from deployments.kernels.weights import merge


def describe(config: Any, tensors: Tensors) -> Logits:
    epsilon = config.norm_eps
    rotations = rope(config)
    embedding = tensors.linear("embed_tokens")

    hidden = Embed(embedding).output
    for index in range(config.num_hidden_layers):
        layer = tensors / "layers" / index
        normed = layer.norm("operator_norm", epsilon)(hidden)
        if config.layer_types[index] == "conv":
            hidden += short_convolution(normed, layer / "conv")
        else:
            attention = Attention(
                head_dim_of(config),
                rotations,
                query_norm=layer.norm("self_attn.q_layernorm", epsilon),
                key_norm=layer.norm("self_attn.k_layernorm", epsilon),
            )
            hidden += attention(normed, layer / "self_attn", output="out_proj")
        gate, down, up = map((layer / "feed_forward").linear, ("w1", "w2", "w3"))
        normed = layer.norm("ffn_norm", epsilon)(hidden)
        hidden += mlp(normed, merge(gate, up), down, Activation("silu"), gated=True)
    normed = tensors.norm("embedding_norm", epsilon)(hidden)
    return Logits(normed, output_matrix(config, tensors, embedding))
