"""Llama, and the families that differ from it only in windows, biases and positions.

Those are Mistral, Ministral 3, Qwen2 and SmolLM3.
"""

from typing import Any

from deployments.engine.models.attention import Attention, window_of
from deployments.engine.models.layers import activation_named, gated_mlp, output_matrix
from deployments.engine.models.rope import head_dim_of, rope
from deployments.engine.models.tensors import Tensors
from deployments.kernels.operations import Embed, Logits, Value


def describe(config: Any, tensors: Tensors) -> Logits:
    epsilon = config.rms_norm_eps
    activation = activation_named(config.hidden_act)
    rotations = rope(config)
    embedding = tensors.linear("embed_tokens")

    hidden = Embed(embedding).output
    for index in range(config.num_hidden_layers):
        layer = tensors / "layers" / index
        attention = _attention_of(config, index, rotations)
        hidden += attention(layer.norm("input_layernorm", epsilon)(hidden), layer / "self_attn")
        normed = layer.norm("post_attention_layernorm", epsilon)(hidden)
        hidden += gated_mlp(normed, layer / "mlp", activation)
    return Logits(tensors.norm("norm", epsilon)(hidden), output_matrix(config, tensors, embedding))


def _attention_of(config: Any, layer: int, rotations: Value) -> Attention:
    head_dim = head_dim_of(config)
    match config.model_type:
        case "mistral":
            return Attention(head_dim, rotations, config.sliding_window)
        case "ministral3":
            strength = config.rope_parameters["llama_4_scaling_beta"]
            period = config.rope_parameters["original_max_position_embeddings"]
            return Attention(
                head_dim, rotations, config.sliding_window, query_growth=(strength, period)
            )
        case "qwen2":
            return Attention(head_dim, rotations, window_of(config, layer))
        case "smollm3":
            # Despite its name, the list has a 1 for each layer that does use RoPE.
            uses_rope = config.no_rope_layers[layer]
            return Attention(head_dim, rotations if uses_rope else None, window_of(config, layer))
    return Attention(head_dim, rotations)
