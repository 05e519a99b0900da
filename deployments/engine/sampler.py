"""Turns logits into tokens and logprobs. Every row is treated on its own, so batching changes nothing."""

import hashlib

import torch

from deployments.engine.sequence import Score, Sequence
from deployments.kernels.types import NO_TOKEN, Draw, DrawTokens

# Below this, dividing by the temperature overflows, and the result is greedy anyway.
_LOWEST_TEMPERATURE = 1e-5


def uniform(seed: int, choice: int, position: int) -> float:
    """A number in [0, 1) that depends on nothing else, so a generation can be replayed from any position."""
    digest = hashlib.blake2b(b"%d %d %d" % (seed, choice, position), digest_size=8).digest()
    return (int.from_bytes(digest) >> 11) / (1 << 53)


def score(logprobs: torch.Tensor, token: int, alternatives: int) -> Score:
    values, ids = logprobs.topk(min(alternatives, len(logprobs)))
    return Score(logprobs[token].item(), list(zip(ids.tolist(), values.tolist(), strict=True)))


def sample(logits: torch.Tensor, rows: dict[Sequence, int], draw_tokens: DrawTokens) -> list[tuple[int, Score | None]]:
    """Draws each sequence's next token from its row of `logits`, which this changes."""
    logprobs, draws = {}, []
    for sequence, row in rows.items():
        params = sequence.params
        if params.logprobs is not None:
            logprobs[sequence] = logits[row].log_softmax(dim=0)
        _adjust(logits, row, sequence)
        temperature = params.temperature if params.temperature >= _LOWEST_TEMPERATURE else 0.0
        random = uniform(params.seed, sequence.choice, sequence.output_length)
        draws.append(Draw(random, temperature, params.top_p, params.min_p, min(params.top_k, logits.shape[1]), row))
    results = []
    for sequence, token in zip(rows, draw_tokens(logits, draws), strict=True):
        scored = sequence in logprobs and token != NO_TOKEN
        results.append((token, score(logprobs[sequence], token, sequence.params.logprobs or 0) if scored else None))
    return results


def _adjust(logits: torch.Tensor, row: int, sequence: Sequence) -> None:
    """The repetition penalty covers prompt and output; frequency and presence cover the output alone."""
    params, counts, device = sequence.params, sequence.output_counts, logits.device
    if params.repetition_penalty != 1:
        seen = torch.tensor(list(set(sequence.tokens)), device=device)
        values, penalty = logits[row, seen], params.repetition_penalty
        logits[row, seen] = torch.where(values > 0, values / penalty, values * penalty)
    if counts and (params.frequency_penalty or params.presence_penalty):
        times = torch.tensor(list(counts.values()), device=device)
        logits[row, list(counts)] -= times * params.frequency_penalty + params.presence_penalty
    if params.logit_bias:
        logits[row, list(params.logit_bias)] += torch.tensor(list(params.logit_bias.values()), device=device)
    if sequence.output_length < params.min_tokens and params.stop_token_ids:
        logits[row, list(params.stop_token_ids)] = -torch.inf
