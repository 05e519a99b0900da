"""Adds up the deltas of a generation that has one choice, whichever ingresses received them."""

from deployments.contracts.events import Accepted, Delta, FinishReason
from deployments.contracts.usage import Usage


class Tally:
    """The tokens of a reply so far."""

    def __init__(self, accepted: Accepted) -> None:
        (prompt,) = accepted.prompts
        self.token_ids: list[int] = []
        self.reasoning_tokens = 0
        self.finish_reason: FinishReason | None = None
        self._prompt_tokens = len(prompt.token_ids)
        self._cached_tokens = 0

    @property
    def usage(self) -> Usage:
        return Usage(1, self._prompt_tokens, len(self.token_ids), self._cached_tokens)

    def add(self, delta: Delta) -> None:
        self.token_ids += delta.token_ids
        self.reasoning_tokens += delta.reasoning_tokens
        self.finish_reason = delta.finish_reason
        self._cached_tokens += delta.cached_tokens
