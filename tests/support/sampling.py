"""An oracle for the sampler, which keeps no state and sorts, and random histories to try it on."""

import hashlib
import math
import random
from types import SimpleNamespace

import torch

from deployments.engine.sampler import Sampler
from deployments.engine.sequence import SamplingParams, Sequence
from deployments.kernels.draws import NO_TOKEN

CPU = torch.device("cpu")


def sampler_for(kernel, vocabulary, slots=4, device=CPU):
    runner = SimpleNamespace(sample_tokens=kernel, vocab_size=vocabulary, device=device)
    return Sampler(runner, slots)


def oracle_uniform(seed, choice, position):
    digest = hashlib.blake2b(f"{seed} {choice} {position}".encode(), digest_size=8).hexdigest()
    return int(digest, 16) // 2**11 / 2**53


def oracle_logits(sequence, logits):
    params = sequence.params
    output = sequence.tokens[sequence.prompt_length :]
    changed = []
    for token, logit in enumerate(logits):
        if token in sequence.tokens:
            factor = params.repetition_penalty
            logit = logit / factor if logit > 0 else logit * factor
        logit += params.logit_bias.get(token, 0)
        if token in output:
            logit -= params.frequency_penalty * output.count(token) + params.presence_penalty
        if token in params.stop_token_ids and len(output) < params.min_tokens:
            logit = -1e30
        if sequence.allowed is not None and not sequence.allowed[token // 8] >> token % 8 & 1:
            logit = -math.inf
        changed.append(logit)
    return changed


def oracle_token(sequence, logits):
    params = sequence.params
    logits = oracle_logits(sequence, logits)
    top = max(logits)
    if top == -math.inf:
        return NO_TOKEN
    if params.temperature == 0:
        return logits.index(top)
    weights = [math.exp((logit - top) / params.temperature) for logit in logits]
    ranked = sorted(weights, reverse=True)
    if params.top_k:
        ranked = [weight for weight in ranked if weight >= ranked[: params.top_k][-1]]
    lightest = ranked[-1]
    if params.top_p < 1:
        lightest = ranked[_place_past(ranked, params.top_p)]
    kept = [weight if weight >= max(lightest, params.min_p) else 0 for weight in weights]
    return _place_past(kept, oracle_uniform(params.seed, sequence.choice, sequence.output_length))


def _place_past(weights, share):
    left = share * math.fsum(weights)
    for place, weight in enumerate(weights):
        left -= weight
        if left < 0:
            return place
    raise AssertionError("the share is 1 or more")


def random_sequence(rng, vocabulary, likely):
    """Each setting is on for some sequences. Some come with an output, as after a replay."""

    def sometimes(*values, otherwise):
        return rng.choice(values) if rng.random() < 0.45 else otherwise

    biases = {token: rng.uniform(-3, 3) for token in rng.sample(likely, 3)}
    params = SamplingParams(
        max_tokens=999,
        min_tokens=sometimes(1, 3, otherwise=0),
        temperature=rng.choice([0, 0.3, 1, 1, 2.5]),
        top_p=sometimes(0, 0.31, 0.93, otherwise=1),
        top_k=sometimes(1, 4, 40, vocabulary + 5, otherwise=0),
        min_p=sometimes(0.02, 0.3, 1, otherwise=0),
        repetition_penalty=sometimes(0.6, 1.7, otherwise=1),
        frequency_penalty=sometimes(-0.7, 1.3, otherwise=0),
        presence_penalty=sometimes(-0.9, 1.9, otherwise=0),
        logit_bias=sometimes(biases, otherwise={}),
        stop_token_ids=frozenset(rng.sample(likely, 3)),
        seed=rng.randrange(-(2**63), 2**63),
    )
    # The token past the vocabulary stands for an image's placeholder.
    prompt = [*rng.choices(likely, k=3), vocabulary + 7]
    sequence = Sequence(prompt, params, choice=rng.randrange(3))
    for token in rng.choices(likely, k=sometimes(1, 5, otherwise=0)):
        sequence.append(token)
    return sequence


def assert_follows_the_oracle(kernel, seed, vocabulary, steps, device=CPU):
    """Six sequences take turns in four slots. They come, go, skip steps and lose drawn tokens."""
    rng = random.Random(seed)
    generator = torch.Generator().manual_seed(seed)
    # A few likely tokens come up again and again, so that the penalties decide draws.
    likely = [vocabulary - 1, *rng.sample(range(vocabulary - 1), 6)]
    sampler = sampler_for(kernel, vocabulary, 4, device)
    living = [random_sequence(rng, vocabulary, likely) for _ in range(6)]
    for _ in range(steps):
        if rng.random() < 0.4:
            ended = living.pop(0)
            if rng.random() < 0.5:
                sampler.forget(ended)
            living.append(random_sequence(rng, vocabulary, likely))
        sequences = rng.sample(living[: rng.choice([4, 4, 6])], rng.randint(1, 4))
        for sequence in sequences:
            sequence.allowed = rng.choice([None, None, rng.randbytes(vocabulary // 8 + 2)])
        rows = rng.sample(range(5), len(sequences))
        logits = torch.randn(5, vocabulary, generator=generator)
        logits[:, likely] += rng.choice([0, 5, 5])
        if rng.random() < 0.3:
            logits.round_()  # Many tokens then tie at each cut-off.

        expected = list(map(oracle_token, sequences, logits[rows].tolist()))
        assert sampler.sample(logits.to(device), sequences, rows, []).tokens() == expected
        for sequence, token in zip(sequences, expected, strict=True):
            if token != NO_TOKEN and rng.random() < 0.9:
                sequence.append(token)
