"""Saves tiny random models of popular architectures, serves them, and compares with `generate`."""

import tempfile
from pathlib import Path

import torch
from torch.nn.utils.rnn import pad_sequence

from deployments.kernels.cpu.library import best_cpu_kernels
from deployments.model.checkpoint.stored import open_model
from deployments.model.generate.runners import Target, load_runner
from tests.support import described, models
from tests.support.engines import engine_for, random_prompts, run

_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
_EVEN_HEADS = {"hidden_size": 64, "num_key_value_heads": 4}
_LINEAR = {
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "layer_types": ["linear_attention", "full_attention"],
}
_MAMBA2 = {"mamba_n_heads": 6, "mamba_d_head": 16, "mamba_d_state": 8, "mamba_chunk_size": 8}
_JAMBA = {"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False}
_OF_USUAL_SIZES = ("gemma", "gemma2", "phi", "gpt2", "starcoder2", "granite", "olmo2", "cohere2")

ARCHITECTURES = {
    **described.FAMILIES,
    **{name: {} for name in (*_OF_USUAL_SIZES, "glm4", "exaone4", "mamba", "falcon_mamba", "rwkv")},
    **dict.fromkeys(("gpt_neox", "stablelm", "bloom", "mpt", "gpt_bigcode"), _EVEN_HEADS),
    "opt": _EVEN_HEADS | {"ffn_dim": 80, "word_embed_proj_dim": 64},
    "gptj": _EVEN_HEADS | {"rotary_dim": 8},
    "falcon": _EVEN_HEADS | {"without": ["head_dim"]},
    "mamba2": {"num_heads": 6, "n_groups": 1, "state_size": 8, "chunk_size": 8},
    "jamba": _EXPERTS | _JAMBA,
    "bamba": _MAMBA2 | {"attn_layer_indices": [1]},
    "qwen3_next": _LINEAR | _EXPERTS | {"shared_expert_intermediate_size": 32},
}


def load_saved(folder, with_images=False):
    """Returns the runner and the vision tower that a CPU replica would load from a checkpoint."""
    target = Target(torch.device("cpu"), library=best_cpu_kernels(threads=1))
    return load_runner(open_model(Path(folder)), target, with_images)


def greedy_tokens(model, prompt, count):
    """The prompt and its continuation, from transformers' `generate`."""
    return greedy_tokens_of_each(model, [prompt], count)[0]


def greedy_tokens_of_each(model, prompts, count):
    """Each prompt and its continuation, from one call of `generate` with padding on the left."""
    if model.config.model_type == "rwkv" and len(prompts) > 1:
        # RWKV ignores the attention mask, and so would read the padding.
        return [greedy_tokens(model, prompt, count) for prompt in prompts]
    rows = [torch.tensor(prompt) for prompt in prompts]
    ids = pad_sequence(rows, batch_first=True, padding_side="left")
    mask = pad_sequence(list(map(torch.ones_like, rows)), batch_first=True, padding_side="left")
    options = {"max_new_tokens": count, "do_sample": False, "eos_token_id": None}
    written = model.generate(ids, attention_mask=mask, **options)[:, ids.shape[1] :].tolist()
    return [[*prompt, *tokens] for prompt, tokens in zip(prompts, written, strict=True)]


def serve_and_compare(name, blocks=64, plans_ahead=False):
    """Returns the engine that served four requests. Wrong tokens are an AssertionError."""
    oracle = models.tiny(name.partition(",")[0], **ARCHITECTURES[name])
    prompts = random_prompts([3, 9, 21, 30], shared=18)
    with tempfile.TemporaryDirectory() as folder:
        oracle.save_pretrained(folder)
        runner, _ = load_saved(folder)
        engine = engine_for(runner, blocks, sequences=4, step_tokens=16, plans_ahead=plans_ahead)
        results = run(engine, prompts, max_tokens=20, temperature=0)
    written = [sequence.tokens for sequence, _ in results]
    assert written == greedy_tokens_of_each(oracle, prompts, 20), f"{name} wrote other tokens"
    return engine
