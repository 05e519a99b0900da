"""Qwen3.5, dense or with experts: mostly linear attention, and a gate on the full attention."""

from functools import partial
from typing import Any

import torch

from deployments.engine.models.attention import Attention
from deployments.engine.models.experts import gated_experts, router_logits
from deployments.engine.models.layers import (
    activation_named,
    gated_mlp,
    output_matrix,
    project,
    project_all,
)
from deployments.engine.models.recurrent import gated_delta_net
from deployments.engine.models.rope import rope
from deployments.engine.models.tensors import Tensors
from deployments.kernels.operations import Activate, Activation, Embed, Logits, Routing, Value

_SIGMOID = Activation("sigmoid")


def describe(config: Any, tensors: Tensors) -> Logits:
    norm = partial(Tensors.norm, epsilon=config.rms_norm_eps, plus_one=True)
    axis_sections = config.rope_parameters.get("mrope_section", [11, 11, 10])
    rotations = rope(config, partial=True, axis_sections=axis_sections)
    embedding = tensors.linear("embed_tokens")

    hidden = Embed(embedding).output
    for index in range(config.num_hidden_layers):
        layer = tensors / "layers" / index
        normed = norm(layer, "input_layernorm")(hidden)
        if config.layer_types[index] == "linear_attention":
            hidden += gated_delta_net(normed, layer / "linear_attn", config)
        else:
            attention = Attention(
                config.head_dim,
                rotations,
                query_norm=norm(layer, "self_attn.q_norm"),
                key_norm=norm(layer, "self_attn.k_norm"),
            )
            hidden += _gated_attention(normed, layer / "self_attn", attention)
        normed = norm(layer, "post_attention_layernorm")(hidden)
        hidden += _feed_forward(normed, layer / "mlp", config)
    return Logits(norm(tensors, "norm")(hidden), output_matrix(config, tensors, embedding))


def _gated_attention(source: Value, tensors: Tensors, attention: Attention) -> Value:
    # q_proj gives each head its query and then its gate.
    both = tensors.linear("q_proj")
    rows = torch.arange(both.outputs)
    is_gate = rows // attention.head_dim % 2 == 1
    queries, gates, keys, values = project_all(
        source,
        both.rows(rows[~is_gate]),
        both.rows(rows[is_gate]),
        tensors.linear("k_proj"),
        tensors.linear("v_proj"),
    )
    gated = Activate(_SIGMOID, gates, attention.attend(queries, keys, values)).output
    return project(gated, tensors.linear("o_proj"))


def _feed_forward(source: Value, tensors: Tensors, config: Any) -> Value:
    activation = activation_named(config.hidden_act)
    if config.model_type == "qwen3_5_text":
        return gated_mlp(source, tensors, activation)
    experts = gated_experts(tensors / "experts", config.num_experts, activation)
    routing = Routing("softmax", config.num_experts_per_tok)
    routed = experts.mix(source, router_logits(source, tensors), routing)
    shared = gated_mlp(source, tensors / "shared_expert", activation)
    shared_gate = project(source, tensors.linear("shared_expert_gate"))
    return routed + Activate(_SIGMOID, shared_gate, shared).output
