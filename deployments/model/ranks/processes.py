"""Rank 0's hold on the other ranks: it starts them, watches them, and ends them.

This module imports no torch, so that the others can start importing it as early as rank 0 does.
"""

import logging
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import TypeVar

from deployments.model.checkpoint.errors import LoadError
from deployments.model.ranks import supervisor
from deployments.model.ranks.pipes import Calls

logger = logging.getLogger(__name__)

_Result = TypeVar("_Result")

_LOOK_INTERVAL_S = 0.25
# Importing torch from a slow disk, or starting CUDA, can keep a rank from sending heartbeats.
_PATIENCE_WHILE_LOADING_S = 300.0
# A hang is called this long before the stall timeout, so that the replica has ended by then.
_STALL_MARGIN_S = 2
# When a rank dies, rank 0's collective fails too. This is time for the real cause to arrive.
_WAIT_FOR_CAUSE_S = 0.5
_MODULES = ("deployments.model.ranks.follower", "deployments.model.generate.parts")


class RankProcesses:
    """Ranks 1 and up of one replica. The first fault on any rank ends them all."""

    def __init__(self, size: int, on_gpus: bool, modules: Sequence[str] = _MODULES) -> None:
        """`size` counts rank 0 too. This returns at once, while the others are still starting."""
        if sys.platform != "linux":
            raise LoadError("tensor_parallel needs Linux")
        self.size = size
        self.step_mark: Callable[[], object] = lambda: None
        """Gives a value that keeps changing while a step advances, and None between steps."""
        self._patience_s = _PATIENCE_WHILE_LOADING_S
        self._on_fault: Callable[[str], None] = lambda cause: None
        self._ended: Future[str] = Future()
        self._ending = threading.Lock()

        # The ranks meet through a file without a name, which nothing has to clean up.
        self._store = tempfile.TemporaryFile()  # noqa: SIM115
        self.store_path = f"/proc/self/fd/{self._store.fileno()}"
        self._statuses, status_pipe = Pipe(duplex=False)
        step_pipes, their_step_pipes = _pipes_for(size - 1)
        adapter_pipes, their_adapter_pipes = _pipes_for(size - 1)
        self.steps = Calls(step_pipes)
        """Calls each rank's `Follower`."""
        self.adapters = Calls(adapter_pipes)
        """Calls each rank's `FollowerAdapters`, which works in a thread beside the steps."""

        orders = supervisor.Orders(
            status_pipe.fileno(),
            step_pipes=[pipe.fileno() for pipe in their_step_pipes],
            adapter_pipes=[pipe.fileno() for pipe in their_adapter_pipes],
            modules=modules,
            # An import may start CUDA, which a fork does not survive. A host with several GPUs has
            # cores enough for each rank to do its own importing.
            import_before_fork=not on_gpus,
            log_level=logging.getLevelName(logger.getEffectiveLevel()),
        )
        self._supervisor = supervisor.start(orders, self._store.fileno())
        for pipe in (status_pipe, *their_step_pipes, *their_adapter_pipes):
            pipe.close()
        self._watcher = threading.Thread(target=self._watch, name="ranks", daemon=True)
        self._watcher.start()

    def load(self, work: Callable[[], _Result]) -> _Result:
        """Does rank 0's share of loading, and raises a LoadError as soon as any rank fails.

        The work gets a thread of its own, as a collective may wait for a dead rank for ever.
        """
        result: Future[_Result] = Future()

        def run() -> None:
            try:
                result.set_result(work())
            except BaseException as error:
                result.set_exception(error)

        threading.Thread(target=run, name="rank-0-load", daemon=True).start()
        either: list[Future[object]] = [result, self._ended]  # type: ignore[list-item]
        wait(either, return_when=FIRST_COMPLETED)
        if result.done() and not isinstance(result.exception(), LoadError | None):
            wait([self._ended], _WAIT_FOR_CAUSE_S)
        if self._ended.done():
            raise LoadError(self._ended.result())
        return result.result()

    def serve(self, stall_timeout_s: float, on_fault: Callable[[str], None]) -> None:
        """Ends the load. From now on a fault's cause goes to `on_fault`, on any thread."""
        with self._ending:
            if self._ended.done():
                raise LoadError(self._ended.result())
            self._on_fault = on_fault
            self._patience_s = stall_timeout_s - _STALL_MARGIN_S

    def fail_after(self, own_fault: str) -> None:
        """Ends the ranks after an error on rank 0, which may only follow from another's fault."""
        wait([self._ended], _WAIT_FOR_CAUSE_S)
        self._fail(f"rank 0 {own_fault}")

    def close(self) -> None:
        """Ends the ranks, and waits until they are gone."""
        with self._ending:
            if not self._ended.done():
                self._end("the ranks were closed")
        self._watcher.join()

    def _fail(self, cause: str) -> None:
        # The lock holds a failed step back until `on_fault` is done, so that a replica which ends
        # there has sent no error to its clients.
        with self._ending:
            if not self._ended.done():
                self._end(cause)
                self._on_fault(cause)

    def _end(self, cause: str) -> None:
        self._ended.set_result(cause)
        self._supervisor.terminate()

    def _watch(self) -> None:
        try:
            self._fail(self._await_fault())
        except EOFError:
            # When Ray stops a replica by force, it kills the children first. That is no fault.
            wait([self._ended], _LOOK_INTERVAL_S)
            self._fail(f"the ranks' supervisor {supervisor.describe_exit(self._supervisor.wait())}")
        except Exception as error:  # Asking a lost GPU about a step raises.
            self._fail(f"rank 0 failed: {type(error).__name__}: {error}")
        try:
            self._supervisor.communicate(timeout=10)
        except subprocess.TimeoutExpired:
            self._supervisor.kill()
            self._supervisor.wait()

    def _await_fault(self) -> str:
        """Time is counted in looks, so that no rank is blamed for a pause of this process."""
        silent_s = dict.fromkeys(range(1, self.size), 0.0)
        waiting_s = 0.0
        last_mark = None
        while not self._ended.done():
            next_look = time.monotonic() + _LOOK_INTERVAL_S
            while self._statuses.poll(max(0, next_look - time.monotonic())):
                rank, fault = self._statuses.recv()
                if fault:
                    return f"rank {rank} {fault}"
                silent_s[rank] = 0.0
            for rank in silent_s:
                silent_s[rank] += _LOOK_INTERVAL_S
                if silent_s[rank] > self._patience_s:
                    return f"rank {rank} has not answered for {self._patience_s:g} s"

            mark = self.step_mark()
            has_advanced = mark is None or mark != last_mark
            waiting_s = 0.0 if has_advanced else waiting_s + _LOOK_INTERVAL_S
            last_mark = mark
            # A silent rank stops the step too, and is the better cause to give. So it comes first.
            if waiting_s > self._patience_s + 2 * _LOOK_INTERVAL_S:
                return f"a step has waited for one of the ranks for {self._patience_s:g} s"
        return self._ended.result()


def _pipes_for(ranks: int) -> tuple[list[Connection], list[Connection]]:
    """Rank 0's ends of a pipe to each rank, and the ranks' ends."""
    pairs = [Pipe() for _ in range(ranks)]
    return [ours for ours, _ in pairs], [theirs for _, theirs in pairs]
