"""The logprobs of one step: those of its drawn tokens, and those of prompts' tokens."""

from typing import NamedTuple

import torch

from deployments.engine.sequence import Score, Sequence
from deployments.kernels.transfer import Download, upload

# Every scored row ranks this many tokens, however few its request wants. Otherwise the order of
# tied tokens would depend on what the other requests in the batch ask for.
_RANKED_TOKENS = 20


class PromptRow(NamedTuple):
    """The row of a step's logits that belongs to `position` of a prompt.

    That row scores the prompt's token at `position + 1`.
    """

    sequence: Sequence
    position: int
    row: int


class ScoredDraw(NamedTuple):
    """A draw whose sequence asks for logprobs."""

    number: int
    """Which of the step's draws this is."""
    sequence: Sequence
    row: int


class Scores:
    """Only `result` waits for the device."""

    def __init__(
        self, logits: torch.Tensor, draws: list[ScoredDraw], prompt_rows: list[PromptRow]
    ) -> None:
        """Logprobs describe the model itself, so this must come before any penalty."""
        self._draws = draws
        self._prompt_rows = prompt_rows
        scored: list[ScoredDraw | PromptRow] = [*draws, *prompt_rows]
        self._wanted_counts = [each.sequence.params.logprobs or 0 for each in scored]
        rows = upload([each.row for each in scored], torch.long, logits.device)
        self._logprobs = logits.index_select(0, rows).log_softmax(dim=1)

    def start_download(self, drawn: torch.Tensor) -> None:
        """Makes a line for each row: its token's logprob, the highest logprobs, and their ids."""
        own_logprobs = self._logprobs.gather(1, self._tokens_to_score(drawn)[:, None])
        top = self._logprobs.topk(min(_RANKED_TOKENS, self._logprobs.shape[1]))
        # Float32 holds any token id exactly, so the whole table travels as one tensor.
        self._download = Download(torch.cat([own_logprobs, top.values, top.indices.float()], dim=1))
        del self._logprobs

    def result(self) -> tuple[dict[int, Score], list[Score]]:
        """The draws' scores by their numbers, and the score of each prompt row."""
        scores = list(map(_read_line, self._download.result(), self._wanted_counts))
        by_number = {draw.number: score for draw, score in zip(self._draws, scores, strict=False)}
        return by_number, scores[len(self._draws) :]

    def _tokens_to_score(self, drawn: torch.Tensor) -> torch.Tensor:
        """The token that each scored row is about: the drawn tokens, then the prompts' tokens."""
        numbers = upload([draw.number for draw in self._draws], torch.long, drawn.device)
        # A failed draw gives the negative NO_TOKEN, which cannot be used as an index.
        own = drawn.index_select(0, numbers).long().clamp(min=0)
        if not self._prompt_rows:
            return own
        known = [each.sequence.tokens[each.position + 1] for each in self._prompt_rows]
        return torch.cat([own, upload(known, torch.long, drawn.device)])


def _read_line(line: list[float], wanted: int) -> Score:
    """Keeps as many of the ranked tokens as the line's request wants."""
    logprob, *top = line
    ranked = len(top) // 2
    top_ids = map(int, top[ranked : ranked + wanted])
    return Score(logprob, list(zip(top_ids, top, strict=False)))
