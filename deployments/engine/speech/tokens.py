"""Whisper's special tokens, and the rules for drawing the next token.

The model writes each segment as a timestamp, some text, and a second timestamp.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class SpeechTokens:
    """In the vocabulary, text comes first, then `end`, the other special tokens and timestamps."""

    end: int
    start: int
    previous_text: int
    transcribe: int
    translate: int
    no_speech: int
    first_timestamp: int
    languages: dict[str, int]
    """Each language's token, by its code. An English-only model has none."""
    suppressed: list[int]
    """Text that is never written, such as the symbols of subtitles' notes."""
    latest_first_timestamp: int | None
    """How many steps into its window the first segment may begin."""

    def is_timestamp(self, token_id: int) -> bool:
        return token_id >= self.first_timestamp

    def closes_segment(self, written: Sequence[int]) -> bool:
        """Whether the last token is a timestamp that follows text."""
        if len(written) < 2:
            return False
        return self.is_timestamp(written[-1]) and not self.is_timestamp(written[-2])


class SpeechSampler:
    """Draws a token for each row, under the rules of OpenAI's decoder and of transformers'."""

    def __init__(self, tokens: SpeechTokens, device: torch.device) -> None:
        self._tokens = tokens
        never = [*tokens.suppressed, *range(tokens.end + 1, tokens.first_timestamp)]
        self._never = torch.tensor(never, device=device)

    def draw(
        self, logits: Tensor, written: list[list[int]], temperatures: list[float]
    ) -> list[tuple[int, float]]:
        """Returns each row's token and its logprob. `written` has each row's tokens so far."""
        logits.index_fill_(1, self._never, -math.inf)
        for row, row_written in zip(logits, written, strict=True):
            self._keep_segments_in_form(row, row_written)
        self._prefer_timestamps(logits)
        logprobs = logits.log_softmax(dim=-1)
        for row, temperature in zip(logits, temperatures, strict=True):
            if temperature:
                # The highest score after adding Gumbel noise is a sample from the distribution.
                row.sub_(torch.empty_like(row).exponential_().log_(), alpha=temperature)
        chosen = logits.argmax(dim=-1, keepdim=True)
        chosen_logprobs = logprobs.gather(1, chosen)
        return list(zip(chosen[:, 0].tolist(), chosen_logprobs[:, 0].tolist(), strict=True))

    def _keep_segments_in_form(self, logits: Tensor, written: list[int]) -> None:
        tokens = self._tokens
        first = tokens.first_timestamp
        if not written:
            logits[:first] = -math.inf
            if tokens.latest_first_timestamp is not None:
                logits[first + tokens.latest_first_timestamp + 1 :] = -math.inf
        elif tokens.closes_segment(written):
            # Either the window ends, or the next segment begins, no earlier than this one ended.
            logits[: tokens.end] = -math.inf
            logits[first : written[-1]] = -math.inf
        elif tokens.is_timestamp(written[-1]):
            logits[first:] = -math.inf
        else:
            # Timestamps never fall, so the highest token is the one that opened this segment.
            logits[first : max(written) + 1] = -math.inf

    def _prefer_timestamps(self, logits: Tensor) -> None:
        """Neighbouring timestamps share their probability, so they compete with text as one."""
        others = logits[:, : self._tokens.first_timestamp]
        timestamps = logits[:, self._tokens.first_timestamp :]
        timestamp_wins = timestamps.logsumexp(dim=-1) > others.amax(dim=-1)
        others.masked_fill_(timestamp_wins[:, None], -math.inf)
