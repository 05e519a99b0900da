"""Changes logits before a token is drawn: penalties, logit bias, `min_tokens` and grammar masks."""

import functools
from array import array
from collections import Counter

import torch

from deployments.engine.sequence import Sequence
from deployments.kernels.transfer import staged, upload

# `min_tokens` bans stop tokens by adding this amount. The amount is finite so that a stop token
# can still be drawn when a grammar's mask allows no other token.
_BANNED = -1e30


def adjust_logits(logits: torch.Tensor, rows: dict[Sequence, int]) -> None:
    """Applies each sequence's settings to its row of `logits`, in place."""
    _penalise_repetition(logits, rows)
    _add_biases(logits, rows)
    _apply_masks(logits, rows)


def _penalise_repetition(logits: torch.Tensor, rows: dict[Sequence, int]) -> None:
    """Applies the repetition penalty to every token that is in a sequence's prompt or output.

    Many models turn this penalty on by default, so it runs no Python code for each token.
    """
    penalised = [sequence for sequence in rows if sequence.params.repetition_penalty != 1]
    if not penalised:
        return
    device = logits.device
    seen = [array("q", set(sequence.tokens)) for sequence in penalised]
    tokens = _upload_buffer(bytearray().join(seen), torch.long, device)
    row_list = [rows[sequence] for sequence in penalised]
    count_list = [len(distinct) for distinct in seen]
    sequence_rows, counts = upload([row_list, count_list], torch.long, device)
    penalties = [sequence.params.repetition_penalty for sequence in penalised]

    # Entry i of `owners` is the index in `penalised` of the sequence that has seen tokens[i].
    owners = torch.repeat_interleave(counts, output_size=len(tokens))
    factors = upload(penalties, torch.float32, device)[owners]
    token_rows = sequence_rows[owners]
    values = logits[token_rows, tokens]
    logits[token_rows, tokens] = torch.where(values > 0, values / factors, values * factors)


def _add_biases(logits: torch.Tensor, rows: dict[Sequence, int]) -> None:
    row_ids: list[int] = []
    token_ids: list[int] = []
    amounts: list[float] = []
    for sequence, row in rows.items():
        biases = _biases_of(sequence)
        row_ids += [row] * len(biases)
        token_ids += biases.keys()
        amounts += biases.values()
    if token_ids:
        row_index, token_index = upload([row_ids, token_ids], torch.long, logits.device)
        logits[row_index, token_index] += upload(amounts, torch.float32, logits.device)


def _biases_of(sequence: Sequence) -> dict[int, float]:
    """What to add to each token's logit for `logit_bias`, `min_tokens` and the additive penalties.

    The frequency and presence penalties count the output's tokens, and not the prompt's.
    """
    params = sequence.params
    biases = dict(params.logit_bias)
    if params.frequency_penalty or params.presence_penalty:
        for token, count in Counter(sequence.tokens[sequence.prompt_length :]).items():
            bias = biases.get(token, 0) - count * params.frequency_penalty
            biases[token] = bias - params.presence_penalty
    if sequence.output_length < params.min_tokens:
        biases |= dict.fromkeys(params.stop_token_ids, _BANNED)
    return biases


def _apply_masks(logits: torch.Tensor, rows: dict[Sequence, int]) -> None:
    """Adds minus infinity to the logit of every token that `Sequence.allowed` rules out."""
    masks = {row: each.allowed for each, row in rows.items() if each.allowed is not None}
    if not masks:
        return
    device = logits.device
    mask_bytes = _upload_buffer(bytearray().join(masks.values()), torch.uint8, device)
    biases = torch.embedding(_biases_by_mask_byte(device), mask_bytes.int()).view(len(masks), -1)
    vocabulary = logits.shape[1]
    logits.index_add_(0, upload(list(masks), torch.long, device), biases[:, :vocabulary])


@functools.cache
def _biases_by_mask_byte(device: torch.device) -> torch.Tensor:
    """A table from one byte of a mask to eight biases: zero for a set bit, else minus infinity."""
    bits = torch.arange(256)[:, None] >> torch.arange(8) & 1
    biases = torch.where(bits == 1, 0.0, -torch.inf)
    return upload(biases.tolist(), torch.float32, device)


def _upload_buffer(buffer: bytearray, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    values = torch.frombuffer(buffer, dtype=dtype)
    return staged(values, device).to(device, non_blocking=True)
