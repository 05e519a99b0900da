"""On the fused runner, nothing around a request changes a bit of its result."""

import pytest
import torch

from deployments.engine.engine import Engine
from deployments.engine.runners.fused import FusedRunner, read_weights
from deployments.kernels.cpu.library import CpuKernels
from tests.support import models, needs
from tests.support.engines import random_prompts, roomy, run

SAMPLED = {"max_tokens": 40, "temperature": 0.9, "top_p": 0.95, "frequency_penalty": 0.3, "seed": 5, "logprobs": 5}
PROMPTS = random_prompts([3, 1, 30, 64, 111, 17], shared=40)


def outcome(engine, prompts):
    return [(sequence.tokens, scores) for sequence, scores in run(engine, prompts, **SAMPLED)]


@pytest.fixture(scope="module", params=["smol", "windowed"])
def weights(request):
    if request.param == "smol":
        return read_weights(models.pretrained(models.SMOL))
    return read_weights(models.tiny("mistral", dtype=torch.float16, sliding_window=70, head_dim=48))


def test_alone_equals_batched_chunked_cached_and_preempted(weights):
    runner = FusedRunner(weights, CpuKernels(needs.cpu_builds()[0], threads=2))
    alone = [outcome(roomy(runner), [prompt])[0] for prompt in PROMPTS]
    assert outcome(roomy(runner), PROMPTS) == alone
    assert outcome(roomy(runner, step_tokens=13), PROMPTS[::-1]) == alone[::-1]
    tight = Engine(runner, cache_blocks=13, max_sequences=8, step_tokens=100)
    assert outcome(tight, PROMPTS) == alone
    assert tight.scheduler.preemptions > 0


def test_thread_count_and_instruction_set_change_nothing(weights):
    setups = [(needs.cpu_builds()[0], 1), *((build, 5) for build in needs.cpu_builds())]
    first, *others = (outcome(roomy(FusedRunner(weights, CpuKernels(*setup))), PROMPTS[:3]) for setup in setups)
    assert all(other == first for other in others)
