"""What passes between rank 0 and the other ranks, apart from the model's collectives."""

import contextlib
import logging
import pickle
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

logger = logging.getLogger(__name__)

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

# All ranks write their statuses to one pipe, which keeps a message whole only up to 4,096 bytes.
_LONGEST_FAULT = 900
_HEARTBEAT_INTERVAL_S = 0.5
# When a rank dies, the others' collectives fail too. The news of its death should arrive first.
_FAULT_DELAY_S = 0.25


class Status(NamedTuple):
    """News of a rank, for rank 0. Without a fault, it is a heartbeat."""

    rank: int
    fault: str | None = None

    def send(self, pipe: Connection) -> None:
        pipe.send(Status(self.rank, self.fault and self.fault[:_LONGEST_FAULT]))


class Calls:
    """Calls a method of one object in each of the other ranks. They get the calls in order."""

    def __init__(self, pipes: list[Connection]) -> None:
        self._pipes = pipes
        self._sending = threading.Lock()

    def tell(
        self,
        method: Callable[Concatenate[Any, _Arguments], None],
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> None:
        """Makes a call that gets no answer."""
        self._send(method.__name__, args, kwargs, wants_answer=False)

    def ask(
        self,
        method: Callable[Concatenate[Any, _Arguments], _Result],
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> Callable[[], list[_Result]]:
        """Starts a call, and returns the function that waits for each rank's answer.

        Only one such call may be under way at a time.
        """
        self._send(method.__name__, args, kwargs, wants_answer=True)
        return lambda: [pipe.recv() for pipe in self._pipes]

    def _send(self, name: str, args: Any, kwargs: Any, wants_answer: bool) -> None:
        message = pickle.dumps((name, args, kwargs, wants_answer), pickle.HIGHEST_PROTOCOL)
        with self._sending:
            for pipe in self._pipes:
                pipe.send_bytes(message)


def answer_until_killed(
    rank: int,
    status: Connection,
    callees: dict[Connection, object],
    describe_fault: Callable[[BaseException], str],
) -> None:
    """The other end of `Calls`: answers each pipe in a thread, and sends heartbeats.

    A rank that has failed only reports so. If it exited, the others would fail and hide the cause.
    """

    def answer(pipe: Connection) -> None:
        try:
            answer_calls(pipe, callees[pipe])
        except BaseException as error:
            time.sleep(_FAULT_DELAY_S)
            logger.exception("Rank %d failed", rank)
            Status(rank, describe_fault(error)).send(status)

    for pipe in callees:
        threading.Thread(target=answer, args=(pipe,), daemon=True).start()
    with contextlib.suppress(BrokenPipeError):
        while True:
            Status(rank).send(status)
            time.sleep(_HEARTBEAT_INTERVAL_S)


def answer_calls(pipe: Connection, callee: object) -> None:
    """Returns once rank 0 has closed the pipe."""
    while True:
        try:
            name, args, kwargs, wants_answer = pipe.recv()
        except (EOFError, ConnectionError):
            return
        answer = getattr(callee, name)(*args, **kwargs)
        if wants_answer:
            pipe.send(answer)
