"""The load check must reject a runner that gets a sliding window of a real size wrong."""

from dataclasses import replace

import pytest

from deployments.engine.runners import fused, packed
from deployments.engine.runners.select import select_runner
from tests.support import models, needs

MISTAKES = {
    "ignored": lambda window: None,
    "doubled": lambda window: window and window * 2,
    "halved": lambda window: window and window // 2,
}


def windowed(model_type, window):
    return models.tiny(model_type, sliding_window=window, max_position_embeddings=4 * window)


def assert_rejected(runner, name):
    assert runner.name != name
    (reason,) = runner.fallbacks
    assert reason.startswith(f"{name} runner") and "sliding window" in reason


@pytest.mark.parametrize("mistake", MISTAKES)
@pytest.mark.parametrize("window", [128, 4096, 32768])
def test_a_fused_runner_with_a_wrong_window_does_not_serve(monkeypatch, window, mistake):
    needs.cpu_builds()
    read_layer = fused._read_layer

    def misread_layer(layer, window):
        return replace(read_layer(layer, window), window=MISTAKES[mistake](window))

    monkeypatch.setattr(fused, "_read_layer", misread_layer)
    assert_rejected(select_runner(windowed("mistral", window), threads=1), "fused")


@pytest.mark.parametrize("mistake", [*MISTAKES, "on every layer"])
def test_a_packed_runner_with_a_wrong_window_does_not_serve(monkeypatch, mistake):
    distort = MISTAKES.get(mistake, lambda window: 4096)
    options = packed.AttentionOptions

    def wrong_options(scale, window, *others):
        return options(scale, distort(window), *others)

    monkeypatch.setattr(packed, "AttentionOptions", wrong_options)
    assert_rejected(select_runner(windowed("gemma2", 4096), threads=1), "packed")


@pytest.mark.parametrize("window", [17, 128, 2047, 32768])
@pytest.mark.parametrize(
    ("model_type", "name"), [("mistral", "fused"), ("llama", "fused"), ("gemma3_text", "packed")]
)
def test_a_right_runner_passes_after_a_few_tokens_whatever_the_window(model_type, name, window):
    needs.cpu_builds()
    model = windowed(model_type, window)
    tokens = []
    embedding = model.get_input_embeddings()
    embedding.register_forward_pre_hook(lambda _, inputs: tokens.append(inputs[0].numel()))
    runner = select_runner(model, threads=1)
    assert (runner.name, runner.fallbacks) == (name, [])
    assert sum(tokens) < 200
