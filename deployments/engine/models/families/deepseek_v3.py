"""DeepSeek V3: latent attention, and routed and shared experts after a few dense layers."""

import math
from typing import Any

from deployments.engine.models.attention import latent_attention
from deployments.engine.models.experts import routed_and_shared_experts
from deployments.engine.models.layers import activation_named, gated_mlp, output_matrix
from deployments.engine.models.rope import rope
from deployments.engine.models.tensors import Tensors
from deployments.kernels.operations import Embed, Logits


def describe(config: Any, tensors: Tensors) -> Logits:
    epsilon = config.rms_norm_eps
    activation = activation_named(config.hidden_act)
    rotations = rope(config)
    scale = _score_scale(config)
    embedding = tensors.linear("embed_tokens")

    hidden = Embed(embedding).output
    for index in range(config.num_hidden_layers):
        layer = tensors / "layers" / index
        normed = layer.norm("input_layernorm", epsilon)(hidden)
        hidden += latent_attention(normed, layer / "self_attn", config, rotations, scale)
        normed = layer.norm("post_attention_layernorm", epsilon)(hidden)
        if index < config.first_k_dense_replace:
            hidden += gated_mlp(normed, layer / "mlp", activation)
        else:
            hidden += routed_and_shared_experts(normed, layer / "mlp", config, activation)
    return Logits(tensors.norm("norm", epsilon)(hidden), output_matrix(config, tensors, embedding))


def _score_scale(config: Any) -> float:
    """A model whose context YaRN has stretched sharpens all its attention scores to match."""
    scale: float = (config.qk_nope_head_dim + config.qk_rope_head_dim) ** -0.5
    parameters = config.rope_parameters
    if parameters["rope_type"] == "default":
        return scale
    strength: float = parameters.get("mscale_all_dim") or 0
    stretch = max(1, parameters.get("factor") or 1)
    return scale * (1 + 0.1 * strength * math.log(stretch)) ** 2
