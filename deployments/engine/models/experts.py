"""Mixtures of experts."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch

from deployments.engine.models.layers import gated_mlp, project
from deployments.engine.models.tensors import Tensors
from deployments.kernels.operations import Activation, MixExperts, Routing, Value
from deployments.kernels.weights import Linear, in_one_encoding, merge


class Experts(NamedTuple):
    """The two matrices of each expert's MLP."""

    ups: tuple[Linear, ...]
    downs: tuple[Linear, ...]
    activation: Activation
    gated: bool = True

    def mix(self, source: Value, router_logits: Value, routing: Routing) -> Value:
        ups = _in_one_encoding(self.ups)
        downs = _in_one_encoding(self.downs)
        return MixExperts(
            source, router_logits, routing, ups, downs, self.activation, self.gated
        ).output


def _in_one_encoding(experts: tuple[Linear, ...]) -> tuple[Linear, ...]:
    """One kernel multiplies by all the experts, but a checkpoint may quantize only some."""
    weights = in_one_encoding([expert.weight for expert in experts])
    return tuple(replace(each, weight=new) for each, new in zip(experts, weights, strict=True))


def each_expert(tensors: Tensors, name: str, count: int) -> tuple[Linear, ...]:
    """One matrix of every expert. Checkpoints hold them stacked in one tensor, or one by one."""
    if tensors.has(name):
        stacked = tensors.weight(name)
        return tuple(Linear(stacked.item(expert)) for expert in range(stacked.shape[0]))
    return tuple(Linear(tensors.weight(f"{expert}.{name}.weight")) for expert in range(count))


def gated_experts(
    tensors: Tensors,
    count: int,
    activation: Activation,
    names: tuple[str, str, str] = ("gate_proj", "up_proj", "down_proj"),
) -> Experts:
    """`names` are those of an expert's gate, up and down matrices, if they are held one by one."""
    if tensors.has("gate_up_proj"):
        ups = each_expert(tensors, "gate_up_proj", count)
        return Experts(ups, each_expert(tensors, "down_proj", count), activation)
    gates, ups, downs = (each_expert(tensors, name, count) for name in names)
    return Experts(tuple(map(merge, gates, ups)), downs, activation)


def router_logits(source: Value, tensors: Tensors, router: str = "gate") -> Value:
    """A small error here would send a row to another expert, so the router is kept precise."""
    return project(source, tensors.linear(router, precise=True))


def grouped_routing(tensors: Tensors, config: Any) -> Routing:
    """DeepSeek's routing, which GLM and Nemotron share: sigmoid scores with a bias, in groups."""
    return Routing(
        "sigmoid",
        config.num_experts_per_tok,
        normalise=bool(config.norm_topk_prob),
        bias=tensors.vector("gate.e_score_correction_bias"),
        groups=config.n_group,
        top_groups=config.topk_group,
        scales=torch.full([config.n_routed_experts], float(config.routed_scaling_factor)),
    )


def routed_and_shared_experts(
    source: Value, tensors: Tensors, config: Any, activation: Activation
) -> Value:
    """DeepSeek's mixture, which GLM shares: the routed experts, plus one MLP for every row."""
    experts = gated_experts(tensors / "experts", config.n_routed_experts, activation)
    routed = experts.mix(source, router_logits(source, tensors), grouped_routing(tensors, config))
    return routed + gated_mlp(source, tensors / "shared_experts", activation)
