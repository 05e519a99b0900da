"""The engine against plain transformers in float32."""

import pytest
import torch

from deployments.engine.runners.packed import PackedRunner
from deployments.engine.runners.select import transformers_runner
from tests.support import described, models, needs
from tests.support.engines import (
    assert_exact_under_stress,
    assert_matches,
    engine_for,
    random_prompts,
    run,
    run_chunked,
    run_preempted,
    run_whole,
)
from tests.support.runners import on_cpp, on_reference

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
YARN_ROPE = {
    "rope_type": "yarn",
    "rope_theta": 1000.0,
    "factor": 4.0,
    "original_max_position_embeddings": 128,
}
LLAMA_FAMILY = {
    "llama": ("llama", {}),
    "llama, bfloat16, tied": ("llama", {"dtype": torch.bfloat16, "tie_word_embeddings": True}),
    "llama, float16, biases": (
        "llama",
        {"dtype": torch.float16, "attention_bias": True, "mlp_bias": True},
    ),
    "llama, scaled rope, wide heads": ("llama", {"rope_parameters": LLAMA3_ROPE, "head_dim": 80}),
    "llama, one kv head": (
        "llama",
        {"num_attention_heads": 8, "num_key_value_heads": 1, "head_dim": 128},
    ),
    "llama, stray window key": ("llama", {"sliding_window": 8, "num_key_value_heads": 4}),
    "qwen2": ("qwen2", {"use_sliding_window": True, "sliding_window": 24, "max_window_layers": 1}),
    "qwen3": ("qwen3", {"rope_parameters": YARN_ROPE}),
    "mistral": ("mistral", {"sliding_window": 21}),
    "smollm3": ("smollm3", {"no_rope_layers": [1, 0]}),
}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
OTHERS = {
    "gemma2": (
        "gemma2",
        {"sliding_window": 21, "attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 9},
    ),
    "gpt2": ("gpt2", {"scale_attn_by_inverse_layer_idx": True}),
    "mixtral": ("mixtral", EXPERTS | {"sliding_window": 30}),
    "gpt_oss, with sinks": (
        "gpt_oss",
        EXPERTS | {"sliding_window": 21, "rope_parameters": YARN_ROPE},
    ),
    "phimoe, window only in its config": ("phimoe", EXPERTS | {"sliding_window": 21}),
}
REAL_RUNNERS = {models.SMOL: "fused", models.GPT2: "packed"}
PROMPTS = random_prompts([1, 11, 12, 69], shared=36)


@pytest.mark.parametrize("name", described.FAMILIES)
def test_every_family_on_the_reference(name):
    model = described.oracle(name)
    assert_exact_under_stress(on_reference(model), model, PROMPTS)


@pytest.mark.parametrize("name", described.FAMILIES)
def test_every_family_on_the_cpp_kernels(name):
    """test_invariance.py shows that the other builds give the same bits as this one."""
    model = described.oracle(name)
    assert_exact_under_stress(on_cpp(model, threads=2), model, PROMPTS)


@pytest.mark.parametrize("name", described.FAMILIES)
def test_every_family_in_int8_with_weights_that_int8_holds_exactly(name):
    model = described.tiny_model(name)
    for matrix in (each for each in model.parameters() if each.ndim > 1):
        matrix.copy_(matrix.sign() * (matrix.abs() > 0.1) * 127 / 512)
    engine = engine_for(on_cpp(model, quantization="int8"), step_tokens=20)
    greedy = {"max_tokens": 8, "temperature": 0, "logprobs": 3}
    assert_matches(model, run(engine, PROMPTS[:2], **greedy, score_prompt=True))


def errors_in_bfloat16(model):
    """How far each logprob of a prompt is from the one that `model` gives."""
    engine = engine_for(on_cpp(model, quantization="bfloat16"))
    ((sequence, _),) = run(engine, PROMPTS[1:2], max_tokens=0, score_prompt=True)
    actual = torch.tensor([score.logprob for score in sequence.prompt_scores])
    expected = models.plain_logprobs(model, sequence.tokens)
    return (actual - expected[range(len(actual)), sequence.tokens[1:]]).abs()


@pytest.mark.parametrize("name", described.FAMILIES)
def test_every_family_in_bfloat16_is_near_float32(name):
    assert errors_in_bfloat16(described.oracle(name)).median() < 0.05


@pytest.mark.parametrize("tied", [False, True])
def test_bfloat16_rounds_the_inputs_of_each_product_and_nothing_else(tied):
    model = models.tiny("llama", dtype=torch.bfloat16, tie_word_embeddings=tied).float()
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.register_forward_pre_hook(lambda _, inputs: inputs[0].bfloat16().float())
    # A value that lies nearly halfway may be rounded either way, which can move a few logprobs.
    assert errors_in_bfloat16(model).median() < 1e-4


@pytest.mark.parametrize("name", LLAMA_FAMILY)
def test_the_cpp_kernels_on_other_types_and_shapes(name):
    model_type, overrides = LLAMA_FAMILY[name]
    model = models.tiny(model_type, **overrides)
    runners = [on_cpp(model, build, threads=2) for build in needs.cpu_builds()]
    for runner in runners:
        assert_exact_under_stress(runner, model.float(), PROMPTS)


@pytest.mark.parametrize("name", LLAMA_FAMILY | OTHERS)
def test_packed_runner_on_tiny_models(name):
    model_type, overrides = (LLAMA_FAMILY | OTHERS)[name]
    served, oracle = (models.tiny(model_type, **overrides).float() for _ in range(2))
    assert_exact_under_stress(PackedRunner(served), oracle, PROMPTS)


def runner_of_real(name, model):
    runner = on_cpp(model, threads=2) if name == models.SMOL else transformers_runner(model)
    assert runner.name == REAL_RUNNERS[name]
    return runner


@pytest.mark.parametrize("name", REAL_RUNNERS)
def test_real_models(name):
    runner = runner_of_real(name, models.pretrained(name))
    words = models.tokenizer(name).encode(
        " ".join(f"On day {day} the tide came in at {day + 3}." for day in range(20))
    )
    prompts = [words[:37], words[:47], words[:36] + words[50:62], words[:36] + words[60:129]]
    assert_matches(models.oracle(name), run_whole(runner, prompts) + run_chunked(runner, prompts))


def start_of(name, dtype="auto"):
    """A real model's first two layers, with its first thousand tokens."""
    model = models.pretrained(name, dtype, num_hidden_layers=2)
    model.resize_token_embeddings(1024)
    return model


@pytest.mark.parametrize("name", REAL_RUNNERS)
def test_real_weights_under_preemption(name):
    """Preemption takes many steps, and is the same whatever the depth and the vocabulary."""
    runner = runner_of_real(name, start_of(name))
    assert_matches(start_of(name, torch.float32), run_preempted(runner, PROMPTS))


def test_packed_runner_in_half_precision_as_on_a_gpu():
    served = models.tiny("gemma2", dtype=torch.bfloat16)
    ((sequence, _),) = run(
        engine_for(PackedRunner(served)), PROMPTS[-1:], max_tokens=0, score_prompt=True
    )
    expected = models.plain_logprobs(
        models.tiny("gemma2", dtype=torch.bfloat16).float(), sequence.tokens
    )
    actual = torch.tensor([score.logprob for score in sequence.prompt_scores])
    assert (actual - expected[range(len(actual)), sequence.tokens[1:]]).abs().mean() < 0.05
