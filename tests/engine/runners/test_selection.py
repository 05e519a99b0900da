import logging

import pytest
import torch

from deployments.engine.runners import select
from deployments.engine.runners.base import UnsupportedModelError
from deployments.engine.runners.configs import longest_context
from deployments.kernels.types import Batch
from tests.support import models, needs


@pytest.fixture(autouse=True)
def log_everything(caplog):
    needs.cpu_builds()
    caplog.set_level(logging.INFO, logger="deployments")


def test_the_check_leaves_16_bit_weights_as_they_are():
    model = models.tiny("qwen3", dtype=torch.bfloat16)
    assert select.select_runner(model, 1).name == "fused"
    assert {parameter.dtype for parameter in model.parameters()} == {torch.bfloat16}


@pytest.mark.parametrize(
    ("model_type", "overrides", "reason"),
    [
        ("gemma2", {}, "gemma2 is not of the Llama family"),
        ("llama", {"hidden_act": "gelu"}, "its activation is gelu"),
        ("llama", {"head_dim": 8}, "multiples of 16"),
    ],
)
def test_what_the_fused_runner_does_not_understand_is_packed(caplog, model_type, overrides, reason):
    assert select.select_runner(models.tiny(model_type, **overrides), 1).name == "packed"
    assert reason in caplog.text


def test_a_mismatch_at_load_takes_the_next_runner(caplog):
    model = models.tiny("llama")
    model.model.layers[0].mlp.register_forward_hook(lambda module, inputs, output: output * 2)
    runner = select.select_runner(model, 1)
    assert (runner.name, [reason.partition(":")[0] for reason in runner.fallbacks]) == (
        "packed",
        ["fused runner"],
    )
    assert "differ from the plain forward" in caplog.text


def test_without_built_kernels_the_reference_serves_and_the_log_says_so(caplog, monkeypatch):
    monkeypatch.setattr(select, "usable_builds", dict)
    assert select.select_runner(models.tiny("llama"), 1).kernels == "reference"
    assert "Install a C++ compiler" in caplog.text


@pytest.mark.parametrize(
    ("model_type", "overrides", "reason"),
    [
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, "other than attention"),
        ("bloom", {}, "interface"),
    ],
)
def test_models_outside_the_paged_runners_are_plain(caplog, model_type, overrides, reason):
    assert select.select_runner(models.tiny(model_type, **overrides), 1).name == "plain"
    assert reason in caplog.text


def test_a_model_that_looks_ahead_is_refused():
    with pytest.raises(UnsupportedModelError, match="a step at a time"):
        select.select_runner(models.tiny("bert"), 1)


def test_longrope_is_served_only_while_its_frequencies_are_constant():
    rope = {
        "rope_type": "longrope",
        "rope_theta": 1e4,
        "original_max_position_embeddings": 64,
        "factor": 8.0,
    }
    rope |= {"short_factor": [1.0] * 8, "long_factor": [2.0] * 8}
    assert longest_context(models.tiny("llama", rope_parameters=rope).config) == 64


@pytest.mark.parametrize(("token", "block"), [(211, 0), (-1, 0), (0, 4)])
def test_indices_are_checked_before_they_reach_cpp(token, block):
    runner, batch = select.select_runner(models.tiny("llama"), 1), Batch()
    runner.allocate_cache(4)
    batch.add([token], 0, [block], range(1))
    with pytest.raises(IndexError):
        runner.prepare(batch)()
