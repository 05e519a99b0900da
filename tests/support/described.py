"""A tiny random model of each described family, with every feature that the family has.

To test a new family everywhere, add one row to `FAMILIES`.
"""

import functools

import torch

from deployments.engine.models.families import describe
from deployments.engine.models.tensors import Tensors
from tests.support import models

WINDOW = 24
_WINDOWED = {"sliding_window": WINDOW}
_HALF_WINDOWED = _WINDOWED | {"layer_types": ["sliding_attention", "full_attention"]}
_SWITCHED_WINDOW = _HALF_WINDOWED | {"use_sliding_window": True}
_TOP_TWO = {"num_experts_per_tok": 2, "moe_intermediate_size": 32}
_GROUPED_EXPERTS = _TOP_TWO | {
    "n_routed_experts": 8,
    "n_group": 4,
    "topk_group": 2,
    "routed_scaling_factor": 2.5,
}
_YARN = {
    "rope_type": "yarn",
    "rope_theta": 100.0,
    "factor": 16.0,
    "original_max_position_embeddings": 32,
}
_LLAMA3_ROPE = _YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
_LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 100.0,
    "partial_rotary_factor": 0.75,
    "short_factor": [1.0, 1.1, 1.2, 1.3, 1.4, 1.5],
    "long_factor": [4.0] * 6,
}
_GEMMA4 = _WINDOWED | {
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "global_head_dim": 32,
    "final_logit_softcapping": 3.0,
    "vocab_size_per_layer_input": 211,
}
_LATENT = _GROUPED_EXPERTS | {
    "num_key_value_heads": 4,
    "kv_lora_rank": 32,
    "qk_rope_head_dim": 16,
    "qk_nope_head_dim": 32,
    "v_head_dim": 16,
    "first_k_dense_replace": 1,
}
QWEN3_5 = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 80,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "head_dim": 32,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 100.0,
        "partial_rotary_factor": 0.5,
        "mrope_section": [3, 3, 2],
    },
}
_MAMBA = {
    "without": ["num_hidden_layers"],
    "mamba_num_heads": 4,
    "mamba_head_dim": 16,
    "n_groups": 2,
    "ssm_state_size": 32,
    "chunk_size": 8,
}

FAMILIES = {
    "llama": {"attention_bias": True, "mlp_bias": True, "rope_parameters": _LLAMA3_ROPE},
    "mistral": _WINDOWED,
    "ministral3": {"rope_parameters": _YARN | {"llama_4_scaling_beta": 0.3}},
    "qwen2": _SWITCHED_WINDOW | {"tie_word_embeddings": True},
    "qwen3": _SWITCHED_WINDOW,
    "smollm3": _SWITCHED_WINDOW | {"no_rope_layers": [1, 0]},
    "phi3": _WINDOWED
    | {"hidden_size": 64, "original_max_position_embeddings": 256, "rope_parameters": _LONG_ROPE},
    "gemma3_text": _HALF_WINDOWED | {"query_pre_attn_scalar": 24, "final_logit_softcapping": 3.0},
    "gemma4_text": _GEMMA4
    | {"hidden_size_per_layer_input": 16, "num_kv_shared_layers": 2, "use_double_wide_mlp": True},
    "gemma4_text, with experts": _GEMMA4
    | {"hidden_size_per_layer_input": 0, "attention_k_eq_v": True, "num_global_key_value_heads": 1}
    | {"enable_moe_block": True, "num_experts": 5, "top_k_experts": 2, "moe_intermediate_size": 32},
    "qwen3_moe": _TOP_TWO | {"num_experts": 5, "mlp_only_layers": [0], "norm_topk_prob": False},
    "mixtral": _WINDOWED | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "gpt_oss": _HALF_WINDOWED
    | {"num_local_experts": 4, "num_experts_per_tok": 2, "swiglu_limit": 1.5},
    "glm4_moe": _GROUPED_EXPERTS | {"use_qk_norm": True, "attention_bias": True},
    "deepseek_v3": _LATENT
    | {"q_lora_rank": 32, "rope_parameters": _YARN | {"mscale": 1.0, "mscale_all_dim": 1.0}},
    "deepseek_v3, without low-rank queries": _LATENT
    | {"q_lora_rank": None, "rope_interleave": False},
    "qwen3_5_text": QWEN3_5,
    "qwen3_5_moe_text": QWEN3_5
    | _TOP_TWO
    | {"num_experts": 4, "shared_expert_intermediate_size": 16},
    "lfm2": {
        "layer_types": ["full_attention", "conv"],
        "conv_bias": True,
        "block_auto_adjust_ff_dim": False,
    },
    "nemotron_h": _MAMBA | {"layers_block_type": ["linear_attention", "full_attention", "mlp"]},
    "nemotron_h, with experts": _MAMBA
    | _GROUPED_EXPERTS
    | {"layers_block_type": ["full_attention", "moe", "linear_attention"]}
    | {"moe_latent_size": 32, "moe_shared_expert_intermediate_size": 16},
}
"""A name is a `model_type`, and after a comma, what sets the variant apart."""


def tiny_model(name, dtype=torch.float32):
    """A new transformers model, with the same weights on every call."""
    return models.tiny(name.partition(",")[0], dtype, **FAMILIES[name])


def save_with_tokenizer(name, folder, context=512):
    """Writes a checkpoint that a server can load, with a small tokenizer. Returns the model."""
    tokenizer = models.small_tokenizer()
    settings = FAMILIES[name] | {"vocab_size": len(tokenizer), "max_position_embeddings": context}
    if "vocab_size_per_layer_input" in settings:
        settings["vocab_size_per_layer_input"] = len(tokenizer)
    model = models.tiny(name.partition(",")[0], **settings)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model


@functools.cache
def oracle(name):
    return tiny_model(name)


def program_of(model):
    return describe(model.config, Tensors.of_module(model))
