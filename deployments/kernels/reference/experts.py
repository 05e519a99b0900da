"""Routing each row to a few experts, and adding up their results."""

import torch

from deployments.kernels import operations
from deployments.kernels.reference.forward import Forward
from deployments.kernels.reference.layers import activate_outputs, linear


def route(operation: operations.MixExperts, forward: Forward) -> tuple[torch.Tensor, torch.Tensor]:
    """Each row's experts and their float32 weights, both as [rows, top_k].

    Nothing here waits for the device, so it can be part of a CUDA graph.
    """
    routing = operation.routing
    logits = forward[operation.router_logits].float()
    scores = logits.softmax(dim=1) if routing.scoring == "softmax" else logits.sigmoid()
    merits = scores
    if routing.bias is not None:
        merits = scores + forward.weights.vector(routing.bias)
    if routing.top_groups < routing.groups:
        grouped = merits.unflatten(1, (routing.groups, -1))
        group_merits = grouped.topk(2, dim=2).values.sum(dim=2)
        best_groups = group_merits.topk(routing.top_groups, dim=1).indices
        left_out = torch.ones_like(group_merits, dtype=torch.bool).scatter(1, best_groups, False)
        merits = grouped.masked_fill(left_out[:, :, None], -torch.inf).flatten(1)
    experts = merits.topk(routing.top_k, dim=1).indices
    weights = scores.gather(1, experts)
    if routing.normalise:
        weights = weights / (weights.sum(dim=1, keepdim=True) + 1e-20)
    if routing.scales is not None:
        weights = weights * forward.weights.vector(routing.scales)[experts]
    return experts, weights


def mix_experts(operation: operations.MixExperts, forward: Forward) -> torch.Tensor:
    experts, weights = route(operation, forward)
    source = forward[operation.source].to(forward.weights.dtype)
    ups = forward.weights.matrix(operation.ups)
    downs = forward.weights.matrix(operation.downs)
    total = weights.new_zeros(len(source), operation.width)
    for expert in experts.unique().tolist():
        rows, ranks = torch.where(experts == expert)
        hidden = linear(source[rows], ups.item(expert), forward)
        hidden = activate_outputs(operation.activation, operation.gated, hidden)
        total[rows] += linear(hidden, downs.item(expert), forward) * weights[rows, ranks, None]
    return total.to(source.dtype)
