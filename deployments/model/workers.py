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
from collections.abc import Callable, Generator
from dataclasses import dataclass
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
# All tenants of low priority together can occupy only this many.
_LOW_PRIORITY_THREADS = 2
# Once a piece has run for this long, the next piece starts beside it in another thread.
_LONG_PIECE_S = 0.02
# A job keeps its turn until it has run for this long, so a short request needs only one.
_SHORTEST_TURN_S = 0.001


@dataclass(eq=False)
class _Task:
    """A job, the tenant that it is for, and the future that receives its result."""

    tenant: Tenant
    job: Job[Any]
    result: "asyncio.Future[Any]"
    has_ended: bool = False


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
        self._is_waking = False
        """Whether a thread has been woken, and has yet to look for a task."""
        self._is_watched = False
        """Whether a thread is waiting to see if the running piece turns out to be long."""
        for _ in range(threads):
            threading.Thread(target=self._work, name="worker", daemon=True).start()

    async def run(self, tenant: Tenant, job: Job[_Result]) -> _Result:
        """Returns the job's result. Cancelling the call drops the job after its current piece."""
        result: asyncio.Future[_Result] = asyncio.get_running_loop().create_future()
        with self._changed:
            self._waiting.push(tenant, _Task(tenant, job, result))
            if not (self._is_watched and self._runs_short_piece()):
                self._wake_one()
        return await result

    def _work(self) -> None:
        task = None
        while True:
            # A thread ends one turn and takes the next under one hold of the lock, so that a long
            # job stays on its thread and wakes no other.
            with self._changed:
                if task:
                    self._end_turn(task)
                while (task := self._begin_turn()) is None:
                    self._sleep()
                if self._waiting and not self._is_watched:
                    self._wake_one()
            _run_turn(task)

    def _wake_one(self) -> None:
        """Every thread that wakes takes the GIL from the engine, so one wakes at a time."""
        if not self._is_waking:
            self._is_waking = True
            self._changed.notify()

    def _sleep(self) -> None:
        """While tasks wait, one idle thread wakes by itself to see if it may start one."""
        if self._is_watched or not self._waiting:
            self._changed.wait()
            return
        self._is_watched = True
        self._changed.wait(_LONG_PIECE_S)
        self._is_watched = False

    def _runs_short_piece(self) -> bool:
        now = time.monotonic()
        return any(now - began < _LONG_PIECE_S for began in self._running.values())

    def _begin_turn(self) -> _Task | None:
        """The task whose next piece may start at this moment, if there is such a task."""
        self._is_waking = False
        if not self._waiting or self._runs_short_piece():
            return None
        threads_held = Counter(task.tenant for task in self._running)
        at_limit = {tenant for tenant, held in threads_held.items() if held >= _THREADS_PER_TENANT}
        low_priority_threads = sum(task.tenant.is_low_priority for task in self._running)
        live_only = low_priority_threads >= _LOW_PRIORITY_THREADS
        task = self._waiting.pop(skipping=at_limit, live_only=live_only)
        if task:
            self._running[task] = time.monotonic()
        return task

    def _end_turn(self, task: _Task) -> None:
        began = self._running.pop(task)
        if not task.has_ended:
            self._waiting.push(task.tenant, task)
        self._waiting.charge(task.tenant, time.monotonic() - began)


def run_at_once(job: Job[_Result]) -> _Result:
    """Runs a whole job in the calling thread. This is for a job that is known to be short."""
    try:
        while True:
            next(job)
    except StopIteration as end:
        result: _Result = end.value
        return result


def _run_turn(task: _Task) -> None:
    """Advances a job by a piece, or by a few short ones, and passes on its end if it comes."""
    until = time.monotonic() + _SHORTEST_TURN_S
    try:
        while not task.result.cancelled():
            next(task.job)
            if time.monotonic() >= until:
                return
    except StopIteration as end:
        _pass_on(task.result, task.result.set_result, end.value)
    except BaseException as error:  # A panic in a Rust library is not an Exception.
        _pass_on(task.result, task.result.set_exception, error)
    task.has_ended = True


def _pass_on(result: "asyncio.Future[Any]", settle: Callable[[Any], None], outcome: Any) -> None:
    """Settles a future on its own loop, unless its caller has cancelled it by then."""

    def settle_if_awaited() -> None:
        if not result.cancelled():
            settle(outcome)

    # A loop that has closed raises RuntimeError.
    with contextlib.suppress(RuntimeError):
        result.get_loop().call_soon_threadsafe(settle_if_awaited)
