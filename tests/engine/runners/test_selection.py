"""The choice between the packed and the plain runner, for a model without a description."""

import logging

import pytest

from deployments.engine.models.errors import UnsupportedModelError
from deployments.engine.runners.configs import longest_context
from deployments.engine.runners.select import transformers_runner
from tests.support import models


@pytest.mark.parametrize(
    ("model_type", "overrides", "reason"),
    [
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, "other than attention"),
        ("bloom", {}, "interface"),
    ],
)
def test_models_outside_the_packed_runner_are_plain(caplog, model_type, overrides, reason):
    caplog.set_level(logging.INFO, logger="deployments")
    assert transformers_runner(models.tiny(model_type, **overrides)).name == "plain"
    assert reason in caplog.text


def test_a_model_that_looks_ahead_is_refused():
    with pytest.raises(UnsupportedModelError, match="a step at a time"):
        transformers_runner(models.tiny("bert"))


def test_longrope_is_served_only_while_its_frequencies_are_constant():
    rope = {
        "rope_type": "longrope",
        "rope_theta": 1e4,
        "original_max_position_embeddings": 64,
        "factor": 8.0,
    }
    rope |= {"short_factor": [1.0] * 8, "long_factor": [2.0] * 8}
    assert longest_context(models.tiny("llama", rope_parameters=rope).config) == 64
