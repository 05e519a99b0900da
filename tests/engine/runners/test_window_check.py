"""The load check must reject a packed runner that gets a sliding window of a real size wrong."""

import pytest

from deployments.engine.runners import packed
from deployments.engine.runners.select import transformers_runner
from tests.support import models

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


@pytest.mark.parametrize("mistake", [*MISTAKES, "on every layer"])
def test_a_packed_runner_with_a_wrong_window_does_not_serve(monkeypatch, mistake):
    distort = MISTAKES.get(mistake, lambda window: 4096)
    options = packed.AttentionOptions

    def wrong_options(scale, window, *others):
        return options(scale, distort(window), *others)

    monkeypatch.setattr(packed, "AttentionOptions", wrong_options)
    assert_rejected(transformers_runner(windowed("gemma2", 4096)), "packed")


@pytest.mark.parametrize("window", [17, 128, 2047, 32768])
@pytest.mark.parametrize("model_type", ["mistral", "llama", "gemma3_text"])
def test_a_right_runner_passes_after_a_few_tokens_whatever_the_window(model_type, window):
    model = windowed(model_type, window)
    tokens = []
    embedding = model.get_input_embeddings()
    embedding.register_forward_pre_hook(lambda _, inputs: tokens.append(inputs[0].numel()))
    runner = transformers_runner(model)
    assert (runner.name, runner.fallbacks) == ("packed", [])
    assert sum(tokens) < 200
