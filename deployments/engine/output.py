"""What the engine gives back for a sequence."""

from collections import abc
from typing import NamedTuple

from deployments.contracts.events import FinishReason
from deployments.engine.sequence import Score, Sequence


class Output(NamedTuple):
    """What a step gave one sequence. There is no token if none was asked for, or on an error."""

    sequence: Sequence
    token: int | None = None
    score: Score | None = None
    finish_reason: FinishReason | None = None
    error: str | None = None
    gathered: abc.Sequence[int] = ()
    """The tokens before `token` that had no outputs, as `Sequence.may_gather` allowed."""


def describe_error(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
