"""The operations that treat each row by itself."""

import torch
from torch.nn import functional

from deployments.kernels import operations
from deployments.kernels.adapters import matrix_of
from deployments.kernels.operations import Activation
from deployments.kernels.reference.forward import Forward
from deployments.kernels.reference.packed import PackedMatrix, look_up
from deployments.kernels.reference.weights import Matrix
from deployments.kernels.sharding.group import side_by_side
from deployments.kernels.transfer import upload


def embed(operation: operations.Embed, forward: Forward) -> torch.Tensor:
    tokens = forward.batch.tokens
    if operation.vocabulary is None:
        embeddings = _look_up(operation, tokens, forward)
    else:
        tokens = tokens - operation.first_token
        own_tokens = tokens.clamp(0, operation.table.outputs - 1)
        embeddings = _look_up(operation, own_tokens, forward)
        embeddings = embeddings.masked_fill((tokens != own_tokens)[:, None], 0)
    host = forward.batch.host
    if operation.takes_images and host.image_rows:
        rows = upload(host.image_rows, torch.long, embeddings.device)
        if operation.first_token:
            embeddings.index_fill_(0, rows, 0)
        else:
            embeddings[rows] = torch.cat(host.image_features).to(embeddings)
    return embeddings


def _look_up(operation: operations.Embed, tokens: torch.Tensor, forward: Forward) -> torch.Tensor:
    table = forward.weights.matrix(operation.table).weight
    if isinstance(table, PackedMatrix):
        embeddings = look_up(table, tokens).to(forward.weights.dtype)
    else:
        embeddings = functional.embedding(tokens, table)
    if forward.add_adapters:
        forward.add_adapters(operation, tokens, embeddings)
    if operation.scale != 1:
        embeddings = embeddings * operation.scale
    return embeddings


def rms_normalised(states: torch.Tensor, epsilon: float) -> torch.Tensor:
    """Scales each vector along the last dimension to a root mean square of one, in float32."""
    states = states.float()
    return states * torch.rsqrt(states.square().mean(dim=-1, keepdim=True) + epsilon)


def normalise(operation: operations.Normalise, forward: Forward) -> torch.Tensor:
    groups = forward[operation.source].unflatten(1, (-1, operation.group))
    normed = rms_normalised(groups, operation.epsilon).flatten(1)
    return (normed * forward.weights.vector(operation.weight)).to(forward.weights.dtype)


def add(operation: operations.Add, forward: Forward) -> torch.Tensor:
    total = forward[operation.first].float()
    if operation.second:
        total = total + forward[operation.second]
    if operation.scale != 1:
        total = total * operation.scale
    return total


def activated(activation: Activation, gate: torch.Tensor, up: torch.Tensor | None) -> torch.Tensor:
    """activation(gate) * up, in float32."""
    gate = gate.float()
    match activation.kind:
        case "silu":
            gate = functional.silu(gate)
        case "gelu_tanh":
            gate = functional.gelu(gate, approximate="tanh")
        case "relu2":
            gate = functional.relu(gate).square()
        case "sigmoid":
            gate = gate.sigmoid()
        case "clamped_silu":
            gate = gate.clamp(max=activation.limit)
            gate = gate * torch.sigmoid(activation.alpha * gate)
            if up is not None:
                up = up.float().clamp(-activation.limit, activation.limit) + 1
    return gate if up is None else gate * up


def activate_outputs(activation: Activation, gated: bool, outputs: torch.Tensor) -> torch.Tensor:
    """Applies an MLP's activation to the outputs of its first layer."""
    if gated:
        gate, up = outputs.chunk(2, dim=1)
        return activated(activation, gate, up).to(outputs.dtype)
    return activated(activation, outputs, None).to(outputs.dtype)


def activate(operation: operations.Activate, forward: Forward) -> torch.Tensor:
    result = activated(operation.activation, forward[operation.gate], forward[operation.up])
    return result.to(forward.weights.dtype)


def join(operation: operations.Join, forward: Forward) -> torch.Tensor:
    parts = [forward[value].unflatten(1, (operation.heads, -1)) for value in operation.inputs]
    return torch.cat(parts, dim=2).flatten(1)


def linear(source: torch.Tensor, matrix: Matrix, forward: Forward) -> torch.Tensor:
    weight, bias = matrix
    if isinstance(weight, PackedMatrix):
        return forward.multiply_packed(source.to(forward.weights.dtype), weight, bias)
    return functional.linear(source.to(weight.dtype), weight, bias)


def multiply(operation: operations.Project, forward: Forward) -> torch.Tensor:
    """A `Project` without its activation."""
    return _adapted_product(operation, forward[operation.source], forward)


def _adapted_product(
    operation: operations.Project | operations.Logits, source: torch.Tensor, forward: Forward
) -> torch.Tensor:
    outputs = linear(source, forward.weights.matrix(matrix_of(operation)), forward)
    if forward.add_adapters:
        forward.add_adapters(operation, source, outputs)
    return outputs


def project(operation: operations.Project, forward: Forward) -> torch.Tensor:
    outputs = multiply(operation, forward)
    if operation.activation:
        return activate_outputs(operation.activation, operation.gated, outputs)
    return outputs


def project_heads(operation: operations.ProjectHeads, forward: Forward) -> torch.Tensor:
    weights = forward.weights.matrix(operation.linears).weight
    assert isinstance(weights, torch.Tensor)
    heads = forward[operation.source].to(weights.dtype).unflatten(1, (len(weights), -1))
    return torch.einsum("rhi,hoi->rho", heads, weights).flatten(1)


def rotations(operation: operations.Rotations, forward: Forward) -> torch.Tensor:
    if operation.axes is None:
        positions = forward.batch.positions[:, None]
    else:
        positions = forward.batch.rotary_positions[forward.weights.vector(operation.axes)].T
    angles = positions.float() * forward.weights.vector(operation.frequencies)
    return (torch.cat([angles.cos(), angles.sin()], dim=1) * operation.scale).contiguous()


def logits(operation: operations.Logits, forward: Forward) -> torch.Tensor:
    wanted_rows = forward[operation.source].index_select(0, forward.batch.logit_rows)
    scores = _adapted_product(operation, wanted_rows, forward)
    if operation.group:
        scores = side_by_side(scores, operation.group, operation.width)
    scores = scores.float()
    if operation.softcap:
        return scores.div_(operation.softcap).tanh_().mul_(operation.softcap)
    return scores
