from collections import Counter

import pytest
import torch
from transformers import (
    MinPLogitsWarper,
    RepetitionPenaltyLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from deployments.engine.sampler import Samples, uniform
from deployments.engine.sequence import SamplingParams, Sequence
from deployments.kernels.cpu.library import CpuKernels
from deployments.kernels.draws import NO_TOKEN, Draw
from deployments.kernels.reference import sampling
from tests.support import needs


@pytest.fixture(params=["reference", "cpu"])
def draw_tokens(request):
    draw = (
        sampling.draw_tokens
        if request.param == "reference"
        else CpuKernels(needs.cpu_builds()[0], 2).draw_tokens
    )
    return lambda logits, draws: draw(logits, draws).tolist()


def random_logits(vocabulary=700):
    return 3 * torch.randn(1, vocabulary, generator=torch.Generator().manual_seed(3))


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "min_p"),
    [
        (1, 0, 1, 0),
        (0.5, 0, 1, 0),
        (2, 7, 1, 0),
        (1.5, 0, 0.6, 0),
        (1.5, 0, 1, 0.2),
        (2, 30, 0.8, 0.1),
        (1, 0, 0, 0),
    ],
)
def test_draws_follow_the_distribution_that_transformers_defines(
    draw_tokens, temperature, top_k, top_p, min_p
):
    logits = expected = random_logits()
    for warper in (
        TemperatureLogitsWarper(float(temperature)),
        TopKLogitsWarper(top_k or 700),
        TopPLogitsWarper(top_p),
        MinPLogitsWarper(min_p),
    ):
        expected = warper(None, expected)
    expected = expected[0].softmax(dim=0)
    # An even grid of draws gives each token its probability to within one grid step.
    grid = 2000
    counts = Counter(
        draw_tokens(
            logits, [Draw(i / grid, temperature, top_p, min_p, top_k, 0) for i in range(grid)]
        )
    )
    assert all(expected[token] > 0 for token in counts)
    assert [counts[token] / grid for token in range(700)] == pytest.approx(
        expected.tolist(), abs=1.1 / grid
    )


def test_rows_with_different_settings_draw_together_as_they_do_alone(draw_tokens):
    logits = 3 * torch.randn(6, 700, generator=torch.Generator().manual_seed(4))
    settings = [
        (0, 1, 0, 0),
        (1, 1, 0, 0),
        (2, 0.5, 0, 0),
        (2, 1, 0, 3),
        (2, 1, 0.3, 0),
        (2, 0.9, 0.01, 700),
    ]
    draws = [
        Draw(u / 9, *setting, 5 - row) for u in range(9) for row, setting in enumerate(settings)
    ]
    assert draw_tokens(logits, draws) == [draw_tokens(logits, [draw])[0] for draw in draws]


def test_the_ends_of_the_unit_interval_never_pick_a_banned_token(draw_tokens):
    logits = torch.full((1, 1000), -torch.inf)
    logits[0, [300, 600]] = 0
    assert draw_tokens(logits, [Draw(u, 1, 1, 0, 0, 0) for u in (0, 1 - 2**-53)]) == [300, 600]


@pytest.mark.parametrize("temperature", [0, 1])
def test_logits_that_are_no_distribution_fail_only_their_own_row(draw_tokens, temperature):
    logits = torch.tensor([[0, torch.nan, 1], [-torch.inf] * 3, [0, torch.inf, 1], [0, 99, 0]])
    draws = [Draw(0.5, temperature, 0.9, 0, 2, row) for row in range(4)]
    assert draw_tokens(logits, draws) == [NO_TOKEN, NO_TOKEN, NO_TOKEN, 1]


def adjusted(prompt, output, **params):
    sequence = Sequence(prompt, SamplingParams(max_tokens=99, **params))
    for token in output:
        sequence.append(token)
    logits = random_logits(10)
    samples = Samples(logits, {sequence: 0}, [], sampling.draw_tokens)
    return logits, samples.tokens()[0], samples.scores()[0].get(0)


def test_frequency_and_presence_count_the_output_only():
    logits, _, _ = adjusted([1, 2], [2, 3, 3, 3], frequency_penalty=0.5, presence_penalty=0.25)
    assert (random_logits(10) - logits)[0].tolist() == pytest.approx(
        [0, 0, 0.75, 1.75, 0, 0, 0, 0, 0, 0], abs=1e-5
    )


def test_repetition_penalty_is_that_of_transformers():
    expected = RepetitionPenaltyLogitsProcessor(1.7)(
        torch.tensor([[0, 1, 2, 4, 4, 5]]), random_logits(10)
    )
    assert torch.equal(adjusted([0, 1, 2], [4, 4, 5], repetition_penalty=1.7)[0], expected)


def test_each_row_has_its_own_repetition_penalty_as_its_output_grows():
    penalties = {2: 1.7, 1: 1.0, 0: 0.5}
    rows = {
        Sequence([row, 7], SamplingParams(99, repetition_penalty=p)): row
        for row, p in penalties.items()
    }
    for token in (7, 4, 4, 5):
        logits = random_logits(10).repeat(3, 1)
        Samples(logits, rows, [], sampling.draw_tokens)
        for sequence, row in rows.items():
            penalise = RepetitionPenaltyLogitsProcessor(penalties[row])
            assert torch.equal(
                logits[row], penalise(torch.tensor([sequence.tokens]), random_logits(10))[0]
            )
            sequence.append(token)


def test_logprobs_are_the_models_own_whatever_the_bias():
    _, token, score = adjusted([1], [], logit_bias={4: 100}, temperature=0.3, logprobs=0)
    assert (token, score.logprob) == (4, random_logits(10)[0].log_softmax(dim=0)[4].item())


def test_stop_tokens_are_banned_until_min_tokens():
    params = {"logit_bias": {4: 100}, "stop_token_ids": frozenset({4}), "min_tokens": 2}
    assert adjusted([1], [5], **params)[1] != 4
    assert adjusted([1], [5, 5], **params)[1] == 4


def test_a_vanishing_temperature_is_greedy():
    assert adjusted([1], [], temperature=1e-300)[1] == random_logits(10).argmax()


def test_draws_differ_by_seed_choice_and_position_and_spread_evenly():
    draws = [
        uniform(seed, choice, at)
        for seed in (0, 1, -1, 11)
        for choice in (0, 1, 11)
        for at in range(400)
    ]
    assert len(set(draws)) == len(draws)
    assert all(400 < count < 560 for count in Counter(int(draw * 10) for draw in draws).values())
