"""Triton's sampling kernels, against the sampler's oracle."""

import pytest
import torch

from deployments.engine.sequence import SamplingParams, Sequence
from deployments.kernels.cuda import sampling_check
from deployments.kernels.draws import NO_TOKEN, Draw, draw_tokens
from deployments.kernels.reference import sampling
from tests.support.sampling import assert_follows_the_oracle, oracle_token, sampler_for


@pytest.fixture
def kernel(device):
    return sampling_check.triton_sampling()


def test_random_histories_give_the_oracles_tokens(kernel, device, monkeypatch):
    # Small blocks make a slot's entries take several rounds.
    monkeypatch.setattr("deployments.kernels.cuda.triton_sampling._ENTRY_BLOCK", 4)
    assert_follows_the_oracle(kernel, seed=1, vocabulary=301, steps=12, device=device)


def test_cut_offs_that_span_many_tiles(kernel, device):
    """The logits are flat, so a search reads more tiles than fit one block."""
    vocabulary = 9001
    settings = [{"top_p": 0.7}, {"top_k": 300}, {"top_k": 20, "top_p": 0.5}, {}]
    sequences = [Sequence([1], SamplingParams(9, seed=3, **each)) for each in settings]
    logits = torch.randn(4, vocabulary, generator=torch.Generator().manual_seed(0))
    expected = list(map(oracle_token, sequences, logits.tolist()))
    sampler = sampler_for(kernel, vocabulary, device=device)
    assert sampler.sample(logits.to(device), sequences, [0, 1, 2, 3], []).tokens() == expected


def test_rows_that_are_no_distribution_and_the_ends_of_the_unit_interval(kernel, device):
    logits = torch.full((4, 1000), -torch.inf)
    logits[1:, [300, 600]] = 0
    logits[1, 5] = torch.nan
    logits[2, 5] = torch.inf
    draws = [Draw(0.5, row % 2, 1, 0, 0, row) for row in range(3)]
    draws += [Draw(uniform, 1, 1, 0, 3, 3) for uniform in (0, 1 - 2**-53)]
    # A draft model's logits may be a slice of wider ones.
    tokens = draw_tokens(kernel, logits.to(device)[:, :700], draws)
    assert tokens.tolist() == [NO_TOKEN, NO_TOKEN, NO_TOKEN, 300, 600]


def test_the_kernels_are_taken_after_their_trial(kernel, device):
    assert sampling_check.checked_sampling(200, device) == (kernel, [])


def test_a_kernel_that_counts_no_tokens_gives_way_to_the_reference(device, monkeypatch):
    monkeypatch.setattr(sampling_check, "triton_sampling", lambda: forgetful)

    def forgetful(logits, draws, tables):
        entries = tables.entries.clone()
        sizes = tables.sizes.clone()
        tokens = sampling.sample_tokens(logits, draws, tables)
        tables.entries = entries
        tables.sizes = sizes
        return tokens

    chosen, (reason,) = sampling_check.checked_sampling(200, device)
    assert chosen is sampling.sample_tokens
    assert reason.startswith("Sampling: ValueError: its")
