"""Loading a model that generates text: its defaults, its limits and its refusals."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from deployments.config import ModelConfig
from deployments.contracts.requests import GenerationRequest, Sampling
from deployments.model.checkpoint.download import fetch
from deployments.model.checkpoint.errors import LoadError
from deployments.model.generate import target
from deployments.model.generate.loading import load_model
from tests.support import models, needs
from tests.support.replies import finish


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """Its tokenizer is small, because every test loads it anew."""
    path = tmp_path_factory.mktemp("checkpoint")
    return models.save_scripted(path, models.small_tokenizer(), scripts=[" a the"])


@pytest.fixture
def folder(checkpoint, tmp_path):
    return shutil.copytree(checkpoint, tmp_path / "model")


def load(folder, **settings):
    config = ModelConfig(name="m", source=str(folder), **settings)
    return load_model(config, fetch(config))


def test_the_generation_config_gives_defaults_that_a_request_overrides(folder):
    written = {
        "temperature": 0.6,
        "top_p": 0.9,
        "top_k": 20,
        "repetition_penalty": 1.1,
        "eos_token_id": [8, 9],
    }
    (folder / "generation_config.json").write_text(json.dumps(written))
    (plan,) = map(finish, load(folder).admission.plan(GenerationRequest([[5]], Sampling(top_k=0))))
    params = plan.params
    assert (params.temperature, params.top_p, params.repetition_penalty) == (0.6, 0.9, 1.1)
    assert params.top_k == 0
    assert params.stop_token_ids == {2, 8, 9}


def sampled_with(model, **requested):
    """Returns the temperature, top_p and top_k of a request that gives only `requested`."""
    (plan,) = map(finish, model.admission.plan(GenerationRequest([[5]], Sampling(**requested))))
    return plan.params.temperature, plan.params.top_p, plan.params.top_k


@pytest.mark.parametrize("do_sample", [True, False])
def test_a_request_overrides_the_sampling_setting_which_overrides_the_checkpoint(folder, do_sample):
    written = {"do_sample": do_sample, "temperature": 0.6, "top_p": 0.9, "top_k": 20}
    (folder / "generation_config.json").write_text(json.dumps(written))
    model = load(folder, sampling={"temperature": 0.3, "top_k": 0})
    assert sampled_with(model) == (0.3, 0.9, 0)
    assert sampled_with(model, temperature=0, top_p=0.5, top_k=7) == (0, 0.5, 7)


def test_a_checkpoint_that_does_not_sample_is_greedy_until_a_temperature_is_given(folder):
    written = {"do_sample": False, "temperature": 0.6, "top_k": 20}
    (folder / "generation_config.json").write_text(json.dumps(written))
    model = load(folder, sampling={"top_p": 0.8})
    assert sampled_with(model) == (0, 0.8, 20)
    assert sampled_with(model, temperature=1.5) == (1.5, 0.8, 20)


def test_fp8_weights_are_refused_in_a_model_and_in_a_draft_model(folder, checkpoint):
    tensors = {name: each.clone() for name, each in load_file(folder / "model.safetensors").items()}
    tensors["lm_head.weight"] = tensors["lm_head.weight"].to(torch.float8_e4m3fn)
    save_file(tensors, folder / "model.safetensors")
    with pytest.raises(LoadError, match=r"lm_head.weight \(F8_E4M3\)"):
        load(folder)
    needs.cpu_builds()
    with pytest.raises(LoadError, match=r"draft_model .* lm_head.weight \(F8_E4M3\)"):
        load(checkpoint, draft_model=str(folder))


def test_a_small_cache_shortens_the_context_unless_one_was_asked_for(folder, caplog):
    bytes_per_token = 256
    sixty_four_tokens = 64 * bytes_per_token / 2**30
    assert load(folder, kv_cache_gb=sixty_four_tokens).admission.limits.context == 64
    assert "raise kv_cache_gb" in caplog.text
    with pytest.raises(LoadError, match="holds 64 tokens, fewer than a context of 100"):
        load(folder, kv_cache_gb=sixty_four_tokens, max_context=100)


def test_a_context_beyond_the_models_is_refused(folder):
    with pytest.raises(LoadError, match="up to 128 tokens"):
        load(folder, max_context=129)


def test_what_the_packed_runner_cannot_do_says_why(tmp_path):
    needs.cpu_builds()
    models.tiny("gpt2", vocab_size=1024).save_pretrained(tmp_path)
    models.small_tokenizer().save_pretrained(tmp_path)
    with pytest.raises(LoadError, match="cannot be served with quantization: int8"):
        load(tmp_path, quantization="int8")
    with pytest.raises(LoadError, match="with quantization: bfloat16"):
        load(tmp_path, quantization="bfloat16")
    with pytest.raises(LoadError, match="draft_model needs the fused runner"):
        load(tmp_path, draft_model=str(tmp_path))


@pytest.mark.parametrize(
    ("draft_model", "words"),
    [(models.GPT2, "different vocabulary"), ("/no/such/draft", "/no/such/draft")],
)
def test_what_cannot_be_a_draft_model_says_why(checkpoint, draft_model, words):
    needs.cpu_builds()
    with pytest.raises(LoadError, match=words):
        load(checkpoint, draft_model=draft_model)


@pytest.mark.parametrize("has_instruction", [False, True])
def test_bfloat16_loads_on_any_cpu_and_warns_where_it_is_slower(
    checkpoint, caplog, monkeypatch, has_instruction
):
    build = needs.cpu_builds()[0]
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_instruction})
    model = load(checkpoint, quantization="bfloat16")
    assert model.engine.runner.kernels == f"{build} bfloat16"
    assert ("lacks AVX-512 BF16" in caplog.text) != has_instruction


def test_a_gpu_refuses_bfloat16(checkpoint):
    config = ModelConfig(name=str(checkpoint), quantization="bfloat16")
    with pytest.raises(LoadError, match="quantization: bfloat16 works only on a CPU"):
        load_model(config, fetch(config), "cuda:0")


def test_an_fp8_cache_is_honoured_or_refused(checkpoint, tmp_path, monkeypatch):
    needs.cpu_builds()
    with pytest.raises(LoadError, match="fp8 needs a GPU"):
        load(checkpoint, kv_cache_dtype="fp8")

    monkeypatch.setattr(target, "best_cpu_kernels", lambda threads: None)
    for family in ("llama", "olmo2"):
        models.tiny(family, vocab_size=1024).save_pretrained(tmp_path / family)
        models.small_tokenizer().save_pretrained(tmp_path / family)
    with pytest.raises(LoadError, match=r"fp8 needs the fused runner.*olmo2 family"):
        load(tmp_path / "olmo2", kv_cache_dtype="fp8")
    fp8, floats = (
        load(tmp_path / "llama", kv_cache_dtype=dtype, kv_cache_gb=0.01)
        for dtype in ("fp8", "auto")
    )
    float_bytes = floats.engine.runner.cache_needs.block_bytes
    assert fp8.engine.runner.cache_needs.block_bytes == float_bytes / 4
    assert fp8.fingerprint != floats.fingerprint
