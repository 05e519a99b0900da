"""Gemma 3: a norm before and after every block, and mostly sliding layers with their own RoPE."""

from functools import partial
from typing import Any

from deployments.engine.models.attention import Attention, window_of
from deployments.engine.models.errors import UnsupportedModelError
from deployments.engine.models.layers import activation_named, gated_mlp, output_matrix
from deployments.engine.models.rope import rope
from deployments.engine.models.tensors import Tensors
from deployments.kernels.operations import Embed, Logits


def describe(config: Any, tensors: Tensors) -> Logits:
    if config.use_bidirectional_attention:
        raise UnsupportedModelError("its attention is not causal")
    norm = partial(Tensors.norm, epsilon=config.rms_norm_eps, plus_one=True)
    activation = activation_named(config.hidden_activation)
    rotations = {kind: rope(config, kind) for kind in sorted(set(config.layer_types))}
    embedding = tensors.linear("embed_tokens")

    hidden = Embed(embedding, scale=config.hidden_size**0.5).output
    for index in range(config.num_hidden_layers):
        layer = tensors / "layers" / index
        attention = Attention(
            config.head_dim,
            rotations[config.layer_types[index]],
            window_of(config, index),
            scale=config.query_pre_attn_scalar**-0.5,
            query_norm=norm(layer, "self_attn.q_norm"),
            key_norm=norm(layer, "self_attn.k_norm"),
        )
        attended = attention(norm(layer, "input_layernorm")(hidden), layer / "self_attn")
        hidden += norm(layer, "post_attention_layernorm")(attended)
        normed = norm(layer, "pre_feedforward_layernorm")(hidden)
        update = gated_mlp(normed, layer / "mlp", activation)
        hidden += norm(layer, "post_feedforward_layernorm")(update)
    head = output_matrix(config, tensors, embedding)
    return Logits(norm(tensors, "norm")(hidden), head, config.final_logit_softcapping)
