"""GLM-4.5 and its successors: RoPE on half of each head, and DeepSeek's experts."""

from typing import Any

from deployments.engine.models.attention import Attention
from deployments.engine.models.experts import routed_and_shared_experts
from deployments.engine.models.layers import activation_named, gated_mlp, output_matrix
from deployments.engine.models.rope import head_dim_of, rope
from deployments.engine.models.tensors import Tensors
from deployments.kernels.operations import Embed, Logits


def describe(config: Any, tensors: Tensors) -> Logits:
    epsilon = config.rms_norm_eps
    activation = activation_named(config.hidden_act)
    rotations = rope(config, partial=True)
    embedding = tensors.linear("embed_tokens")

    hidden = Embed(embedding).output
    for index in range(config.num_hidden_layers):
        layer = tensors / "layers" / index
        attention = Attention(
            head_dim_of(config),
            rotations,
            query_norm=layer.norm("self_attn.q_norm", epsilon) if config.use_qk_norm else None,
            key_norm=layer.norm("self_attn.k_norm", epsilon) if config.use_qk_norm else None,
        )
        hidden += attention(layer.norm("input_layernorm", epsilon)(hidden), layer / "self_attn")
        normed = layer.norm("post_attention_layernorm", epsilon)(hidden)
        if index < config.first_k_dense_replace:
            hidden += gated_mlp(normed, layer / "mlp", activation)
        else:
            hidden += routed_and_shared_experts(normed, layer / "mlp", config, activation)
    return Logits(tensors.norm("norm", epsilon)(hidden), output_matrix(config, tensors, embedding))
