"""The load-time check of a description: it must agree with transformers on a miniature model.

The miniature has the checkpoint's own config, with all its layers and settings, but narrow random
weights and a short window. So the check catches a setting that the description gets wrong, and it
costs the same little for a model of any size.
"""

import re
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from deployments.engine.models.errors import MismatchError
from deployments.engine.models.families import describe
from deployments.engine.models.quiet import transformers_silenced
from deployments.engine.models.tensors import Tensors
from deployments.engine.runners.check import PlainForward
from deployments.engine.runners.fused import fused_on_cpu
from deployments.kernels.cpu.library import CpuKernels

_HEADS = 2
_HIDDEN_SIZE = 64
_EXPERTS_A_GROUP = 4
# The most that each of these sizes may be. None of them changes what kind of sum a model computes.
_SMALL_SIZES = {
    "vocab_size": 128,
    "vocab_size_per_layer_input": 128,
    "hidden_size_per_layer_input": 16,
    "intermediate_size": 48,
    "moe_intermediate_size": 16,
    "moe_shared_expert_intermediate_size": 16,
    "shared_expert_intermediate_size": 16,
    "moe_latent_size": 32,
    "num_experts_per_tok": 2,
    "top_k_experts": 2,
    "num_attention_heads": _HEADS,
    "sliding_window": 8,
    "q_lora_rank": 32,
    "kv_lora_rank": 32,
    "qk_nope_head_dim": 16,
    "v_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "mamba_num_heads": 4,
    "mamba_head_dim": 16,
    "n_groups": 2,
    "ssm_state_size": 16,
    "chunk_size": 8,
}
_EXPERT_COUNTS = ("num_experts", "num_local_experts", "n_routed_experts")
_WRITES_RESIDUAL = re.compile(r"\.(o_proj|out_proj|down_proj|w2)\b")
# Gemma 4 normalises what each layer writes, which undoes any scaling of those matrices.
_NORMS_BEFORE_RESIDUAL = re.compile(r"\.post_(attention|feedforward)_layernorm\.")
_TOLERANCE = 1e-3
# When two experts nearly tie, rounding alone can send a row to the other one. That does not happen
# with several sets of weights in a row, whereas a real mistake shows with all of them.
_TRIES = 3


@transformers_silenced()
def verify_description(config: Any, library: CpuKernels | None) -> float:
    """Returns the error of a text config's description, or raises UnsupportedModelError."""
    small_config = _shrunk(config)
    for seed in range(_TRIES):
        model = _random_model(small_config, seed)
        runner = fused_on_cpu(describe(small_config, Tensors.of_module(model)), library)
        error = PlainForward(model).error_of(runner)
        if error <= _TOLERANCE:
            return error
    raise MismatchError(
        f"with this config, the description's logprobs differ from transformers' by {error:.3g}"
    )


def _shrunk(config: Any) -> Any:
    settings = config.to_dict()
    experts = _EXPERTS_A_GROUP * (settings.get("n_group") or 1)
    limits = _SMALL_SIZES | dict.fromkeys(_EXPERT_COUNTS, experts)
    heads_share_keys = settings.get("num_key_value_heads") != settings["num_attention_heads"]
    limits["num_key_value_heads"] = 1 if heads_share_keys else _HEADS

    def shrink(section: dict[Any, Any]) -> None:
        for key, value in section.items():
            if isinstance(value, dict):  # Gemma 4 has settings for single layers.
                shrink(value)
            elif key in limits and value:
                section[key] = min(value, limits[key])

    # A head keeps its size, on which RoPE depends. Some families work it out from the hidden size.
    usual_head_dim = config.hidden_size // config.num_attention_heads
    if settings.get("head_dim") in (None, usual_head_dim):
        settings["hidden_size"] = min(_HEADS, config.num_attention_heads) * usual_head_dim
    else:
        settings["hidden_size"] = _HIDDEN_SIZE
    shrink(settings)
    settings |= {"pad_token_id": None, "bos_token_id": None, "eos_token_id": None}
    return type(config)(**settings)


@torch.no_grad()
def _random_model(config: Any, seed: int) -> Any:
    model = AutoModelForCausalLM.from_config(
        config, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager"
    )
    generator = torch.Generator().manual_seed(seed)
    for name, tensor in model.state_dict().items():
        noise = torch.randn(tensor.shape, generator=generator)
        if tensor.ndim > 1:
            tensor.copy_(noise * tensor.shape[-1] ** -0.5)
        else:
            tensor.add_(noise * 0.1)
        # Dozens of random layers would blow rounding errors up, if their attention were sharp or
        # each rewrote the residual stream.
        if name.endswith("q_norm.weight"):
            tensor.mul_(tensor.shape[0] ** -0.25)
        elif _WRITES_RESIDUAL.search(name):
            tensor.mul_((config.hidden_size * config.num_hidden_layers) ** -0.5)
        elif config.model_type == "gemma4_text" and _NORMS_BEFORE_RESIDUAL.search(name):
            tensor.mul_(config.num_hidden_layers**-0.5)
    return model.eval()
