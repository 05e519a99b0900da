"""Checkpoints on disk get the runner that the manual names, and then equal `generate`."""

import logging
import re

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForImageTextToText

from deployments.engine.images.encoder import ImageEncoder
from deployments.engine.images.tower import TOWERS
from deployments.engine.models import families
from deployments.engine.models.families import llama
from deployments.engine.sequence import SamplingParams, Sequence
from deployments.kernels.cpu import library
from deployments.kernels.operations import Activation
from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.vision import load_tower
from tests.support import described, models, needs, vision_models
from tests.support.architectures import (
    ARCHITECTURES,
    greedy_tokens,
    load_saved,
    serve_and_compare,
)
from tests.support.engines import drain, engine_for, run


@pytest.fixture(autouse=True)
def log_everything(caplog):
    needs.cpu_builds()
    caplog.set_level(logging.INFO, logger="deployments")


def runners_in_manual(model_type):
    """The runner of each row of the manual's table that lists this `model_type`."""
    manual = (needs.ROOT / "docs/reference/models.md").read_text()
    rows = re.findall(r"(?m)^\|[^|]*\|([^|]*)\| `(fused|packed|plain)` \|", manual)
    return [runner for types, runner in rows if f"`{model_type}`" in types]


def test_every_described_family_has_a_tiny_model():
    assert {name.partition(",")[0] for name in described.FAMILIES} == set(families.FAMILIES)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_four_requests_in_flight_equal_generate_on_the_runner_that_the_manual_names(name):
    runner = serve_and_compare(name).runner
    assert [runner.name] == runners_in_manual(name.partition(",")[0])
    if runner.name == "fused":
        assert runner.fallbacks == []


@pytest.mark.parametrize("name", ["mamba", "jamba", "bloom"])
@pytest.mark.parametrize("plans_ahead", [False, True])
def test_the_plain_runner_under_preemption(name, plans_ahead):
    engine = serve_and_compare(name, blocks=7, plans_ahead=plans_ahead)
    assert (engine.runner.name, engine.scheduler.preemptions > 0) == ("plain", True)


@pytest.mark.parametrize("family", TOWERS)
def test_a_vision_checkpoint_loads_with_and_without_its_tower(family, tmp_path):
    model = vision_models.tiny_vision_model(family)
    model.save_pretrained(tmp_path)
    runner, tower = load_saved(tmp_path, with_images=True)
    prompt = vision_models.prompt_with_images(family)
    images = tower.locate(prompt.tokens, prompt.inputs, lambda: prompt.inputs)
    params = SamplingParams(vision_models.REPLY, temperature=0, logprobs=0)
    engine = engine_for(runner, image_encoder=ImageEncoder(tower))
    (outputs,) = drain(engine, [Sequence(prompt.tokens, params, images=images)]).values()
    vision_models.assert_equals_generate(family, outputs)

    runner, tower = load_saved(tmp_path)
    ((sequence, _),) = run(engine_for(runner), [[5, 6, 7]], max_tokens=8, temperature=0)
    assert (runner.name, tower) == ("fused", None)
    assert sequence.tokens == greedy_tokens(model, [5, 6, 7], 8)


@pytest.mark.parametrize("family", ["mistral3", "qwen3_5"])
def test_a_tower_in_16_bits_keeps_its_rope_frequencies_in_float32(family, tmp_path):
    model = vision_models.tiny_vision_model(family)
    model.save_pretrained(tmp_path)
    tower = load_tower(tmp_path, model.config, torch.device("cpu"), torch.bfloat16)._model
    assert {each.dtype for each in tower.parameters()} == {torch.bfloat16}
    assert {each.dtype for each in tower.buffers()} == {torch.float32}


def test_the_text_model_of_a_whole_gemma_4_checkpoint_is_fused(tmp_path):
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "head_dim": 8}
    vision |= {"num_attention_heads": 2, "num_key_value_heads": 2, "position_embedding_size": 16}
    text_model = described.oracle("gemma4_text")
    config = AutoConfig.for_model(
        "gemma4", text_config=text_model.config.to_dict(), vision_config=vision
    )
    whole = AutoModelForImageTextToText.from_config(config)
    whole.get_decoder().load_state_dict(text_model.model.state_dict())
    whole.lm_head.load_state_dict(text_model.lm_head.state_dict())
    whole.save_pretrained(tmp_path)
    runner, _ = load_saved(tmp_path)
    ((sequence, _),) = run(engine_for(runner), [[5, 6, 7]], max_tokens=8, temperature=0)
    assert (runner.name, sequence.tokens) == ("fused", greedy_tokens(text_model, [5, 6, 7], 8))


@pytest.mark.parametrize(
    ("model_type", "overrides", "runner_name", "reason"),
    [
        ("llama", {"hidden_act": "gelu"}, "packed", "its activation is gelu"),
        ("qwen3_5_text", described.QWEN3_5 | {"hidden_act": "relu"}, "plain", "activation is relu"),
    ],
)
def test_a_setting_that_the_description_lacks_takes_another_runner_and_says_why(
    tmp_path, model_type, overrides, runner_name, reason
):
    models.tiny(model_type, **overrides).save_pretrained(tmp_path)
    runner, _ = load_saved(tmp_path)
    assert runner.name == runner_name
    assert runner.fallbacks[0].startswith("fused runner") and reason in runner.fallbacks[0]


def test_a_family_without_a_description_is_no_fallback(tmp_path, caplog):
    models.tiny("gemma2").save_pretrained(tmp_path)
    runner, _ = load_saved(tmp_path)
    assert (runner.name, runner.fallbacks) == ("packed", [])
    assert "the gemma2 family has no description" in caplog.text


def test_a_description_that_disagrees_with_transformers_does_not_serve(tmp_path, monkeypatch):
    monkeypatch.setattr(llama, "activation_named", lambda name: Activation("gelu_tanh"))
    models.tiny("llama").save_pretrained(tmp_path)
    runner, _ = load_saved(tmp_path)
    assert runner.name == "packed"
    assert "differ from transformers" in runner.fallbacks[0]


def test_sizes_that_the_cpp_kernels_lack_take_the_reference(tmp_path):
    models.tiny("llama", head_dim=8).save_pretrained(tmp_path)
    runner, _ = load_saved(tmp_path)
    assert (runner.name, runner.kernels) == ("fused", "reference")
    assert "multiples of 16" in runner.fallbacks[0]


def test_without_built_kernels_the_reference_serves_and_the_log_says_so(
    tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr(library, "usable_builds", dict)
    models.tiny("llama").save_pretrained(tmp_path)
    assert load_saved(tmp_path)[0].kernels == "reference"
    assert "Install a C++ compiler" in caplog.text


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("model.layers.0.mlp.up_proj.scale", torch.ones(1)),
        ("model.layers.0.mlp.up_proj.bias", torch.ones(80)),
        ("model.layers.2.mlp.up_proj.weight", torch.ones(80, 48)),
        ("model.layers.0.mlp.up_proj.weight", torch.ones(80, 48, dtype=torch.int8)),
        ("model.layers.0.mlp.up_proj.weight", torch.ones(96, 48)),
        ("model.layers.0.mlp.up_proj.weight", None),
    ],
    ids=["scale", "bias", "extra layer", "integers", "shape", "missing"],
)
def test_a_described_family_refuses_tensors_that_do_not_match_and_names_them(
    tmp_path, name, tensor
):
    models.tiny("llama").save_pretrained(tmp_path)
    tensors = load_file(tmp_path / "model.safetensors") | {name: tensor}
    kept = {name: each.clone() for name, each in tensors.items() if each is not None}
    save_file(kept, tmp_path / "model.safetensors")
    with pytest.raises(LoadError, match=name):
        load_saved(tmp_path)


@pytest.mark.parametrize(
    "options", [{"max_shard_size": "20KB"}, {"save_original_format": False}], ids=str
)
def test_experts_load_from_shards_and_from_stacked_tensors(tmp_path, options):
    model = described.oracle("mixtral")
    model.save_pretrained(tmp_path, **options)
    runner, _ = load_saved(tmp_path)
    ((sequence, _),) = run(engine_for(runner), [[5, 6, 7]], max_tokens=8, temperature=0)
    assert (runner.name, sequence.tokens) == ("fused", greedy_tokens(model, [5, 6, 7], 8))
