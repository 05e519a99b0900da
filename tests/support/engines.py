"""Drives an engine without a thread."""

import random

import pytest

from deployments.engine.engine import Engine
from deployments.engine.sequence import SamplingParams, Sequence
from tests.support import models

TOLERANCE = 0.02


def random_prompts(lengths, vocabulary=200, shared=0):
    generator = random.Random(1)
    prefix = [generator.randrange(3, vocabulary) for _ in range(shared)]
    return [
        prefix + [generator.randrange(3, vocabulary) for _ in range(length)] for length in lengths
    ]


def run(engine, prompts, **params):
    """Returns each finished sequence with the scores of its generated tokens."""
    scores = {Sequence(prompt, SamplingParams(**params)): [] for prompt in prompts}
    for sequence in scores:
        engine.scheduler.add(sequence)
    while not engine.idle:
        for output in engine.step():
            assert output.error is None
            scores[output.sequence] += [output.score] if output.score else []
    assert engine.scheduler.pool.available == engine.scheduler.pool.size
    return list(scores.items())


def roomy(runner, step_tokens=512):
    return Engine(runner, cache_blocks=256, max_sequences=32, step_tokens=step_tokens)


def assert_matches(oracle, results):
    for sequence, scores in results:
        expected = models.plain_logprobs(oracle, sequence.tokens)[:-1]
        start = sequence.prompt_length - 1
        assert sequence.tokens[start + 1 :] == expected[start:].argmax(dim=-1).tolist()
        if sequence.params.score_prompt:
            scores, start = sequence.prompt_scores + scores, 0
        for position, score in zip(range(start, len(expected)), scores, strict=True):
            wanted = [
                expected[position, sequence.tokens[position + 1]].item(),
                *expected[position].topk(3)[0].tolist(),
            ]
            assert [score.logprob, *(value for _, value in score.top)] == pytest.approx(
                wanted, abs=TOLERANCE
            )


def drain(engine, sequences):
    """Runs the sequences to their ends. Returns each one's outputs, errors included."""
    outputs = {sequence: [] for sequence in sequences}
    for sequence in sequences:
        engine.scheduler.add(sequence)
    while not engine.idle:
        for output in engine.step():
            outputs[output.sequence].append(output)
    assert engine.scheduler.pool.available == engine.scheduler.pool.size
    return outputs


def record_steps(engine):
    """Returns a list that gains the chunks of each step that the engine plans."""
    steps = []
    schedule = engine.scheduler.schedule

    def schedule_and_record():
        steps.append(schedule())
        return steps[-1]

    engine.scheduler.schedule = schedule_and_record
    return steps


def rows_in(chunks):
    return sum(end - start for _, start, end in chunks)
