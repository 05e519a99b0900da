"""The load-time check passes a right description and fails a wrong one, at real models' sizes."""

from dataclasses import replace

import pytest
from transformers import AutoConfig

from deployments.engine.models import families
from deployments.engine.models.errors import MismatchError
from deployments.engine.models.families import llama, qwen3
from deployments.engine.runners.miniature import verify_description
from deployments.kernels.cpu.library import CpuKernels
from tests.support import needs

WINDOW_MISTAKES = {
    "ignored": lambda window: None,
    "doubled": lambda window: window * 2,
    "one too short": lambda window: window - 1,
}


@pytest.fixture
def library():
    return CpuKernels(needs.cpu_builds()[0], threads=1)


@pytest.mark.parametrize("model_type", families.FAMILIES)
def test_a_familys_default_config_passes(model_type, library):
    """transformers' defaults are those of a published model, of up to 671 billion parameters."""
    assert verify_description(AutoConfig.for_model(model_type), library) < 2e-4


@pytest.mark.parametrize("mistake", WINDOW_MISTAKES)
def test_a_wrong_window_fails_however_long_the_real_one_is(monkeypatch, library, mistake):
    attention_of = llama._attention_of

    def with_wrong_window(*arguments):
        attention = attention_of(*arguments)
        return replace(attention, window=WINDOW_MISTAKES[mistake](attention.window))

    monkeypatch.setattr(llama, "_attention_of", with_wrong_window)
    with pytest.raises(MismatchError, match="differ from transformers"):
        verify_description(AutoConfig.for_model("mistral", sliding_window=32768), library)


def test_an_ignored_routing_setting_fails(monkeypatch, library):
    routing = qwen3.Routing
    monkeypatch.setattr(qwen3, "Routing", lambda scoring, top_k, normalise: routing(scoring, top_k))
    with pytest.raises(MismatchError, match="differ from transformers"):
        verify_description(AutoConfig.for_model("qwen3_moe", norm_topk_prob=False), library)
