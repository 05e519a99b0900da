"""The sampler, on the kernels that need no Triton. tests/kernels/cuda has those that do."""

from collections import Counter

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import (
    MinPLogitsWarper,
    RepetitionPenaltyLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from deployments.engine.sampler import draw_for
from deployments.engine.scores import PromptRow
from deployments.engine.sequence import SamplingParams, Sequence
from deployments.engine.uniforms import uniform
from deployments.kernels.cpu.library import CpuKernels
from deployments.kernels.draws import NO_TOKEN, Draw, draw_tokens
from deployments.kernels.reference import sampling
from deployments.kernels.sampler_tables import SamplerTables
from tests.engine.test_step_cost import lines_run_by
from tests.support import needs
from tests.support.sampling import assert_follows_the_oracle, oracle_uniform, sampler_for

EVERY_SETTING = SamplingParams(
    max_tokens=10**6,
    min_tokens=10**6,
    top_p=0.9,
    top_k=5,
    min_p=0.01,
    repetition_penalty=1.1,
    frequency_penalty=0.1,
    presence_penalty=0.1,
    logit_bias={3: 1.0},
    stop_token_ids=frozenset({2}),
)


@pytest.fixture(params=["reference", "cpu"])
def kernel(request):
    if request.param == "reference":
        return sampling.sample_tokens
    return CpuKernels(needs.cpu_builds()[0], 2).sample_tokens


@pytest.fixture
def draw(kernel):
    return lambda logits, draws: draw_tokens(kernel, logits, draws).tolist()


def random_logits(vocabulary=700):
    return 3 * torch.randn(1, vocabulary, generator=torch.Generator().manual_seed(3))


@pytest.mark.parametrize("vocabulary", [9, 48, 301])
def test_random_histories_give_the_oracles_tokens(kernel, vocabulary):
    assert_follows_the_oracle(kernel, seed=vocabulary, vocabulary=vocabulary, steps=100)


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
    draw, temperature, top_k, top_p, min_p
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
        draw(logits, [Draw(i / grid, temperature, top_p, min_p, top_k, 0) for i in range(grid)])
    )
    assert all(expected[token] > 0 for token in counts)
    assert [counts[token] / grid for token in range(700)] == pytest.approx(
        expected.tolist(), abs=1.1 / grid
    )


def test_rows_with_different_settings_draw_together_as_they_do_alone(draw):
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
    assert draw(logits, draws) == [draw(logits, [each])[0] for each in draws]


def test_the_ends_of_the_unit_interval_never_pick_a_banned_token(draw):
    logits = torch.full((1, 1000), -torch.inf)
    logits[0, [300, 600]] = 0
    assert draw(logits, [Draw(u, 1, 1, 0, 0, 0) for u in (0, 1 - 2**-53)]) == [300, 600]


@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize("padding", [0, 40])
def test_logits_that_are_no_distribution_fail_only_their_own_row(draw, temperature, padding):
    logits = torch.tensor([[0, torch.nan, 1], [-torch.inf] * 3, [0, torch.inf, 1], [0, 99, 0]])
    logits = torch.nn.functional.pad(logits, (0, padding), value=-torch.inf)
    draws = [Draw(0.5, temperature, 0.9, 0, 2, row) for row in range(4)]
    assert draw(logits, draws) == [NO_TOKEN, NO_TOKEN, NO_TOKEN, 1]


def test_repetition_penalty_is_that_of_transformers_as_the_output_grows(kernel):
    sampler = sampler_for(kernel, 10)
    sequence = Sequence([0, 1, 7], SamplingParams(99, temperature=3, repetition_penalty=1.7))
    penalise = RepetitionPenaltyLogitsProcessor(1.7)
    for _ in range(12):
        logits = random_logits(10)
        (token,) = sampler.sample(logits, [sequence], [0], []).tokens()
        assert torch.equal(logits, penalise(torch.tensor([sequence.tokens]), random_logits(10)))
        sequence.append(token)


def test_logprobs_are_the_models_own_whatever_the_bias(kernel):
    plain = Sequence([1], SamplingParams(9))
    biased = Sequence([1, 6], SamplingParams(9, logit_bias={4: 100}, temperature=0.3, logprobs=2))
    logits = torch.randn(3, 10, generator=torch.Generator().manual_seed(0))
    logprobs = logits.log_softmax(dim=1)
    prompt_rows = [PromptRow(biased, 0, 1)]
    samples = sampler_for(kernel, 10).sample(logits, [plain, biased], [0, 2], prompt_rows)

    def score(row, token):
        top = logprobs[row].topk(2)
        ranked = list(zip(top.indices.tolist(), top.values.tolist(), strict=True))
        return logprobs[row, token].item(), ranked

    assert samples.tokens()[1] == 4
    assert samples.scores() == ({1: score(2, 4)}, [score(1, 6)])


def test_a_mask_outranks_min_tokens_and_rules_out_what_it_does_not_reach(kernel):
    params = SamplingParams(9, min_tokens=9, stop_token_ids=frozenset({4}), logit_bias={30: 100})
    sequence = Sequence([1], params)
    sequence.allowed = bytes([1 << 4])
    assert sampler_for(kernel, 40).sample(random_logits(40), [sequence], [0], []).tokens() == [4]


def test_a_vanishing_temperature_is_greedy(kernel):
    sequence = Sequence([1], SamplingParams(9, temperature=1e-300))
    samples = sampler_for(kernel, 10).sample(random_logits(10), [sequence], [0], [])
    assert samples.tokens() == [random_logits(10).argmax()]


def test_a_guess_is_drawn_as_the_sampler_would_draw_it(kernel):
    sampler = sampler_for(kernel, 700)
    sequence = Sequence([1], SamplingParams(9, temperature=3, top_k=99, seed=5), choice=2)
    draws = [draw_for(sequence, 0, 700, ahead) for ahead in range(5)]
    for _ in draws:
        sequence.append(*sampler.sample(random_logits(), [sequence], [0], []).tokens())
    assert sequence.tokens[1:] == draw_tokens(kernel, random_logits(), draws).tolist()


def test_logits_of_another_width_and_a_batch_past_the_slots_are_refused(kernel):
    sequences = [Sequence([1], EVERY_SETTING) for _ in range(3)]
    sampler = sampler_for(kernel, 10, slots=2)
    with pytest.raises(ValueError, match="for 8 tokens, and not 10"):
        sampler.sample(torch.zeros(1, 8), sequences[:1], [0], [])
    with pytest.raises(ValueError, match="at most 2 sequences"):
        sampler.sample(torch.zeros(3, 10), sequences, [0, 1, 2], [])


def test_a_slot_is_loaded_once_and_a_newcomer_takes_the_one_longest_out_of_use(monkeypatch):
    loaded = []
    load = SamplerTables.load
    monkeypatch.setattr(SamplerTables, "load", lambda *call: (loaded.append(call[1]), load(*call)))
    sampler = sampler_for(sampling.sample_tokens, 10, slots=3)
    preempted, first, second, newcomer = (Sequence([1], EVERY_SETTING) for _ in range(4))
    steps = [[first, preempted, second], [second, first], [first], [newcomer], [second, first]]
    for sequences in steps:
        rows = list(range(len(sequences)))
        tokens = sampler.sample(torch.zeros(3, 10), sequences, rows, []).tokens()
        for sequence, token in zip(sequences, tokens, strict=True):
            sequence.append(token)
    assert loaded == [0, 1, 2, 1]


class Calls(TorchDispatchMode):
    """Notes the names of torch's operations."""

    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        self.names.add(operation.overloadpacket.__name__)
        return operation(*arguments, **(options or {}))


def test_the_reference_neither_sorts_nor_reads_from_the_device(monkeypatch):
    """A tensor on the meta device has no contents, so reading one back raises."""
    monkeypatch.setattr("deployments.engine.sampler.Download", lambda tokens: None)
    meta = torch.device("meta")
    sequences = [Sequence([1], EVERY_SETTING), Sequence([1], SamplingParams(9))]
    sequences[0].allowed = b"\xff\xff"
    sampler = sampler_for(sampling.sample_tokens, 16, device=meta)
    with Calls() as calls:
        sampler.sample(torch.empty(2, 16, device=meta), sequences, [0, 1], [])
    assert "scatter_add_" in calls.names
    assert calls.names.isdisjoint({"sort", "argsort", "topk", "kthvalue"})


def test_no_python_runs_for_each_token_of_a_prompt_or_an_output():
    def lines_for_two_steps(length):
        sequence = Sequence(list(range(length)), EVERY_SETTING)
        sequence.tokens += range(length)
        sampler = sampler_for(lambda *_: torch.tensor([5]), 1000)

        def steps():
            for _ in range(2):
                sequence.append(*sampler.sample(torch.empty(1, 1000), [sequence], [0], []).tokens())

        return lines_run_by(steps)

    lines_for_two_steps(10)  # The first call also imports parts of NumPy.
    assert lines_for_two_steps(900) == lines_for_two_steps(10)


def test_draws_differ_by_seed_choice_and_position_and_spread_evenly():
    cases = [
        (seed, choice, at) for seed in (0, 1, -1, 11) for choice in (0, 1, 11) for at in range(400)
    ]
    draws = [uniform(*case) for case in cases]
    assert draws == [oracle_uniform(*case) for case in cases]
    assert len(set(draws)) == len(draws)
    assert all(400 < count < 560 for count in Counter(int(draw * 10) for draw in draws).values())
