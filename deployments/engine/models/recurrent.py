"""Layers that remember a sequence in a state of fixed size, in place of a KV cache."""

from typing import Any

import torch

from deployments.engine.models.errors import UnsupportedModelError
from deployments.engine.models.layers import activation_named, project, project_all
from deployments.engine.models.tensors import Tensors
from deployments.kernels.operations import Activate, Activation, Convolve, Norm, Scan, Value

_SILU = Activation("silu")


def short_convolution(source: Value, tensors: Tensors) -> Value:
    """LFM2's mixer: a convolution over a few tokens, with a gate before it and one after."""
    width = source.width
    before, after, inputs = project(source, tensors.linear("in_proj")).split(width, width, width)
    convolved = _convolve(_multiply(before, inputs), tensors / "conv", activation=None)
    return project(_multiply(after, convolved), tensors.linear("out_proj"))


def gated_delta_net(source: Value, tensors: Tensors, config: Any) -> Value:
    """Qwen3.5's linear attention: a convolution, the gated delta rule, and a gated norm."""
    key_dim = config.linear_key_head_dim
    key_width = config.linear_num_key_heads * key_dim
    projections = map(tensors.linear, ("in_proj_qkv", "in_proj_z", "in_proj_b", "in_proj_a"))
    inputs, gate, strengths, steps = project_all(source, *projections)
    convolved = _convolve(inputs, tensors / "conv1d", config.hidden_act)
    queries, keys, values = convolved.split(key_width, key_width, gate.width)

    def with_length(heads: Value, length: float) -> Value:
        """Scales each head to this length, which is an RMSNorm with a constant weight."""
        return Norm(torch.full([key_dim], length * key_dim**-0.5), 1e-6 / key_dim)(heads)

    mixed = Scan(
        with_length(queries, key_dim**-0.5),
        with_length(keys, 1.0),
        values,
        config.linear_num_key_heads,
        steps,
        step_bias=tensors.vector("dt_bias"),
        rates=-tensors.vector("A_log").exp(),
        strengths=strengths,
    ).output
    normed = tensors.norm("norm", config.rms_norm_eps)(mixed)
    return project(Activate(_SILU, gate, normed).output, tensors.linear("out_proj"))


def mamba2(source: Value, tensors: Tensors, config: Any) -> Value:
    """Mamba-2: a convolution, a selective scan, and a gated norm for each group of heads."""
    heads = config.mamba_num_heads
    width = heads * config.mamba_head_dim
    key_width = config.n_groups * config.ssm_state_size
    projected = project(source, tensors.linear("in_proj"))
    gate, inputs, steps = projected.split(width, width + 2 * key_width, heads)
    convolved = _convolve(inputs, tensors / "conv1d", config.mamba_hidden_act)
    # Mamba calls the keys B, and the queries C.
    values, keys, queries = convolved.split(width, key_width, key_width)
    shortest_step, longest_step = config.time_step_limit
    mixed = Scan(
        queries,
        keys,
        values,
        config.n_groups,
        steps,
        step_bias=tensors.vector("dt_bias"),
        rates=-tensors.vector("A_log").exp(),
        skip=tensors.vector("D"),
        step_limits=(shortest_step, longest_step),
    ).output
    norm = tensors.norm("norm", config.layer_norm_epsilon)
    normed = norm(Activate(_SILU, gate, mixed).output, group=width // config.n_groups)
    return project(normed, tensors.linear("out_proj"))


def _convolve(source: Value, tensors: Tensors, activation: str | None) -> Value:
    if activation and activation_named(activation) != _SILU:
        raise UnsupportedModelError(f"the activation of its convolutions is {activation}")
    # The checkpoint holds the taps as [columns, 1, taps].
    taps = tensors.vector("weight").flatten(1).T
    return Convolve(source, taps, tensors.optional_vector("bias"), silu=bool(activation)).output


def _multiply(first: Value, second: Value) -> Value:
    return Activate(Activation("identity"), first, second).output
