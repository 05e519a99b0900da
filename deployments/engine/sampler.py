"""Turns a step's logits into tokens and logprobs.

The whole batch is sampled at once on its device, with one transfer to the host. No row's
arithmetic involves another row, so batching never changes a result.
"""

import hashlib
from collections import abc
from typing import NamedTuple, Protocol

import torch

from deployments.engine.penalties import adjust_logits
from deployments.engine.sequence import Score, Sequence
from deployments.kernels.draws import Draw, DrawTokens
from deployments.kernels.transfer import Download, upload

# A lower temperature counts as greedy: dividing by it would overflow, and pick the same token.
_LOWEST_TEMPERATURE = 1e-5
# Every scored row ranks this many tokens, however few its request wants. Otherwise the order of
# tied tokens would depend on what the other requests in the batch ask for.
_RANKED_TOKENS = 20
_FLOAT64_BITS = 53


class PromptRow(NamedTuple):
    """The row of a step's logits that belongs to `position` of a prompt.

    That row scores the prompt's token at `position + 1`.
    """

    sequence: Sequence
    position: int
    row: int


def uniform(seed: int, choice: int, position: int) -> float:
    """A pseudo-random number in [0, 1) that depends on the arguments alone.

    There is no generator state, so a generation can be replayed from any position.
    """
    digest = hashlib.blake2b(b"%d %d %d" % (seed, choice, position), digest_size=8).digest()
    leading_bits = int.from_bytes(digest) >> (64 - _FLOAT64_BITS)
    return leading_bits / (1 << _FLOAT64_BITS)


def draw_for(sequence: Sequence, row: int, vocabulary: int, ahead: int = 0) -> Draw:
    """Says how to draw the sequence's next token from `row`, or the token `ahead` places later."""
    params = sequence.params
    temperature = params.temperature
    if temperature < _LOWEST_TEMPERATURE:
        temperature = 0.0
    random = uniform(params.seed, sequence.choice, sequence.output_length + ahead)
    top_k = min(params.top_k, vocabulary)
    return Draw(random, temperature, params.top_p, params.min_p, top_k, row)


class Samples:
    """The tokens and logprobs of one step.

    The constructor only queues the work on the device. `tokens` waits for that work.
    """

    def __init__(
        self,
        logits: torch.Tensor,
        rows: dict[Sequence, int],
        prompt_rows: list[PromptRow],
        draw_tokens: DrawTokens,
    ) -> None:
        """Draws a token for each sequence from its row in `rows`. Changes `logits` in place."""
        self._token_count = len(rows)
        sequences = list(rows)
        self._scored_draws = [
            index for index, each in enumerate(sequences) if each.params.logprobs is not None
        ]
        scored_sequences = [sequences[index] for index in self._scored_draws]
        self._score_owners = scored_sequences + [entry.sequence for entry in prompt_rows]
        scored_rows = [rows[sequence] for sequence in scored_sequences]
        scored_rows += [entry.row for entry in prompt_rows]

        # Logprobs describe the model itself, so they are taken before penalties change the logits.
        logprobs = None
        if scored_rows:
            logprobs = logits[upload(scored_rows, torch.long, logits.device)].log_softmax(dim=1)

        adjust_logits(logits, rows)
        vocabulary = logits.shape[1]
        draws = [draw_for(sequence, row, vocabulary) for sequence, row in rows.items()]
        tokens = draw_tokens(logits, draws)

        if logprobs is None:
            self._download = Download(tokens)
        else:
            table = _score_table(logprobs, self._tokens_to_score(tokens, prompt_rows))
            # Float32 holds any token id exactly, so tokens and scores travel as one tensor.
            self._download = Download(torch.cat([tokens.float(), table.flatten()]))

    def tokens(self) -> list[int]:
        """Waits for each sequence's token, which is NO_TOKEN if its draw failed."""
        return list(map(int, self._download.result()[: self._token_count]))

    def scores(self) -> tuple[dict[int, Score], list[Score]]:
        """The drawn tokens' scores by their sequences' indexes, and each prompt row's score."""
        if not self._score_owners:
            return {}, []
        table = self._download.result()[self._token_count :]
        scores = _read_score_table(table, self._score_owners)
        score_of_draw = dict(zip(self._scored_draws, scores, strict=False))
        return score_of_draw, scores[len(self._scored_draws) :]

    def _tokens_to_score(self, drawn: torch.Tensor, prompt_rows: list[PromptRow]) -> torch.Tensor:
        """The token that each scored row is about: the drawn tokens, then the prompts' tokens."""
        drawn = drawn[upload(self._scored_draws, torch.long, drawn.device)]
        # A failed draw gives the negative NO_TOKEN, which cannot be used as an index.
        drawn = drawn.clamp(min=0)
        known = [entry.sequence.tokens[entry.position + 1] for entry in prompt_rows]
        return torch.cat([drawn, upload(known, torch.long, drawn.device)])


class SampledModel(Protocol):
    """What the sampler needs of a runner."""

    def draw_tokens(self, logits: torch.Tensor, draws: abc.Sequence[Draw]) -> torch.Tensor: ...


class Sampler:
    """Samples every step of one engine."""

    def __init__(self, runner: SampledModel) -> None:
        self._runner = runner

    def sample(
        self,
        logits: torch.Tensor,
        sequences: list[Sequence],
        rows: list[int],
        prompt_rows: list[PromptRow],
    ) -> Samples:
        """Queues a draw for each sequence from its row of `logits`, which it may change."""
        row_of = dict(zip(sequences, rows, strict=True))
        return Samples(logits, row_of, prompt_rows, self._runner.draw_tokens)

    def forget(self, sequence: Sequence) -> None:
        """Is told that a sequence has ended. Nothing is kept from one step to the next."""


def _score_table(logprobs: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    """One line for each token: its logprob, the highest logprobs, and those logprobs' token ids."""
    own_logprobs = logprobs.gather(1, tokens[:, None])
    top = logprobs.topk(min(_RANKED_TOKENS, logprobs.shape[1]))
    return torch.cat([own_logprobs, top.values, top.indices.float()], dim=1)


def _read_score_table(table: list[float], owners: list[Sequence]) -> list[Score]:
    """Reads a flattened `_score_table`, keeping as many alternatives as each line's owner wants."""
    if not owners:
        return []
    width = len(table) // len(owners)
    ranked = (width - 1) // 2
    scores = []
    for index, owner in enumerate(owners):
        logprob, *top = table[index * width : (index + 1) * width]
        wanted = owner.params.logprobs or 0
        top_logprobs = top[:ranked]
        top_ids = map(int, top[ranked : ranked + wanted])
        scores.append(Score(logprob, list(zip(top_ids, top_logprobs, strict=False))))
    return scores
