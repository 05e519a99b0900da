"""Makes the transformers config that a GGUF file was converted from.

Where the file leaves a setting out, it gets the value that llama.cpp would use.
"""

from collections.abc import Callable
from typing import Any

from transformers import AutoConfig

from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.gguf.header import Header
from deployments.model.checkpoint.gguf.tensors import as_weight

ROPE_FACTORS = "rope_freqs.weight"
"""The tensor in which Llama 3 holds what each frequency of RoPE is divided by."""
_DEFAULT_ROPE_BASE = 10_000.0
_GEMMA3_27B_LAYERS = 62

_Config = dict[str, Any]


class _Settings:
    """The metadata under the architecture's name, and what the tensors reveal beside it."""

    def __init__(self, header: Header, architecture: str) -> None:
        self.tensors = header.tensors
        self._metadata = header.metadata
        self._architecture = architecture

    def __getitem__(self, key: str) -> Any:
        return self._metadata[f"{self._architecture}.{key}"]

    def get(self, key: str, default: Any = None) -> Any:
        return self._metadata.get(f"{self._architecture}.{key}", default)

    @property
    def layers(self) -> int:
        """The layers for multi-token prediction come last, and are not served."""
        return int(self["block_count"] - self.get("nextn_predict_layers", 0))

    @property
    def head_dim(self) -> int:
        usual = self["embedding_length"] // self["attention.head_count"]
        return int(self.get("attention.key_length", usual))


def read_config(header: Header) -> Any:
    architecture = header.metadata["general.architecture"]
    settings = _Settings(header, architecture)
    return AutoConfig.for_model(**_shared(settings) | _ARCHITECTURES[architecture](settings))


def _shared(settings: _Settings) -> _Config:
    if "token_embd.weight" not in settings.tensors:
        raise LoadError("it lacks the tensor token_embd.weight")
    heads = settings["attention.head_count"]
    return {
        "vocab_size": settings.tensors["token_embd.weight"].shape[0],
        "hidden_size": settings["embedding_length"],
        "num_hidden_layers": settings.layers,
        "num_attention_heads": heads,
        "num_key_value_heads": settings.get("attention.head_count_kv", heads),
        "head_dim": settings.head_dim,
        "max_position_embeddings": settings["context_length"],
        "rms_norm_eps": settings["attention.layer_norm_rms_epsilon"],
        "tie_word_embeddings": "output.weight" not in settings.tensors,
        "attention_bias": "blk.0.attn_output.bias" in settings.tensors,
        # A family's default ids are those of one model. The tokenizer has this model's.
        "bos_token_id": None,
        "eos_token_id": None,
        "pad_token_id": None,
    }


def _dense(settings: _Settings, model_type: str) -> _Config:
    return {
        "model_type": model_type,
        "intermediate_size": settings["feed_forward_length"],
        "rope_parameters": _rope_of_whole_heads(settings),
    }


def _experts(settings: _Settings) -> _Config:
    return {
        "num_experts": settings["expert_count"],
        "num_experts_per_tok": settings["expert_used_count"],
        "moe_intermediate_size": settings["expert_feed_forward_length"],
    }


def _llama(settings: _Settings) -> _Config:
    """The converter writes Mistral and Mixtral as this architecture too."""
    if not settings.get("expert_count"):
        return _dense(settings, "llama") | {"mlp_bias": "blk.0.ffn_up.bias" in settings.tensors}
    return _dense(settings, "mixtral") | {
        "num_local_experts": settings["expert_count"],
        "num_experts_per_tok": settings["expert_used_count"],
    }


def _mistral3(settings: _Settings) -> _Config:
    query_growth = settings.get("attention.temperature_scale")
    if not query_growth:
        return _llama(settings)
    config = _dense(settings, "ministral3")
    config["rope_parameters"] |= {
        "llama_4_scaling_beta": query_growth,
        "original_max_position_embeddings": settings["rope.scaling.original_context_length"],
    }
    return config


def _qwen3_moe(settings: _Settings) -> _Config:
    return _dense(settings, "qwen3_moe") | _experts(settings) | {"norm_topk_prob": True}


def _qwen3_5_mixers(settings: _Settings) -> _Config:
    is_recurrent = settings.get("attention.recurrent_layers")
    pattern = is_recurrent or settings.get("full_attention_interval", 4)
    value_heads = settings["ssm.time_step_rank"]
    return {
        "layer_types": _layer_types("linear_attention", pattern, settings.layers),
        "linear_conv_kernel_dim": settings["ssm.conv_kernel"],
        "linear_num_key_heads": settings["ssm.group_count"],
        "linear_key_head_dim": settings["ssm.state_size"],
        "linear_num_value_heads": value_heads,
        "linear_value_head_dim": settings["ssm.inner_size"] // value_heads,
        "rope_parameters": _rope(settings)
        | {
            "partial_rotary_factor": settings["rope.dimension_count"] / settings.head_dim,
            "mrope_section": settings["rope.dimension_sections"][:3],
        },
    }


def _qwen3_5(settings: _Settings) -> _Config:
    dense = {"model_type": "qwen3_5_text", "intermediate_size": settings["feed_forward_length"]}
    return _qwen3_5_mixers(settings) | dense


def _qwen3_5_moe(settings: _Settings) -> _Config:
    config = _qwen3_5_mixers(settings) | _experts(settings)
    return config | {
        "model_type": "qwen3_5_moe_text",
        "shared_expert_intermediate_size": settings["expert_shared_feed_forward_length"],
    }


def _gemma3(settings: _Settings) -> _Config:
    window = settings.get("attention.sliding_window") or None
    pattern = settings.get("attention.sliding_window_pattern", 6) if window else 1
    # No file states the scale of the queries. It is the size of a head, except in the 27B model.
    query_scalar = settings.head_dim
    if settings.layers == _GEMMA3_27B_LAYERS:
        query_scalar = settings["embedding_length"] // settings["attention.head_count"]
    sliding_base = settings.get("rope.freq_base_swa", _DEFAULT_ROPE_BASE)
    return _dense(settings, "gemma3_text") | {
        "layer_types": _layer_types("sliding_attention", pattern, settings.layers),
        "sliding_window": window or settings["context_length"],
        "query_pre_attn_scalar": query_scalar,
        "final_logit_softcapping": settings.get("final_logit_softcapping") or None,
        "rope_parameters": {
            "full_attention": _rope_of_whole_heads(settings),
            "sliding_attention": {"rope_type": "default", "rope_theta": sliding_base},
        },
    }


def _layer_types(other_type: str, pattern: int | list[bool], layers: int) -> list[str]:
    """`pattern` marks the layers of the other type, or says that every nth has full attention."""
    if isinstance(pattern, int):
        pattern = [number % pattern != 0 for number in range(1, layers + 1)]
    return [other_type if is_other else "full_attention" for is_other in pattern[:layers]]


def _rope_of_whole_heads(settings: _Settings) -> _Config:
    if settings.get("rope.dimension_count", settings.head_dim) != settings.head_dim:
        raise LoadError("its RoPE turns only a part of each head, which is not supported")
    return _rope(settings)


def _rope(settings: _Settings) -> _Config:
    base = {"rope_theta": settings.get("rope.freq_base", _DEFAULT_ROPE_BASE)}
    kind = settings.get("rope.scaling.type", "linear")
    factor = settings.get("rope.scaling.factor") or settings.get("rope.scale_linear") or 1.0
    is_scaled = kind != "none" and factor != 1
    has_factors = ROPE_FACTORS in settings.tensors
    is_known = kind in ("none", "linear", "yarn") and not (is_scaled and has_factors)
    if not is_known or settings.get("rope.scaling.attn_factor", 1) != 1:
        raise LoadError(f"its {kind} scaling of RoPE is not supported")
    if has_factors:
        return base | _factor_for_each_frequency(settings)
    if not is_scaled:
        return base | {"rope_type": "default"}
    if kind == "linear":
        return base | {"rope_type": "linear", "factor": factor}
    return base | _yarn(settings, factor)


def _factor_for_each_frequency(settings: _Settings) -> _Config:
    """LongRoPE is the one type in transformers that takes such a list."""
    factors = as_weight(settings.tensors[ROPE_FACTORS]).read().tolist()
    if len(factors) * 2 != settings.head_dim:
        raise LoadError(f"{ROPE_FACTORS} has {len(factors)} values, not {settings.head_dim // 2}")
    return {
        "rope_type": "longrope",
        "short_factor": factors,
        "long_factor": factors,
        "factor": 1.0,
        "original_max_position_embeddings": settings["context_length"],
    }


def _yarn(settings: _Settings, factor: float) -> _Config:
    trained_context = settings.get("rope.scaling.original_context_length")
    parameters = {
        "rope_type": "yarn",
        "factor": factor,
        "original_max_position_embeddings": trained_context or settings["context_length"],
        "attention_factor": settings.get("rope.scaling.yarn_attn_factor"),
        "beta_fast": settings.get("rope.scaling.yarn_beta_fast"),
        "beta_slow": settings.get("rope.scaling.yarn_beta_slow"),
        "truncate": settings.get("rope.scaling.yarn_truncate"),
    }
    if log_multiplier := settings.get("rope.scaling.yarn_log_multiplier"):
        parameters |= {"mscale": 1.0, "mscale_all_dim": log_multiplier}
    return {name: value for name, value in parameters.items() if value is not None}


_ARCHITECTURES: dict[str, Callable[[_Settings], _Config]] = {
    "gemma3": _gemma3,
    "llama": _llama,
    "mistral3": _mistral3,
    "qwen2": lambda settings: _dense(settings, "qwen2"),
    "qwen3": lambda settings: _dense(settings, "qwen3"),
    "qwen3moe": _qwen3_moe,
    "qwen35": _qwen3_5,
    "qwen35moe": _qwen3_5_moe,
}
