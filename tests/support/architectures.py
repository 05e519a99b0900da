"""Serves tiny random models of popular architectures, and compares them with `generate`."""

import torch

from deployments.engine.engine import Engine
from deployments.engine.runners.base import UnsupportedModelError
from deployments.engine.runners.select import select_runner
from tests.support import models
from tests.support.engines import random_prompts, run

_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
_LOCAL_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
_EVEN_HEADS = {"hidden_size": 64, "num_key_value_heads": 4}
_LINEAR = {
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
_LINEAR |= {"layer_types": ["linear_attention", "full_attention"]}
_MAMBA2 = {"mamba_n_heads": 6, "mamba_d_head": 16, "mamba_d_state": 8, "mamba_chunk_size": 8}
_LATENT = {
    "kv_lora_rank": 16,
    "q_lora_rank": 16,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 8,
    "v_head_dim": 16,
}
_LATENT |= {
    "n_routed_experts": 4,
    "n_group": 1,
    "topk_group": 1,
    "first_k_dense_replace": 1,
    "head_dim": 8,
}

ARCHITECTURES = {
    **{
        name: {}
        for name in (
            "llama",
            "mistral",
            "qwen2",
            "qwen3",
            "smollm3",
            "gemma",
            "gemma2",
            "gemma3_text",
        )
    },
    **{
        name: {}
        for name in (
            "phi",
            "phi3",
            "gpt2",
            "starcoder2",
            "granite",
            "olmo2",
            "cohere2",
            "glm4",
            "exaone4",
        )
    },
    **dict.fromkeys(("gpt_neox", "stablelm", "bloom", "mpt", "gpt_bigcode"), _EVEN_HEADS),
    "opt": _EVEN_HEADS | {"ffn_dim": 80, "word_embed_proj_dim": 64},
    "gptj": _EVEN_HEADS | {"rotary_dim": 8},
    "falcon": _EVEN_HEADS | {"without": ["head_dim"]},
    "mixtral": _LOCAL_EXPERTS,
    "gpt_oss": _LOCAL_EXPERTS | {"sliding_window": 8},
    "qwen3_moe": _EXPERTS,
    "deepseek_v3": _EXPERTS | _EVEN_HEADS | _LATENT,
    "mamba": {},
    "falcon_mamba": {},
    "mamba2": {"num_heads": 6, "n_groups": 1, "state_size": 8, "chunk_size": 8},
    "rwkv": {},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "jamba": _EXPERTS
    | {"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False},
    "bamba": _MAMBA2 | {"attn_layer_indices": [1]},
    "qwen3_5_text": _LINEAR,
    "qwen3_next": _LINEAR | _EXPERTS | {"shared_expert_intermediate_size": 32},
}


def serve_and_compare(name, **engine_options):
    """The runner's name, or why there is none. Wrong tokens are an AssertionError."""
    oracle, prompts = (
        models.tiny(name, **ARCHITECTURES[name]),
        random_prompts([3, 9, 21, 30], shared=18),
    )
    try:
        runner = select_runner(models.tiny(name, **ARCHITECTURES[name]), threads=1)
    except UnsupportedModelError as reason:
        return f"refused: {reason}"
    engine = Engine(
        runner, **{"cache_blocks": 64, "max_sequences": 4, "step_tokens": 16} | engine_options
    )
    for prompt, (sequence, _) in zip(
        prompts, run(engine, prompts, max_tokens=20, temperature=0), strict=True
    ):
        ids = torch.tensor([prompt])
        options = {
            "max_new_tokens": 20,
            "do_sample": False,
            "eos_token_id": None,
            "attention_mask": torch.ones_like(ids),
        }
        assert sequence.tokens == oracle.generate(ids, **options)[0].tolist(), (
            f"{name} wrote other tokens"
        )
    assert engine.scheduler.preemptions or "cache_blocks" not in engine_options
    return runner.name
