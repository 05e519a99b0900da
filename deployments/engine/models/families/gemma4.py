"""Gemma 4. Beyond Gemma 3 it has, each in some of its sizes:

- last layers that read the KV cache of earlier layers, and have none of their own;
- keys that also serve as values;
- experts beside each layer's MLP;
- a second embedding of each token for every layer.
"""

from dataclasses import replace
from typing import Any

import torch

from deployments.engine.models.attention import Attention, window_of
from deployments.engine.models.errors import UnsupportedModelError
from deployments.engine.models.experts import gated_experts, router_logits
from deployments.engine.models.layers import (
    activation_named,
    gated_mlp,
    output_matrix,
    project,
    project_all,
)
from deployments.engine.models.rope import rope
from deployments.engine.models.tensors import Tensors
from deployments.kernels.cache import KeyValueCache
from deployments.kernels.operations import Activate, Add, Embed, Logits, Norm, Routing, Value


def describe(config: Any, tensors: Tensors) -> Logits:
    epsilon = config.rms_norm_eps
    rotations = {
        kind: rope(config.per_layer_config[kind], kind) for kind in sorted(set(config.layer_types))
    }
    latest_caches: dict[str, KeyValueCache] = {}
    embedding = tensors.linear("embed_tokens")

    hidden = Embed(embedding, scale=config.hidden_size**0.5).output
    layer_inputs = _layer_inputs(hidden, tensors, config)
    for index in range(config.num_hidden_layers):
        layer = tensors / "layers" / index
        normed = layer.norm("input_layernorm", epsilon)(hidden)
        attended = _attend(normed, layer / "self_attn", config, index, rotations, latest_caches)
        hidden += layer.norm("post_attention_layernorm", epsilon)(attended)
        update = _feed_forward(hidden, layer, config)
        update = layer.norm("post_feedforward_layernorm", epsilon)(update)
        if layer_inputs:
            hidden += update
            update = _mix_in(layer_inputs[index], hidden, layer, config)
        hidden = Add(hidden, update, scale=float(layer.vector("layer_scalar"))).output
    head = output_matrix(config, tensors, embedding)
    return Logits(tensors.norm("norm", epsilon)(hidden), head, config.final_logit_softcapping)


def _attend(
    source: Value,
    tensors: Tensors,
    config: Any,
    index: int,
    rotations: dict[str, Value],
    latest_caches: dict[str, KeyValueCache],
) -> Value:
    """Both dictionaries are by layer type. A layer with a cache of its own is entered there."""
    epsilon = config.rms_norm_eps
    kind = config.layer_types[index]
    head_dim = config.per_layer_config[index].head_dim
    query_norm = tensors.norm("q_norm", epsilon)
    attention = Attention(head_dim, rotations[kind], window_of(config, index), 1.0, query_norm)

    if index >= config.num_hidden_layers - config.num_kv_shared_layers:
        if kind not in latest_caches:
            raise UnsupportedModelError("its layers read the cache of another model")
        for module in ("k_proj", "v_proj", "k_norm"):
            tensors.ignore(f"{module}.weight")
        queries = project(source, tensors.linear("q_proj"))
        return project(attention.attend_in(latest_caches[kind], queries), tensors.linear("o_proj"))

    if config.attention_k_eq_v and kind == "full_attention":
        queries, keys = project_all(source, *map(tensors.linear, ("q_proj", "k_proj")))
        values = keys
    else:
        projections = map(tensors.linear, ("q_proj", "k_proj", "v_proj"))
        queries, keys, values = project_all(source, *projections)
    attention = replace(
        attention,
        key_norm=tensors.norm("k_norm", epsilon),
        value_norm=Norm(torch.ones(head_dim), epsilon),
    )
    latest_caches[kind] = attention.new_cache(keys)
    attended = attention.attend_in(latest_caches[kind], queries, keys, values)
    return project(attended, tensors.linear("o_proj"))


def _feed_forward(hidden: Value, layer: Tensors, config: Any) -> Value:
    epsilon = config.rms_norm_eps
    activation = activation_named(config.hidden_activation)
    normed = layer.norm("pre_feedforward_layernorm", epsilon)(hidden)
    dense = gated_mlp(normed, layer / "mlp", activation)
    if not config.enable_moe_block:
        return dense
    router_norm = Norm(layer.vector("router.scale") * config.hidden_size**-0.5, epsilon)
    routed = gated_experts(layer / "experts", config.num_experts, activation).mix(
        layer.norm("pre_feedforward_layernorm_2", epsilon)(hidden),
        router_logits(router_norm(hidden), layer, "router.proj"),
        Routing("softmax", config.top_k_experts, scales=layer.vector("router.per_expert_scale")),
    )
    dense = layer.norm("post_feedforward_layernorm_1", epsilon)(dense)
    return dense + layer.norm("post_feedforward_layernorm_2", epsilon)(routed)


def _layer_inputs(embeddings: Value, tensors: Tensors, config: Any) -> list[Value]:
    """Each layer's own embedding of the tokens, if the model has such."""
    width = config.hidden_size_per_layer_input
    if not width:
        return []
    table = tensors.linear("embed_tokens_per_layer")
    looked_up = Embed(table, scale=width**0.5, takes_images=False).output
    projected = project(embeddings, tensors.linear("per_layer_model_projection"))
    # The projection is divided by the root of the hidden size, which a norm sees only in epsilon.
    norm = tensors.norm("per_layer_projection_norm", config.rms_norm_eps * config.hidden_size)
    inputs = Add(norm(projected), looked_up, scale=2**-0.5).output
    return inputs.split(*[width] * config.num_hidden_layers)


def _mix_in(layer_input: Value, hidden: Value, layer: Tensors, config: Any) -> Value:
    gate = project(hidden, layer.linear("per_layer_input_gate"))
    gated = Activate(activation_named(config.hidden_activation), gate, layer_input).output
    update = project(gated, layer.linear("per_layer_projection"))
    return layer.norm("post_per_layer_input_norm", config.rms_norm_eps)(update)
