"""Drives an engine without a thread."""

import random

from deployments.engine.engine import Engine
from deployments.engine.sequence import SamplingParams, Sequence


def random_prompts(lengths, vocabulary=200, shared=0):
    generator = random.Random(1)
    prefix = [generator.randrange(3, vocabulary) for _ in range(shared)]
    return [prefix + [generator.randrange(3, vocabulary) for _ in range(length)] for length in lengths]


def run(engine, prompts, **params):
    """Returns each finished sequence with the scores of its generated tokens."""
    scores = {Sequence(prompt, SamplingParams(**params)): [] for prompt in prompts}
    for sequence in scores:
        engine.scheduler.add(sequence)
    while not engine.scheduler.idle:
        for output in engine.step():
            assert output.error is None
            scores[output.sequence] += [output.score] if output.score else []
    assert engine.scheduler.pool.available == engine.scheduler.pool.size
    return list(scores.items())


def roomy(runner, step_tokens=512):
    return Engine(runner, cache_blocks=256, max_sequences=32, step_tokens=step_tokens)
