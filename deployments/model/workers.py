"""Shares among tenants the work that a replica does outside the model's steps.

Tokenizing, compiling grammars, replaying after a failover and building a prompt's logprobs all grow
with the request. On the event loop or on the engine's thread they would pause every stream, and in
a plain thread pool one tenant's requests would take every thread. Such work belongs in a `Job`.
"""

import asyncio
import contextlib
import threading
import time
from collections import Counter
from collections.abc import Generator
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field
from typing import Any, TypeVar

from deployments.contracts.requests import Tenant
from deployments.engine.fair_queue import FairQueue

_Result = TypeVar("_Result")

Job = Generator[None, None, _Result]
"""A generator that yields after each piece of its work, and returns the work's result.

A piece should take a few milliseconds. A piece that cannot be made so short must not hold the GIL.
"""

_THREADS = 8
# One tenant's long pieces can occupy only this many threads, which leaves the rest to the others.
_THREADS_PER_TENANT = 2
# Once a piece has run for this long, the next piece starts beside it in another thread.
_LONG_PIECE_S = 0.02


@dataclass(eq=False)
class _Task:
    """A job, the tenant that it is for, and the future that receives its result."""

    tenant: Tenant
    job: Job[Any]
    result: "Future[Any]" = field(default_factory=Future)


class FairWorkers:
    """Runs jobs a piece at a time, always for the tenant that has had least time for its weight.

    Normally only one piece runs at once, because every thread that runs Python takes turns at the
    GIL away from the engine. The other threads are there so that nobody waits behind a long piece,
    such as compiling a grammar. The jobs of one tenant take turns with each other.
    """

    def __init__(self, threads: int = _THREADS) -> None:
        self._changed = threading.Condition()
        self._waiting: FairQueue[_Task] = FairQueue()
        self._running: dict[_Task, float] = {}
        """When each running task began its current piece."""
        for _ in range(threads):
            threading.Thread(target=self._work, name="worker", daemon=True).start()

    async def run(self, tenant: Tenant, job: Job[_Result]) -> _Result:
        """Returns the job's result. Cancelling the call drops the job after its current piece."""
        task = _Task(tenant, job)
        with self._changed:
            self._waiting.push(tenant, task)
            self._changed.notify_all()
        result: _Result = await asyncio.wrap_future(task.result)
        return result

    def _work(self) -> None:
        task = None
        while True:
            # A thread ends one turn and takes the next under one hold of the lock, so that a long
            # job stays on its thread and wakes no other.
            with self._changed:
                if task:
                    self._end_turn(task)
                while (task := self._begin_turn()) is None:
                    self._changed.wait(_LONG_PIECE_S if self._waiting else None)
            _run_piece(task)

    def _begin_turn(self) -> _Task | None:
        """The task whose next piece may start at this moment, if there is such a task."""
        now = time.monotonic()
        if any(now - began < _LONG_PIECE_S for began in self._running.values()):
            return None
        threads_held = Counter(task.tenant for task in self._running)
        at_limit = {tenant for tenant, held in threads_held.items() if held >= _THREADS_PER_TENANT}
        task = self._waiting.pop(skipping=at_limit)
        if task:
            self._running[task] = now
        return task

    def _end_turn(self, task: _Task) -> None:
        began = self._running.pop(task)
        if not task.result.done():
            self._waiting.push(task.tenant, task)
        self._waiting.charge(task.tenant, time.monotonic() - began)


def _run_piece(task: _Task) -> None:
    """Advances a job to its next yield, and passes on its result or its error if it ends."""
    if task.result.cancelled():
        return
    # Setting the result raises InvalidStateError if the caller cancelled during the piece.
    with contextlib.suppress(InvalidStateError):
        try:
            next(task.job)
        except StopIteration as end:
            task.result.set_result(end.value)
        except BaseException as error:  # A panic in a Rust library is not an Exception.
            task.result.set_exception(error)
