"""Runs the engine in a thread of its own, so that a step never blocks the replica's event loop."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Protocol

from deployments.engine.cores import CoreShare
from deployments.engine.engine import Engine, Output
from deployments.engine.progress import Progress
from deployments.engine.runners.select import use_threads
from deployments.engine.sequence import Sequence

logger = logging.getLogger(__name__)
_LONGEST_STEP_S = {"cpu": 900, "cuda": 60}


class Listener(Protocol):
    def __call__(self, output: Output, /) -> bool:
        """Takes a sequence's output, on the engine's thread. True ends the sequence."""


class EngineThread:
    """Other threads reach the engine only through commands, which run between steps."""

    def __init__(self, engine: Engine, cores: CoreShare | None = None) -> None:
        self.engine = engine
        self._cores, self._threads = cores, 0
        self._commands: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._listeners: dict[Sequence, Listener] = {}
        self._stopping = False
        self.steps = 0
        self._thread = threading.Thread(target=self._run, name="engine", daemon=True)
        self._thread.start()
        self._progress = Progress(
            self._thread.ident or 0, _LONGEST_STEP_S[engine.runner.device.type]
        )

    @property
    def stuck(self) -> bool:
        """Unlike a fault, this may pass."""
        return self._thread.is_alive() and self._progress.stuck

    @property
    def fault(self) -> str | None:
        """Why this engine can serve no more."""
        return self.engine.fatal_error or (
            None if self._thread.is_alive() else "the engine's thread has stopped"
        )

    def submit(self, listeners: dict[Sequence, Listener]) -> None:
        self._commands.put(lambda: self._add(listeners))

    def cancel(self, sequences: Iterable[Sequence]) -> None:
        self._commands.put(lambda: self._remove(sequences))

    def forget_prefixes(self) -> "Future[bool]":
        """Only an idle engine does, and says so."""
        done: Future[bool] = Future()

        def forget() -> None:
            if idle := self.engine.idle:
                self.engine.scheduler.pool.forget_prefixes()
            if done.set_running_or_notify_cancel():
                done.set_result(idle)

        self._commands.put(forget)
        return done

    def stop(self) -> None:
        self._stopping = True
        self._commands.put(lambda: None)
        self._thread.join()
        if self._cores:
            self._cores.release()

    def _run(self) -> None:
        while not self._stopping:
            self._share_cores()
            if self.engine.idle or not self._commands.empty():
                self._commands.get()()
            else:
                self._progress.step_began = time.monotonic()
                for output in self.engine.step():
                    self._deliver(output)
                self._progress.step_began = None
                self.steps += 1

    def _share_cores(self) -> None:
        if self._cores is None:
            return
        if self.engine.idle:
            self._cores.release()
        elif (threads := self._cores.claim()) != self._threads:
            self._threads = threads
            use_threads(self.engine.runner, threads)

    def _deliver(self, output: Output) -> None:
        listener = self._listeners.get(output.sequence)
        if listener is None:  # it ended while its step was running
            return
        try:
            ended = listener(output)
        except Exception as error:
            logger.exception("A request's output could not be processed")
            ended = True
            listener(Output(output.sequence, error=f"{type(error).__name__}: {error}"))
        if ended or output.finish_reason or output.error:
            self._remove([output.sequence])

    def _add(self, listeners: dict[Sequence, Listener]) -> None:
        self._listeners.update(listeners)
        for sequence in listeners:
            try:
                self.engine.scheduler.add(sequence)
            except ValueError as error:
                self._deliver(Output(sequence, error=str(error)))

    def _remove(self, sequences: Iterable[Sequence]) -> None:
        for sequence in sequences:
            if self._listeners.pop(sequence, None) is not None:
                self.engine.scheduler.remove(sequence)
