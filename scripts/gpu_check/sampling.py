"""Checks and measures the sampler's kernels."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module

import torch

from deployments.engine.sampler import Sampler, Samples
from deployments.engine.sequence import SamplingParams, Sequence
from deployments.kernels.cuda.sampling_check import checked_sampling, triton_sampling
from deployments.kernels.reference import sampling
from scripts.gpu_check.models import prompts
from scripts.gpu_check.setting import ON_CPU, WORK, own_device, timed

oracle = import_module("tests.support.sampling")

_VOCABULARY = 300 if ON_CPU else 151936
_GREEDY = SamplingParams(max_tokens=1000, temperature=0)
_TOP_P = SamplingParams(max_tokens=1000, top_p=0.9)
_EVERY_SETTING = replace(
    _TOP_P, top_k=50, min_p=0.01, repetition_penalty=1.1, presence_penalty=0.5, logit_bias={5: 1.0}
)
# Among this many equally likely tokens, rounding can move a draw to a neighbour.
_NEARBY = _VOCABULARY // 2000


def check() -> Iterator[str]:
    kernel, reasons = checked_sampling(_VOCABULARY, own_device())
    if reasons:
        raise RuntimeError(f"it fell back: {reasons[0]}")
    steps = 3 if ON_CPU else 40
    oracle.assert_follows_the_oracle(kernel, 1, vocabulary=301, steps=steps, device=own_device())
    yield "random settings and histories give the tokens of a naive sampler"

    batch = WORK.batches[-1]
    for params in (_TOP_P, _EVERY_SETTING):
        sequences = _sequences(batch, params)
        logits = _logits(batch, is_peaked=False)
        drawn = []
        for each in (kernel, sampling.sample_tokens):
            sampler = oracle.sampler_for(each, _VOCABULARY, batch, own_device())
            with _refusing_to_wait():
                samples = _sample(sampler, logits.clone(), sequences)
            drawn.append(torch.tensor(samples.tokens()))
        strays = int(((drawn[0] - drawn[1]).abs() > _NEARBY).sum())
        if strays > batch // 100:
            raise ValueError(f"{strays} of {batch} draws are far from the reference's")
    yield f"{_VOCABULARY} flat logits give the reference's tokens, with no wait for the device"


def measure() -> Iterator[str]:
    """Flat logits, as a random model's are, make top-p's search read the most."""
    cases = {
        "greedy": (_GREEDY, True),
        "top-p": (_TOP_P, True),
        "top-p on flat logits": (_TOP_P, False),
        "every setting": (_EVERY_SETTING, True),
    }
    for batch in (1, WORK.batches[-1]):
        results = []
        for name, (params, is_peaked) in cases.items():
            seconds = _step_seconds(_sequences(batch, params), _logits(batch, is_peaked))
            results.append(f"{name} {1000 * seconds:.2f}")
        yield f"ms a step at batch {batch}, host included: {', '.join(results)}"


def _step_seconds(sequences: list[Sequence], logits: torch.Tensor) -> float:
    sampler = oracle.sampler_for(triton_sampling(), _VOCABULARY, len(sequences), own_device())
    tokens: list[int] = []

    def step(own_logits: torch.Tensor) -> None:
        tokens[:] = _sample(sampler, own_logits, sequences).tokens()

    seconds = []
    for _ in range(WORK.repeats):
        seconds.append(timed(partial(step, logits.clone())))
        for sequence, token in zip(sequences, tokens, strict=True):
            sequence.append(token)
    return min(seconds)


def _sample(sampler: Sampler, logits: torch.Tensor, sequences: list[Sequence]) -> Samples:
    return sampler.sample(logits, sequences, list(range(len(sequences))), [])


def _sequences(count: int, params: SamplingParams) -> list[Sequence]:
    return [Sequence(prompt, params, choice) for choice, prompt in enumerate(prompts(count))]


def _logits(rows: int, is_peaked: bool) -> torch.Tensor:
    """Peaked logits give most of the weight to a few dozen tokens, as a trained model's do."""
    torch.manual_seed(0)
    logits = torch.randn(rows, _VOCABULARY, device=own_device())
    return 6 * logits if is_peaked else logits


@contextmanager
def _refusing_to_wait() -> Iterator[None]:
    """Makes torch raise at any call that would wait for the GPU."""
    if ON_CPU:
        yield
        return
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")
