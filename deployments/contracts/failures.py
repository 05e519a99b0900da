"""Why a request is refused or cut short, in a form that every protocol can translate."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Failure:
    """Why a request was refused or cut short. As an event, it is the last one."""

    status: int
    message: str
    code: str | None = None
    param: str | None = None
    retry_after_s: int | None = None
    final: bool = False
    """Whether clients are asked not to try it again."""


HALTED = Failure(409, "The request was stopped by its key.", "halted", final=True)
REPLICA_LOST = Failure(503, "The model's replica stopped.", "replica_lost", retry_after_s=1)
REPLICA_UNFIT = Failure(503, "The replica can take no more requests.", "replica_unfit")
"""A replica's answer to a request that another should take, through no fault of the request."""


class RequestError(Exception):
    """Raises a `Failure` inside one process. Between processes the failure travels as a value."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure)
        self.failure = failure


def invalid(message: str, param: str | None = None, code: str = "invalid_value") -> RequestError:
    return RequestError(Failure(400, message, code, param))


def overloaded(message: str) -> RequestError:
    return RequestError(Failure(503, message, "overloaded", retry_after_s=1))
