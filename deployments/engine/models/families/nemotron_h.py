"""Nemotron-H: each layer is just one block: Mamba-2, attention without RoPE, an MLP, or experts."""

from typing import Any

from deployments.engine.models.attention import Attention
from deployments.engine.models.errors import UnsupportedModelError
from deployments.engine.models.experts import Experts, each_expert, grouped_routing, router_logits
from deployments.engine.models.layers import activation_named, mlp, output_matrix, project
from deployments.engine.models.recurrent import mamba2
from deployments.engine.models.rope import head_dim_of
from deployments.engine.models.tensors import Tensors
from deployments.kernels.operations import Embed, Logits, Value


def describe(config: Any, tensors: Tensors) -> Logits:
    epsilon = config.layer_norm_epsilon
    embedding = tensors.linear("embeddings")

    hidden = Embed(embedding).output
    for index, kind in enumerate(config.layers_block_type):
        layer = tensors / "layers" / index
        hidden += _block(kind, layer.norm("norm", epsilon)(hidden), layer / "mixer", config)
    normed = tensors.norm("norm_f", epsilon)(hidden)
    return Logits(normed, output_matrix(config, tensors, embedding))


def _block(kind: str, source: Value, tensors: Tensors, config: Any) -> Value:
    match kind:
        case "linear_attention" | "mamba":
            return mamba2(source, tensors, config)
        case "full_attention" | "attention":
            return Attention(head_dim_of(config), rotations=None)(source, tensors)
        case "mlp":
            return _plain_mlp(source, tensors, config)
        case "moe":
            routed = _routed_experts(source, tensors, config)
            return routed + _plain_mlp(source, tensors / "shared_experts", config)
    raise UnsupportedModelError(f"it has a layer of the type {kind}")


def _plain_mlp(source: Value, tensors: Tensors, config: Any) -> Value:
    up, down = map(tensors.linear, ("up_proj", "down_proj"))
    return mlp(source, up, down, activation_named(config.mlp_hidden_act), gated=False)


def _routed_experts(source: Value, tensors: Tensors, config: Any) -> Value:
    ups = each_expert(tensors / "experts", "up_proj", config.n_routed_experts)
    downs = each_expert(tensors / "experts", "down_proj", config.n_routed_experts)
    experts = Experts(ups, downs, activation_named(config.mlp_hidden_act), gated=False)
    logits = router_logits(source, tensors)
    routing = grouped_routing(tensors, config)
    if config.moe_latent_size is None:
        return experts.mix(source, logits, routing)
    # The experts of larger models work in a space that is narrower than the hidden state.
    narrow = project(source, tensors.linear("fc1_latent_proj"))
    return project(experts.mix(narrow, logits, routing), tensors.linear("fc2_latent_proj"))
