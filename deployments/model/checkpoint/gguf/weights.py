"""Gives a GGUF file's tensors their names in transformers, and undoes the converter's changes."""

from dataclasses import replace
from typing import Any

import torch

from deployments.kernels.weights import Linear, QuantizedWeight, Weight, merge, stack
from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.gguf.config import ROPE_FACTORS
from deployments.model.checkpoint.gguf.header import Header
from deployments.model.checkpoint.gguf.tensors import FileTensors
from deployments.model.checkpoint.tensors import name_some

_Weights = dict[str, Weight]

_LLAMAS = {"llama", "ministral3", "mixtral"}
_QWEN3_5 = {"qwen3_5_text", "qwen3_5_moe_text"}
# These families store a norm's weight less one, and the converter adds the one.
_NORMS_PLUS_ONE = {"gemma3_text", *_QWEN3_5}
_NORMS_ON_HEADS = {"qwen3", "qwen3_moe", *_NORMS_PLUS_ONE}

_USUAL_NORMS = {"input_layernorm": "attn_norm", "post_attention_layernorm": "ffn_norm"}
_QWEN3_5_NORMS = _USUAL_NORMS | {"post_attention_layernorm": "post_attention_norm"}
_GEMMA3_NORMS = _QWEN3_5_NORMS | {
    "pre_feedforward_layernorm": "ffn_norm",
    "post_feedforward_layernorm": "post_ffw_norm",
}
_LAYER_NORMS = {"gemma3_text": _GEMMA3_NORMS, **dict.fromkeys(_QWEN3_5, _QWEN3_5_NORMS)}


def read_weights(header: Header, config: Any) -> _Weights:
    """Raises LoadError for a tensor that is missing, has the wrong shape or has no place."""
    remaining = dict(header.tensors)
    top = FileTensors(remaining)
    vocabulary_shape = (config.vocab_size, config.hidden_size)
    weights = {
        "embed_tokens.weight": top.take("token_embd.weight", *vocabulary_shape),
        "norm.weight": _norm(top, "output_norm", config.hidden_size, config),
    }
    if not config.tie_word_embeddings:
        weights["lm_head.weight"] = top.take("output.weight", *vocabulary_shape)
    for index in range(config.num_hidden_layers):
        layer = _layer(FileTensors(remaining, f"blk.{index}."), config, index)
        weights |= _within(f"layers.{index}", layer)

    all_layers = header.metadata[f"{header.metadata['general.architecture']}.block_count"]
    prediction_layers = [f"blk.{index}." for index in range(config.num_hidden_layers, all_layers)]
    harmless = (ROPE_FACTORS, *prediction_layers)
    if left_over := [name for name in remaining if not name.startswith(harmless)]:
        raise LoadError(f"the model has no place for {name_some(left_over)}")
    return weights


def _layer(tensors: FileTensors, config: Any, index: int) -> _Weights:
    weights = {
        f"{name}.weight": _norm(tensors, stored_name, config.hidden_size, config)
        for name, stored_name in _LAYER_NORMS.get(config.model_type, _USUAL_NORMS).items()
    }
    if config.model_type in _QWEN3_5 and config.layer_types[index] == "linear_attention":
        weights |= _within("linear_attn", _linear_attention(tensors, config))
    else:
        weights |= _within("self_attn", _attention(tensors, config))
    if hasattr(config, "num_experts_per_tok"):
        return weights | _within("mlp", _experts(tensors, config))
    return weights | _within("mlp", _mlp(tensors, config.intermediate_size, config))


def _attention(tensors: FileTensors, config: Any) -> _Weights:
    hidden = config.hidden_size
    width = config.num_attention_heads * config.head_dim
    key_width = config.num_key_value_heads * config.head_dim
    # Qwen3.5 computes a gate along with each query.
    query_width = 2 * width if config.model_type in _QWEN3_5 else width
    widths = {"attn_q": query_width, "attn_k": key_width, "attn_v": key_width}
    tensors.split("attn_qkv", hidden, widths)

    queries, keys, values = (_linear(tensors, name, rows, hidden) for name, rows in widths.items())
    if config.model_type in _LLAMAS:
        queries = _with_halves_apart(queries, config.head_dim)
        keys = _with_halves_apart(keys, config.head_dim)
    weights = _within("q_proj", queries) | _within("k_proj", keys) | _within("v_proj", values)
    weights |= _within("o_proj", _linear(tensors, "attn_output", hidden, width))
    if config.model_type in _NORMS_ON_HEADS:
        weights["q_norm.weight"] = _norm(tensors, "attn_q_norm", config.head_dim, config)
        weights["k_norm.weight"] = _norm(tensors, "attn_k_norm", config.head_dim, config)
    return weights


def _with_halves_apart(linear: _Weights, head_dim: int) -> _Weights:
    """The rows that RoPE turns together are neighbours in the file, and half a head apart here."""
    rows = torch.arange(linear["weight"].shape[0])
    order = rows.view(-1, head_dim // 2, 2).transpose(1, 2).flatten()
    return {name: weight.rows(order) for name, weight in linear.items()}


def _linear_attention(tensors: FileTensors, config: Any) -> _Weights:
    hidden = config.hidden_size
    heads = config.linear_num_value_heads
    head_dim = config.linear_value_head_dim
    width = heads * head_dim
    first_value = 2 * config.linear_num_key_heads * config.linear_key_head_dim
    channels = first_value + width
    tensors.split("attn_qkv_gate", hidden, {"attn_qkv": channels, "attn_gate": width})
    tensors.split("ssm_beta_alpha", hidden, {"ssm_beta": heads, "ssm_alpha": heads})

    # In transformers, the value heads of one key head are neighbours. The file has the first value
    # head of every key head, then the second of every key head, and so on.
    head_order = torch.arange(heads).view(-1, config.linear_num_key_heads).T.flatten()
    value_order = torch.arange(width).view(heads, head_dim)[head_order].flatten()
    channel_order = torch.cat([torch.arange(first_value), first_value + value_order])

    taps = tensors.take("ssm_conv1d.weight", channels, config.linear_conv_kernel_dim)
    taps = taps.rows(channel_order)
    rates = tensors.take("ssm_a", heads).rows(head_order)
    return {
        "in_proj_qkv.weight": tensors.take("attn_qkv.weight", channels, hidden).rows(channel_order),
        "in_proj_z.weight": tensors.take("attn_gate.weight", width, hidden).rows(value_order),
        "in_proj_b.weight": tensors.take("ssm_beta.weight", heads, hidden).rows(head_order),
        "in_proj_a.weight": tensors.take("ssm_alpha.weight", heads, hidden).rows(head_order),
        "conv1d.weight": Weight((channels, 1, taps.shape[1]), lambda: taps.read()[:, None]),
        "dt_bias": tensors.take("ssm_dt.bias", heads).rows(head_order),
        "A_log": Weight(rates.shape, lambda: rates.read().float().neg().log()),
        "norm.weight": tensors.take("ssm_norm.weight", head_dim),
        "out_proj.weight": _columns(tensors.take("ssm_out.weight", hidden, width), value_order),
    }


def _columns(matrix: Weight, order: torch.Tensor) -> Weight:
    if order.equal(torch.arange(len(order))):
        return matrix
    if isinstance(matrix, QuantizedWeight):
        return replace(matrix, input_order=order.argsort())
    return matrix.columns(order)


def _mlp(tensors: FileTensors, width: int, config: Any, suffix: str = "") -> _Weights:
    hidden = config.hidden_size
    weights = _within("gate_proj", _linear(tensors, f"ffn_gate{suffix}", width, hidden))
    weights |= _within("up_proj", _linear(tensors, f"ffn_up{suffix}", width, hidden))
    return weights | _within("down_proj", _linear(tensors, f"ffn_down{suffix}", hidden, width))


def _experts(tensors: FileTensors, config: Any) -> _Weights:
    hidden = config.hidden_size
    count = config.num_experts
    width = getattr(config, "moe_intermediate_size", None) or config.intermediate_size
    if tensors.has("ffn_gate_up_exps.weight"):
        gates_and_ups = tensors.take_each("ffn_gate_up_exps.weight", count, 2 * width, hidden)
    else:
        gates = map(Linear, tensors.take_each("ffn_gate_exps.weight", count, width, hidden))
        ups = map(Linear, tensors.take_each("ffn_up_exps.weight", count, width, hidden))
        gates_and_ups = [joined.weight for joined in map(merge, gates, ups)]
    weights = {
        "gate.weight": tensors.take("ffn_gate_inp.weight", count, hidden),
        "experts.gate_up_proj": stack(gates_and_ups),
        "experts.down_proj": stack(tensors.take_each("ffn_down_exps.weight", count, hidden, width)),
    }
    if config.model_type in _QWEN3_5:
        shared = _mlp(tensors, config.shared_expert_intermediate_size, config, suffix="_shexp")
        weights |= _within("shared_expert", shared)
        weights["shared_expert_gate.weight"] = tensors.take("ffn_gate_inp_shexp.weight", 1, hidden)
    return weights


def _linear(tensors: FileTensors, module: str, outputs: int, inputs: int) -> _Weights:
    weights = {"weight": tensors.take(f"{module}.weight", outputs, inputs)}
    if tensors.has(f"{module}.bias"):
        weights["bias"] = tensors.take(f"{module}.bias", outputs)
    return weights


def _norm(tensors: FileTensors, module: str, width: int, config: Any) -> Weight:
    weight = tensors.take(f"{module}.weight", width)
    if config.model_type in _NORMS_PLUS_ONE:
        return Weight(weight.shape, lambda: weight.read().float() - 1)
    return weight


def _within(module: str, weights: _Weights) -> _Weights:
    return {f"{module}.{name}": weight for name, weight in weights.items()}
