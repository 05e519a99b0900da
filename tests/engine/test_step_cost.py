"""No request makes a step cost much more than the step's token budget stands for."""

import gc
import sys

import pytest

from deployments.contracts.requests import Tenant
from deployments.engine.cache.manager import CacheManager
from deployments.engine.runners.select import transformers_runner
from deployments.engine.scheduling.scheduler import Scheduler
from deployments.engine.sequence import SamplingParams, Sequence
from deployments.kernels.cache import CacheNeeds, CacheSizes
from tests.support import models
from tests.support.engines import drain, engine_for, random_prompts, record_steps, rows_in
from tests.support.runners import on_cpp

SCORING = SamplingParams(max_tokens=1, logprobs=20, score_prompt=True)


@pytest.fixture(scope="module")
def runner():
    return on_cpp(models.tiny("llama"))


def test_a_step_scores_a_quarter_of_the_tokens_that_it_could_prefill(runner):
    engine = engine_for(runner, 64, 4, 64)
    steps = record_steps(engine)
    sequence = Sequence(random_prompts([400])[0], SCORING)
    drain(engine, [sequence])
    assert max(map(rows_in, steps)) == 16
    assert len(sequence.prompt_scores) == 399


def test_a_tenant_is_charged_for_scoring(runner):
    engine = engine_for(runner, 128, 4, 32)
    first, second = random_prompts([480, 480])
    scoring = Sequence(first, SCORING, tenant=Tenant("scores"))
    plain = Sequence(second, SamplingParams(max_tokens=1), tenant=Tenant("prefills"))
    engine.scheduler.add(scoring)
    engine.scheduler.add(plain)
    for _ in range(20):
        engine.step()
    assert plain.computed == 4 * scoring.computed > 0


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("places", [1, 4])
def test_the_choices_of_a_request_score_their_prompt_once(runner, places, overlap):
    prompts = random_prompts([300, 300])
    alone = [Sequence(prompt, SCORING) for prompt in prompts]
    drain(engine_for(runner, 128, 1, 64), alone)
    engine = engine_for(runner, 128, places, 64, overlap)
    steps = record_steps(engine)
    choices = [Sequence(prompts[index // 8], SCORING, request="one") for index in range(16)]
    drain(engine, choices)
    for index, choice in enumerate(choices):
        assert choice.prompt_scores == alone[index // 8].prompt_scores
    # Beyond the two prompts, a choice computes at most its last two blocks of 16 tokens.
    assert sum(map(rows_in, steps)) <= 2 * 300 + 14 * 32


def test_a_model_that_cannot_resume_with_a_chunk_still_keeps_to_the_budget():
    runner = transformers_runner(models.tiny("mamba"))
    prompt = random_prompts([100])[0]
    whole = Sequence(prompt, SamplingParams(max_tokens=4, temperature=0))
    drain(engine_for(runner, 64, 4, 512), [whole])
    engine = engine_for(runner, 64, 4, 64)
    steps = record_steps(engine)
    divided = Sequence(prompt, whole.params)
    drain(engine, [divided])
    # After the first chunk, every token takes a forward of its own.
    assert list(map(rows_in, steps)) == [64, 16, 16, 4, 1, 1, 1]
    assert divided.tokens == whole.tokens


def lines_run_by(work):
    lines = 0

    def count(frame, event, argument):
        nonlocal lines
        lines += 1
        return count

    previous = sys.gettrace()
    gc.disable()  # A collection would run other libraries' callbacks, whose lines would count.
    sys.settrace(count)
    try:
        work()
    finally:
        sys.settrace(previous)
        gc.enable()
    return lines


def planning_work(places, sequences):
    scheduler = Scheduler(CacheManager(CacheNeeds(1), CacheSizes(4096), 2048), places, 2048)
    for index in range(sequences):
        scheduler.add(Sequence([index, 1], SamplingParams(max_tokens=2), request="one"))
    return lines_run_by(scheduler.schedule)


def decoding_work(runner, context):
    """The lines of Python that 32 steps of four sequences run."""
    engine = engine_for(runner, 512, 4, 8192, plans_ahead=True)
    params = SamplingParams(100, presence_penalty=0.5, repetition_penalty=1.1)
    for prompt in random_prompts([context] * 4):
        engine.scheduler.add(Sequence(prompt, params))
    for _ in range(4):
        engine.step()
    return lines_run_by(lambda: [engine.step() for _ in range(32)])


def test_a_decode_step_runs_no_more_python_in_a_long_context(runner):
    assert decoding_work(runner, context=400) <= decoding_work(runner, context=32)


def test_planning_grows_with_the_batch_alone_and_no_faster():
    small_batch = planning_work(places=64, sequences=128)
    assert planning_work(places=64, sequences=2048) == small_batch
    assert planning_work(places=512, sequences=2048) <= 8.5 * small_batch
