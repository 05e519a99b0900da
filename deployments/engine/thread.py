"""Runs the engine in a thread of its own, so that a step never blocks the replica's event loop."""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

from deployments.contracts.requests import Tenant
from deployments.engine.cores import CoreShare
from deployments.engine.delivery import BackgroundDelivery, Delivery, Listener
from deployments.engine.engine import Engine
from deployments.engine.fair_queue import FairQueue
from deployments.engine.output import Output
from deployments.engine.progress import Progress
from deployments.engine.sequence import Sequence

_LONGEST_STEP_S = {"cpu": 900, "cuda": 60}
# Once this many sequences have been added or removed, the remaining commands wait for a step.
_SEQUENCES_BETWEEN_STEPS = 512


class _Command(NamedTuple):
    """A change to the engine that another thread has asked for."""

    tenant: Tenant
    run: Callable[[], None]
    sequences: int
    """How many sequences the command adds or removes, which is what its tenant is charged."""


class EngineThread:
    """Steps the engine. Other threads change it only through commands, which run between steps."""

    def __init__(self, engine: Engine, cores: CoreShare | None = None) -> None:
        self.engine = engine
        self.steps = 0
        self._cores = cores
        self._kernel_threads = 0
        self._changed = threading.Condition()
        self._commands: FairQueue[_Command] = FairQueue()
        self._flushes: list[Future[bool]] = []
        """The calls of `forget_prefixes` that wait for their answer."""
        self._delivery = Delivery(self._cancel_one)
        if engine.runner.abilities.asynchronous:
            self._delivery = BackgroundDelivery(self._cancel_one, engine.scheduler.running)
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="engine", daemon=True)
        self._thread.start()
        longest_step_s = _LONGEST_STEP_S[engine.runner.device.type]
        self._progress = Progress(self._thread.ident or 0, longest_step_s)

    @property
    def stuck(self) -> bool:
        """Whether the running step makes no progress. Unlike a fault, being stuck may pass."""
        return self._thread.is_alive() and self._progress.stuck

    @property
    def fault(self) -> str | None:
        """Why the engine can never serve again, or None if it still can."""
        if self.engine.fatal_error:
            return self.engine.fatal_error
        if not self._thread.is_alive():
            return "the engine's thread has stopped"
        return None

    def submit(self, listeners: dict[Sequence, Listener]) -> None:
        """Starts one request's sequences. Each sequence's outputs go to its listener."""
        sequences = list(listeners)
        for start in range(0, len(sequences), _SEQUENCES_BETWEEN_STEPS):
            part = sequences[start : start + _SEQUENCES_BETWEEN_STEPS]
            self._push(_Command(part[0].tenant, partial(self._add, part, listeners), len(part)))

    def cancel(self, sequences: Iterable[Sequence]) -> None:
        """Ends one request's sequences. Sequences that have ended already are ignored."""
        # The sequences go in one command, since a step between two parts would work on the rest.
        ending = list(sequences)
        if ending:
            self._push(_Command(ending[0].tenant, partial(self._remove, ending), len(ending)))

    def call_after(self, tenant: Tenant, callback: Callable[[], None]) -> None:
        """Calls back on the engine's thread, once the tenant's commands so far have run."""
        self._push(_Command(tenant, callback, sequences=0))

    def forget_prefixes(self) -> "Future[bool]":
        """Empties the prefix cache if the engine is idle. The future says whether it was."""
        done: Future[bool] = Future()
        with self._changed:
            self._flushes.append(done)
            self._changed.notify()
        return done

    def stop(self) -> None:
        """Waits for the running step to end, then ends the thread."""
        with self._changed:
            self._stopping = True
            self._changed.notify()
        self._thread.join()
        self._delivery.close()
        if self._cores:
            self._cores.release()

    def _cancel_one(self, sequence: Sequence) -> None:
        self.cancel([sequence])

    def _push(self, command: _Command) -> None:
        with self._changed:
            self._commands.push(command.tenant, command)
            self._changed.notify()

    def _run(self) -> None:
        while not self._stopping:
            # A command may give away the slot of an adapter that the planned step is to use.
            if not self.engine.has_planned_step:
                self._run_commands()
            self._share_cores()
            if self.engine.idle:
                with self._changed:
                    self._changed.wait_for(self._has_news)
            else:
                self._step()

    def _has_news(self) -> bool:
        return bool(self._commands or self._flushes or self._stopping)

    def _run_commands(self) -> None:
        """Runs a bounded number of commands, sharing that number fairly among tenants."""
        commands = []
        allowance = _SEQUENCES_BETWEEN_STEPS
        with self._changed:
            while allowance > 0 and (command := self._commands.pop()):
                self._commands.charge(command.tenant, command.sequences)
                allowance -= command.sequences
                commands.append(command)
            flushes = self._flushes
            self._flushes = []
        for command in commands:
            command.run()
        # Flushes come last, so that requests that were just cancelled do not count as running.
        for done in flushes:
            self._forget_prefixes(done)

    def _step(self) -> None:
        self._progress.step_began = time.monotonic()
        self._delivery.deliver(self.engine.step())
        self._progress.step_began = None
        self.steps += 1

    def _share_cores(self) -> None:
        """Fits the kernels' threads to this replica's share of the node's cores."""
        if self._cores is None:
            return
        if self.engine.idle:
            self._cores.release()
            return
        threads = self._cores.claim()
        if threads != self._kernel_threads:
            self._kernel_threads = threads
            self.engine.use_threads(threads)

    def _add(self, sequences: list[Sequence], listeners: dict[Sequence, Listener]) -> None:
        for sequence in sequences:
            self._delivery.listeners[sequence] = listeners[sequence]
            try:
                self.engine.scheduler.add(sequence)
            except ValueError as error:
                self._delivery.deliver([Output(sequence, error=str(error))])

    def _remove(self, sequences: Iterable[Sequence]) -> None:
        for sequence in sequences:
            self._delivery.listeners.pop(sequence, None)
            self.engine.remove(sequence)

    def _forget_prefixes(self, done: "Future[bool]") -> None:
        idle = self.engine.idle
        if idle:
            self.engine.forget_prefixes()
        if done.set_running_or_notify_cancel():
            done.set_result(idle)
