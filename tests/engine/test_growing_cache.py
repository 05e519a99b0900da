"""The plain runner stays within its share of a GPU, to the end of the context that it is given."""

import pytest

from deployments.engine.cache.sizing import StepLimits, divide_memory
from deployments.engine.engine import Engine
from deployments.engine.gpu_memory import DoesNotFitError
from deployments.engine.runners.plain import PlainRunner
from deployments.engine.runners.select import transformers_runner
from deployments.engine.sequence import SamplingParams, Sequence
from deployments.kernels.cache import BLOCK_TOKENS
from tests.support import models
from tests.support.metered_gpu import MeteredGpu

MIB = 2**20
LIMITS = StepLimits(sequences=2, tokens=128, context=8192)


@pytest.fixture(scope="module")
def model_and_runner():
    """With eager attention, a step's scores take several times as much as the cache."""
    model = models.tiny("llama", num_hidden_layers=1, max_position_embeddings=LIMITS.context)
    model._supports_sdpa = False
    runner = transformers_runner(model, paged=False)
    assert isinstance(runner, PlainRunner)
    return model, runner


def test_the_longest_sequence_that_the_cache_holds_fits(model_and_runner, monkeypatch):
    model, runner = model_and_runner
    gpu = MeteredGpu(monkeypatch, total=32 * MIB)
    gpu.count(model.parameters())
    memory = gpu.memory(fraction=0.5)
    with gpu:
        cache_bytes = memory.cache_bytes(runner, LIMITS)
        sizes = divide_memory(cache_bytes, runner.cache_needs, LIMITS, shares_prefixes=False)
        context = sizes.blocks * BLOCK_TOKENS
        assert 8 * LIMITS.tokens < context < LIMITS.context

        engine = Engine(runner, sizes, LIMITS.sequences, LIMITS.tokens)
        sequence = Sequence([1] * (context - 2), SamplingParams(max_tokens=1))
        engine.scheduler.add(sequence)
        outputs = []
        while not engine.idle:
            outputs += engine.step()
    assert [output.error for output in outputs] == [None]
    assert 0.7 * memory.budget() < gpu.peak <= memory.budget()


def test_a_cache_whose_longest_sequence_would_not_fit_is_refused(model_and_runner, monkeypatch):
    _, runner = model_and_runner
    whole_context = runner.cache_needs.block_bytes * LIMITS.context // BLOCK_TOKENS
    gpu = MeteredGpu(monkeypatch, total=16 * MIB)
    assert whole_context < 4 * MIB
    with gpu, pytest.raises(DoesNotFitError, match=r"a step .* and the KV cache"):
        gpu.memory().cache_bytes(runner, LIMITS, whole_context)
