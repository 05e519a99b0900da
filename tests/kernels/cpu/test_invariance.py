"""On the C++ kernels, nothing around a request changes a bit of its result."""

import functools
from itertools import product

import pytest
import torch

from deployments.kernels.batch import Batch, Placement
from deployments.kernels.cache import CacheSizes
from tests.support import described, models, needs
from tests.support.engines import engine_for, random_prompts, run
from tests.support.runners import on_cpp

SAMPLED = {
    "max_tokens": 40,
    "temperature": 0.9,
    "top_p": 0.95,
    "frequency_penalty": 0.3,
    "seed": 5,
    "logprobs": 5,
}
PROMPTS = random_prompts([3, 1, 30, 64, 111, 17], shared=140)
MODELS = ["smol", "a long window", *described.FAMILIES]
QUANTIZATIONS = ["none", "int8", "bfloat16"]


@functools.cache
def model_named(name):
    if name == "smol":
        model = models.pretrained(models.SMOL)
        model.config.num_hidden_layers = 4
        # With all 49,152 tokens, the last matrix would take most of each step.
        model.resize_token_embeddings(12_288)
        return model
    if name == "a long window":
        return models.tiny("mistral", dtype=torch.float16, sliding_window=170, head_dim=48)
    return described.tiny_model(name, torch.bfloat16)


def outcome(engine, prompts):
    return [(sequence.tokens, scores) for sequence, scores in run(engine, prompts, **SAMPLED)]


class Baseline:
    """A model in one quantization, and what each prompt gives alone on a single thread."""

    def __init__(self, name, quantization):
        self.runner_on = functools.partial(on_cpp, model_named(name), quantization=quantization)
        self.runner = self.runner_on(threads=2)
        self.runner.use_threads(1)
        self.alone = [outcome(engine_for(self.runner), [prompt])[0] for prompt in PROMPTS]
        self.runner.use_threads(2)


@pytest.fixture(scope="module", params=list(product(QUANTIZATIONS, MODELS)), ids="-".join)
def baseline(request):
    quantization, name = request.param
    return Baseline(name, quantization)


def test_alone_equals_batched_chunked_cached_and_preempted(baseline):
    runner, alone = baseline.runner, baseline.alone
    assert outcome(engine_for(runner), PROMPTS) == alone

    chunked = run(engine_for(runner, step_tokens=13), PROMPTS[::-1], **SAMPLED)
    assert [(sequence.tokens, scores) for sequence, scores in chunked] == alone[::-1]
    assert max(sequence.cached_tokens for sequence, _ in chunked) == 128

    tight = engine_for(runner, blocks=19, sequences=8, step_tokens=100)
    assert outcome(tight, PROMPTS) == alone
    assert tight.scheduler.preemptions > 0


def test_thread_count_and_instruction_set_change_nothing(baseline):
    for build in needs.cpu_builds():
        runner = baseline.runner_on(build, threads=5)
        assert outcome(engine_for(runner), PROMPTS[:3]) == baseline.alone[:3]


@pytest.mark.parametrize(
    ("token", "placement"),
    [
        (211, Placement([0], write_slot=0)),
        (-1, Placement([0], write_slot=0)),
        (0, Placement([4], write_slot=0)),
        (0, Placement([0], write_slot=2)),
        (0, Placement([0], read_slot=2, write_slot=0)),
    ],
)
def test_indices_are_checked_before_they_reach_cpp(token, placement):
    runner = on_cpp(model_named("lfm2"))
    runner.allocate_cache(CacheSizes(blocks=4, state_slots=2))
    batch = Batch()
    batch.add([token], 0, placement, range(1))
    with pytest.raises(IndexError):
        runner.prepare(batch)()
