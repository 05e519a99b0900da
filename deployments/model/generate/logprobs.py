"""Turns the engine's scores into the logprobs that a client receives."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from deployments.contracts.events import (
    MOST_TOKENS_PER_EVENT,
    Candidate,
    PromptLogprobs,
    TokenLogprobs,
)
from deployments.engine.sequence import Score, Sequence
from deployments.model.workers import Job

PieceOf = Callable[[int], bytes]
"""Gives the bytes of a token."""

_TOKENS_PER_PIECE = 128


def token_logprobs(
    token: int, score: Score | None, text_offset: int, piece_of: PieceOf
) -> TokenLogprobs:
    """`score` is None for a prompt's first token, which nothing predicts."""
    if score is None:
        return TokenLogprobs(Candidate(token, piece_of(token), logprob=None), (), text_offset)
    chosen = Candidate(token, piece_of(token), score.logprob)
    top = tuple((other, piece_of(other), logprob) for other, logprob in score.top)
    return TokenLogprobs(chosen, top, text_offset)


@dataclass
class _ScoredPrompt:
    """A prompt that the engine has scored, and how many of its tokens have been sent."""

    index: int
    sequence: Sequence
    offsets: list[int]
    """Where each token starts in the echoed text. The list is empty if there is no echo."""
    sent: int = 0


class UnsentPromptLogprobs:
    """The prompts of one request whose logprobs are ready to be sent.

    A prompt's logprobs are sent once, however many choices the prompt has.
    """

    def __init__(self, piece_of: PieceOf) -> None:
        self._piece_of = piece_of
        self._prompts: deque[_ScoredPrompt] = deque()
        self._added: set[int] = set()

    def __bool__(self) -> bool:
        return bool(self._prompts)

    def add(self, prompt_index: int, sequence: Sequence, offsets: list[int]) -> None:
        """Takes a sequence that has had an output, and so has all of its prompt's scores."""
        if sequence.score_prompt and prompt_index not in self._added:
            self._added.add(prompt_index)
            self._prompts.append(_ScoredPrompt(prompt_index, sequence, offsets))

    def next_event(self) -> Job[PromptLogprobs]:
        """Builds the next event, which can hold a part of a long prompt or many short prompts."""
        event = PromptLogprobs({})
        for count in range(1, MOST_TOKENS_PER_EVENT + 1):
            prompt = self._prompts[0]
            entries = event.by_prompt.setdefault(prompt.index, [])
            entries.append(self._entry(prompt, prompt.sent))
            prompt.sent += 1
            if prompt.sent == prompt.sequence.prompt_length:
                self._prompts.popleft()
            if not self._prompts:
                break
            if count % _TOKENS_PER_PIECE == 0:
                yield
        return event

    def _entry(self, prompt: _ScoredPrompt, position: int) -> TokenLogprobs:
        token = prompt.sequence.tokens[position]
        score = prompt.sequence.prompt_scores[position - 1] if position else None
        text_offset = prompt.offsets[position] if prompt.offsets else 0
        return token_logprobs(token, score, text_offset, self._piece_of)
