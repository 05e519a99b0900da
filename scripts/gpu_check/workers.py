"""The processes in which checks run, so that one which hangs or crashes cannot stop the rest."""

import multiprocessing
import signal
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

Job = Callable[[], Iterator[str]]
"""Yields the lines of its report, and raises if it fails. It must be one that pickle can send."""


class Ended(NamedTuple):
    failure: str | None


class Worker:
    """Runs one job after another, and so imports and compiles most things only once."""

    def __init__(self, start_method: str) -> None:
        context: Any = multiprocessing.get_context(start_method)
        self.connection, theirs = context.Pipe()
        self._process = context.Process(target=_work, args=(theirs, self.connection), daemon=True)
        self._process.start()
        theirs.close()

    def start(self, job: Job) -> None:
        self.connection.send(job)

    def receive(self) -> str | Ended:
        """Waits for the job's next line, or for its end."""
        try:
            message: str | Ended = self.connection.recv()
        except (EOFError, ConnectionError):
            self._process.join(timeout=1)
            return Ended(f"its process died, with the exit code {self._process.exitcode}")
        return message

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self.connection.close()


def _work(connection: Connection, parents_end: Connection) -> None:
    # With that end closed here, the pipe breaks when the parent is gone.
    parents_end.close()
    # Ctrl-C is for the parent, which stops its workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    while True:
        try:
            job = connection.recv()
        except EOFError:
            return
        connection.send(Ended(_failure_of(job, connection)))


def _failure_of(job: Job, connection: Connection) -> str | None:
    try:
        for line in job():
            connection.send(line)
    except Exception as error:
        traceback.print_exc()
        return f"{type(error).__name__}: {error}"
    return None
