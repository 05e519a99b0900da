"""Drives an engine without a thread."""

import functools
import random
from dataclasses import replace

import torch

from deployments.engine.engine import Engine
from deployments.engine.scheduling.scheduler import Chunk
from deployments.engine.sequence import SamplingParams, Sequence
from deployments.kernels.cache import CacheSizes
from tests.support import models

TOLERANCE = 0.02
_GREEDY = {"temperature": 0, "logprobs": 3}
_SHORT_REPLY_TOKENS = 8
_LONG_REPLY_TOKENS = 26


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
    assert holds_nothing(engine.scheduler)
    return list(scores.items())


def holds_nothing(scheduler):
    return all(pool.available == pool.size for pool in scheduler.cache.pools)


def engine_for(runner, blocks=256, sequences=32, step_tokens=512, plans_ahead=False, **parts):
    """With `plans_ahead`, the engine treats the runner as it would a GPU's."""
    runner.abilities = replace(runner.abilities, asynchronous=plans_ahead)
    sizes = CacheSizes(blocks, window_blocks=blocks, state_slots=3 * sequences)
    return Engine(runner, sizes, sequences, step_tokens, **parts)


def assert_matches(oracle, results):
    # A sequence shares the oracle's forward pass over the longest one that starts with its tokens.
    logprobs_of = functools.cache(functools.partial(models.plain_logprobs, oracle))
    longest_first = sorted((tuple(each.tokens) for each, _ in results), key=len, reverse=True)
    for sequence, scores in results:
        tokens = tuple(sequence.tokens)
        longest = next(each for each in longest_first if each[: len(tokens)] == tokens)
        expected = logprobs_of(longest)[: len(tokens) - 1]
        start = sequence.prompt_length - 1
        assert sequence.tokens[start + 1 :] == expected[start:].argmax(dim=-1).tolist()
        if sequence.params.score_prompt:
            scores, start = sequence.prompt_scores + scores, 0
        rows = expected[start:]
        chosen = rows[range(len(rows)), sequence.tokens[start + 1 :]]
        wanted = torch.column_stack([chosen, rows.topk(3).values])
        actual = [[score.logprob, *(value for _, value in score.top)] for score in scores]
        torch.testing.assert_close(torch.tensor(actual), wanted, atol=TOLERANCE, rtol=0)


def assert_exact_under_stress(runner, oracle, prompts):
    """Whole, chunked from a prefix hit, and preempted. The prompts must share 36 tokens."""
    # The preempted runs already decode across blocks and windows, so the others can stop early.
    whole = run_whole(runner, prompts, _SHORT_REPLY_TOKENS)
    assert_matches(oracle, whole + run_chunked(runner, prompts) + run_preempted(runner, prompts))


def run_whole(runner, prompts, max_tokens=_LONG_REPLY_TOKENS):
    return run(engine_for(runner), prompts, max_tokens=max_tokens, score_prompt=True, **_GREEDY)


def run_chunked(runner, prompts):
    """All but the first prompt start from a prefix hit, beside sequences that are decoding."""
    engine = engine_for(runner, step_tokens=7)
    results = run(engine, prompts, max_tokens=_SHORT_REPLY_TOKENS, **_GREEDY)
    first, *others = [sequence.cached_tokens for sequence, _ in results]
    assert (first, set(others)) == (0, {32})
    return results


def run_preempted(runner, prompts):
    results = []
    for score_prompt in (False, True):
        # The longest prompt goes first, so that others start beside it and must give way.
        tight = engine_for(runner, blocks=11, sequences=8, step_tokens=50, plans_ahead=score_prompt)
        params = _GREEDY | {"max_tokens": _LONG_REPLY_TOKENS, "score_prompt": score_prompt}
        results += run(tight, prompts[::-1], **params)
        assert tight.scheduler.preemptions > 1
    return results


def drain(engine, sequences):
    """Runs the sequences to their ends. Returns each one's outputs, errors included."""
    outputs = {sequence: [] for sequence in sequences}
    for sequence in sequences:
        engine.scheduler.add(sequence)
    while not engine.idle:
        for output in engine.step():
            outputs[output.sequence].append(output)
    assert holds_nothing(engine.scheduler)
    return outputs


def run_with_preemptions(engine, sequence, at):
    """Preempts the sequence when it has computed each of these numbers of tokens."""
    engine.scheduler.add(sequence)
    outputs = []
    for computed in at:
        while sequence.computed < computed:
            outputs += engine.step()
        engine.scheduler.remove(sequence)
        engine.scheduler.add(sequence)
    while not engine.idle:
        outputs += engine.step()
    return outputs


def chunks_in(plan):
    """All of a plan as chunks, in the order of their planning."""
    decodes = [Chunk(each, position, position + 1) for each, position in plan.decodes.items()]
    return decodes + plan.chunks


def record_steps(engine):
    """Returns a list that gains the chunks of each step that the engine plans."""
    steps = []
    schedule = engine.scheduler.schedule

    def schedule_and_record():
        plan = schedule()
        steps.append(chunks_in(plan))
        return plan

    engine.scheduler.schedule = schedule_and_record
    return steps


def rows_in(chunks):
    return sum(end - start for _, start, end in chunks)
