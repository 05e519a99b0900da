"""Configs with the sizes of real models, which between them use every kernel.

The tests compile the kernels for these, and scripts/gpu-check times them. The larger models have
fewer layers than the originals, so that two copies of each fit one GPU.
"""

from transformers import AutoConfig

from deployments.kernels.quantized import INT8, Encoding

_LLAMA = {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256}
_MAMBA_LAYERS = ["linear_attention", "moe", "full_attention", "linear_attention", "moe"]

REAL_SHAPES = {
    "Llama 1B": {
        "model_type": "llama",
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 16,
        "tie_word_embeddings": True,
        **_LLAMA,
    },
    "Llama 8B": {
        "model_type": "llama",
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_hidden_layers": 32,
        **_LLAMA,
    },
    "Gemma 4, 12 layers": {"model_type": "gemma4_text", "num_hidden_layers": 12},
    "gpt-oss 20B, 6 layers": {
        "model_type": "gpt_oss",
        "num_hidden_layers": 6,
        "num_local_experts": 32,
    },
    "DeepSeek V3, 2 layers of 64 experts": {
        "model_type": "deepseek_v3",
        "num_hidden_layers": 2,
        "first_k_dense_replace": 0,
        "n_routed_experts": 64,
    },
    "Qwen3.5 9B, 16 layers": {"model_type": "qwen3_5_text", "num_hidden_layers": 16},
    "Nemotron-H, 5 layers": {
        "model_type": "nemotron_h",
        "layers_block_type": _MAMBA_LAYERS,
        "n_routed_experts": 128,
        "num_experts_per_tok": 6,
        "moe_intermediate_size": 1856,
    },
}
"""A size that is not given is transformers' default for the family."""

REAL_ENCODINGS = {
    "GPTQ": Encoding("int", 4, group=128, has_offsets=True),
    "Q5_K": Encoding("int", 5, group=32, has_offsets=True),
    "Q6_K": Encoding("int", 6, group=16),
    "int8": INT8,
    "MXFP4": Encoding("fp4", 4, group=32),
    "FP8": Encoding("fp8", 8, group=128),
}
"""What common formats are read into."""


def real_config(name, layers=None):
    sizes = REAL_SHAPES[name] | ({"num_hidden_layers": layers} if layers else {})
    return AutoConfig.for_model(**sizes, eos_token_id=None, pad_token_id=0)
