"""Why a request is refused or cut short, in a form that every protocol can translate."""

from dataclasses import dataclass
from typing import NamedTuple


class Overflow(NamedTuple):
    """A prompt's length in tokens, and the lower limit on it."""

    tokens: int
    limit: int


@dataclass(frozen=True)
class Failure:
    """Why a request was refused or cut short. In a stream of events, a failure comes last."""

    status: int
    """The HTTP status of the reply."""
    message: str
    code: str | None = None
    param: str | None = None
    """The field of the client's request that is at fault."""
    retry_after_s: int | None = None
    final: bool = False
    """Whether the reply tells the client's SDK not to retry the request."""
    overflow: Overflow | None = None
    """For a prompt that is too long, if all of it was counted."""


HALTED = Failure(409, "The request was stopped by its key.", "halted", final=True)
"""Ends a request that its own API key has asked the server to stop."""
REPLICA_LOST = Failure(503, "The model's replica stopped.", "replica_lost", retry_after_s=1)
"""Ends a request whose replica died, if no other replica takes the request over."""
REPLICA_UNFIT = Failure(503, "The replica can take no more requests.", "replica_unfit")
"""A broken or stopping replica's answer. The ingress then sends the request to another replica."""
CONTROL_STARTING = Failure(503, "Control is starting.", "control_unavailable", retry_after_s=2)
"""Control's answer to a call that it has not begun, which may therefore be sent again."""


class RequestError(Exception):
    """Carries a `Failure` within one process. Between processes, a failure is sent as a value."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure)
        self.failure = failure


def invalid(message: str, param: str | None = None, code: str = "invalid_value") -> RequestError:
    """Returns the error to raise for a bad request, which the client gets as a 400."""
    return RequestError(Failure(400, message, code, param))


def overloaded(message: str) -> RequestError:
    """Returns the error to raise when a queue is full: a 503 that invites a retry."""
    return RequestError(Failure(503, message, "overloaded", retry_after_s=1))
