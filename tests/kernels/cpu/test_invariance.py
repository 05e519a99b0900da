"""On the fused runner, nothing around a request changes a bit of its result."""

from dataclasses import replace

import pytest
import torch

from deployments.engine.engine import Engine
from deployments.engine.runners.fused import FusedRunner, read_weights
from deployments.kernels.cpu.library import CpuKernels
from tests.support import models, needs
from tests.support.engines import random_prompts, roomy, run

SAMPLED = {
    "max_tokens": 40,
    "temperature": 0.9,
    "top_p": 0.95,
    "frequency_penalty": 0.3,
    "seed": 5,
    "logprobs": 5,
}
PROMPTS = random_prompts([3, 1, 30, 64, 111, 17], shared=140)


def outcome(engine, prompts):
    return [(sequence.tokens, scores) for sequence, scores in run(engine, prompts, **SAMPLED)]


@pytest.fixture(scope="module", params=[False, True], ids=["16-bit", "int8"])
def int8(request):
    return request.param


@pytest.fixture(scope="module", params=["smol", "windowed"])
def weights(request):
    if request.param == "smol":
        weights = read_weights(models.pretrained(models.SMOL))
        return replace(weights, layers=weights.layers[:4])
    return read_weights(
        models.tiny("mistral", dtype=torch.float16, sliding_window=170, head_dim=48)
    )


def test_alone_equals_batched_chunked_cached_and_preempted(weights, int8):
    runner = FusedRunner(weights, CpuKernels(needs.cpu_builds()[0], threads=2), int8)
    alone = [outcome(roomy(runner), [prompt])[0] for prompt in PROMPTS]
    assert outcome(roomy(runner), PROMPTS) == alone
    assert outcome(roomy(runner, step_tokens=13), PROMPTS[::-1]) == alone[::-1]
    tight = Engine(runner, cache_blocks=19, max_sequences=8, step_tokens=100)
    assert outcome(tight, PROMPTS) == alone
    assert tight.scheduler.preemptions > 0


def test_thread_count_and_instruction_set_change_nothing(weights, int8):
    setups = [(needs.cpu_builds()[0], 1), *((build, 5) for build in needs.cpu_builds())]
    first, *others = (
        outcome(roomy(FusedRunner(weights, CpuKernels(*setup), int8)), PROMPTS[:3])
        for setup in setups
    )
    assert all(other == first for other in others)
