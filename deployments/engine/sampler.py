"""Turns logits into tokens and logprobs: the whole batch at once on its device, with one transfer to the host.

No row's arithmetic involves another, so batching changes nothing.
"""

import functools
import hashlib
from typing import NamedTuple

import torch

from deployments.engine.sequence import Score, Sequence
from deployments.kernels.transfer import Download, staged, upload
from deployments.kernels.types import Draw, DrawTokens

# Below this, dividing by the temperature overflows, and the result is greedy anyway.
_LOWEST_TEMPERATURE = 1e-5
# Always as many, so that the order of tied alternatives does not depend on what neighbours ask for.
_ALTERNATIVES = 20
# Finite, so that a token banned by min_tokens is still drawn when a mask leaves no other.
_BANNED = -1e30


class PromptRow(NamedTuple):
    """The logits at `position` of a prompt, which score the token after it."""

    sequence: Sequence
    position: int
    row: int


def uniform(seed: int, choice: int, position: int) -> float:
    """A number in [0, 1) that depends on nothing else, so a generation can be replayed from any position."""
    digest = hashlib.blake2b(b"%d %d %d" % (seed, choice, position), digest_size=8).digest()
    return (int.from_bytes(digest) >> 11) / (1 << 53)


class Samples:
    """Queues the work on the device, changing `logits`. Only `result` waits for it."""

    def __init__(
        self,
        logits: torch.Tensor,
        rows: dict[Sequence, int],
        prompt_rows: list[PromptRow],
        draw_tokens: DrawTokens,
    ) -> None:
        self._sequences, self._prompt_rows, device = list(rows), prompt_rows, logits.device
        self._scored = [
            index for index, sequence in enumerate(rows) if sequence.params.logprobs is not None
        ]
        scored_rows = [rows[self._sequences[index]] for index in self._scored] + [
            entry.row for entry in prompt_rows
        ]
        if scored_rows:
            logprobs = logits[upload(scored_rows, torch.long, device)].log_softmax(dim=1)
        _penalise_repetition(logits, rows)
        _shift(logits, rows)
        _mask(logits, rows)
        tokens = draw_tokens(
            logits, [draw_for(sequence, row, logits.shape[1]) for sequence, row in rows.items()]
        )
        if scored_rows:
            known = upload(
                [sequence.tokens[position + 1] for sequence, position, _ in prompt_rows],
                torch.long,
                device,
            )
            targets = torch.cat(
                [tokens[upload(self._scored, torch.long, device)].clamp(min=0), known]
            )
            top = logprobs.topk(min(_ALTERNATIVES, logits.shape[1]))
            # Float32 holds any token id exactly, so everything travels as one tensor.
            table = torch.cat(
                [logprobs.gather(1, targets[:, None]), top.values, top.indices.float()], dim=1
            )
            tokens = torch.cat([tokens.float(), table.flatten()])
        self._download = Download(tokens)

    def result(self) -> tuple[list[tuple[int, Score | None]], list[Score]]:
        """Each sequence's token and its score, and each prompt row's score."""
        values, count = self._download.result(), len(self._sequences)
        owners = [self._sequences[index] for index in self._scored] + [
            entry.sequence for entry in self._prompt_rows
        ]
        width = (len(values) - count) // max(1, len(owners))
        scores = [
            _score(
                values[count + index * width : count + (index + 1) * width],
                owner.params.logprobs or 0,
            )
            for index, owner in enumerate(owners)
        ]
        token_scores = dict(zip(self._scored, scores, strict=False))
        return [(int(values[index]), token_scores.get(index)) for index in range(count)], scores[
            len(self._scored) :
        ]


def _score(entry: list[float], alternatives: int) -> Score:
    logprob, *top = entry
    values, ids = top[: len(top) // 2], top[len(top) // 2 :]
    return Score(logprob, list(zip(map(int, ids[:alternatives]), values, strict=False)))


def draw_for(sequence: Sequence, row: int, vocabulary: int, ahead: int = 0) -> Draw:
    params = sequence.params
    temperature = params.temperature if params.temperature >= _LOWEST_TEMPERATURE else 0.0
    random = uniform(params.seed, sequence.choice, sequence.output_length + ahead)
    return Draw(random, temperature, params.top_p, params.min_p, min(params.top_k, vocabulary), row)


def _penalise_repetition(logits: torch.Tensor, rows: dict[Sequence, int]) -> None:
    """Covers prompt and output. Many models turn it on by default, so no Python runs for each token."""
    penalised = {
        sequence: row for sequence, row in rows.items() if sequence.params.repetition_penalty != 1
    }
    if not penalised:
        return
    device, joined = logits.device, bytearray().join(sequence.seen for sequence in penalised)
    tokens = staged(torch.frombuffer(joined, dtype=torch.long), device).to(
        device, non_blocking=True
    )
    own_rows, counts = upload(
        [list(penalised.values()), [len(s.seen) for s in penalised]], torch.long, device
    )
    owners = torch.repeat_interleave(counts, output_size=len(tokens))
    factors = upload(
        [sequence.params.repetition_penalty for sequence in penalised], torch.float32, device
    )[owners]
    at = own_rows[owners], tokens
    values = logits[at]
    logits[at] = torch.where(values > 0, values / factors, values * factors)


def _shift(logits: torch.Tensor, rows: dict[Sequence, int]) -> None:
    """Bias, bans, and the frequency and presence penalties, which cover the output alone."""
    row_ids: list[int] = []
    token_ids: list[int] = []
    amounts: list[float] = []
    for sequence, row in rows.items():
        shifts = _shifts(sequence)
        row_ids += [row] * len(shifts)
        token_ids += shifts
        amounts += shifts.values()
    if token_ids:
        at = tuple(upload([row_ids, token_ids], torch.long, logits.device))
        logits[at] += upload(amounts, torch.float32, logits.device)


def _shifts(sequence: Sequence) -> dict[int, float]:
    params = sequence.params
    shifts = dict(params.logit_bias)
    if params.frequency_penalty or params.presence_penalty:
        for token, times in sequence.output_counts.items():
            shifts[token] = (
                shifts.get(token, 0) - times * params.frequency_penalty - params.presence_penalty
            )
    if sequence.output_length < params.min_tokens:
        shifts |= dict.fromkeys(params.stop_token_ids, _BANNED)
    return shifts


def _mask(logits: torch.Tensor, rows: dict[Sequence, int]) -> None:
    masks = {
        row: sequence.allowed for sequence, row in rows.items() if sequence.allowed is not None
    }
    if not masks:
        return
    device, joined = logits.device, bytearray().join(masks.values())
    octets = staged(torch.frombuffer(joined, dtype=torch.uint8), device).to(
        device, non_blocking=True
    )
    shifts = torch.embedding(_shifts_of_octets(device), octets.int()).view(len(masks), -1)
    logits.index_add_(0, upload(list(masks), torch.long, device), shifts[:, : logits.shape[1]])


@functools.cache
def _shifts_of_octets(device: torch.device) -> torch.Tensor:
    table = [[0.0 if octet >> bit & 1 else -torch.inf for bit in range(8)] for octet in range(256)]
    return upload(table, torch.float32, device)
