"""Runs checks in their order until the time is up, and keeps account of each of them."""

import time
from collections import deque
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from typing import NamedTuple

from scripts.gpu_check.workers import Ended, Job, Worker

# A check that takes this share of all the time counts as hung, which leaves the others their turn.
_LARGEST_SHARE = 0.4
# This share of the time is kept for stopping the workers.
_CLOSING_SHARE = 0.02
TARGET = "target"
"""A line that begins with this word is repeated at the end."""


class Check(NamedTuple):
    title: str
    jobs: tuple[Job, ...]
    """One job, or one for each rank. Only the first one's report is printed."""
    shares_device: bool = False
    """Whether other such checks may run meanwhile. They spend most of their time compiling."""


@dataclass
class Outcome:
    passed: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    out_of_time: list[str] = field(default_factory=list)
    targets: list[str] = field(default_factory=list)


@dataclass
class _Running:
    check: Check
    workers: list[Worker]
    busy: list[Worker]
    started: float
    lines: list[str] = field(default_factory=list)


class Schedule:
    def __init__(self, started: float, seconds: float, most_at_once: int, start_method: str):
        """The time counts from `started`, which is a reading of `time.monotonic`."""
        self._deadline = started + seconds * (1 - _CLOSING_SHARE)
        self._longest_check = seconds * _LARGEST_SHARE
        self._most_at_once = most_at_once
        self._start_method = start_method
        self._running: list[_Running] = []
        self._idle: list[Worker] = []
        self._outcome = Outcome()

    def run(self, checks: list[Check]) -> Outcome:
        """One check's failure does not stop the others, so that a single run shows them all."""
        waiting = deque(checks)
        try:
            while (waiting or self._running) and time.monotonic() < self._deadline:
                while waiting and self._has_room_for(waiting[0]):
                    self._start(waiting.popleft())
                self._listen()
                self._end_hung_checks()
            for running in self._running:
                self._print(running, "stopped, as the time is up")
                self._outcome.out_of_time.append(running.check.title)
            self._outcome.out_of_time += [check.title for check in waiting]
        finally:
            for running in self._running:
                _stop(running.workers)
            _stop(self._idle)
        return self._outcome

    def _has_room_for(self, check: Check) -> bool:
        if not self._running:
            return True
        all_share = check.shares_device and self._running[0].check.shares_device
        return all_share and len(self._running) < self._most_at_once

    def _start(self, check: Check) -> None:
        # Ranks get processes of their own, as a process can join only one NCCL group.
        if len(check.jobs) == 1 and self._idle:
            workers = [self._idle.pop()]
        else:
            workers = [Worker(self._start_method) for _ in check.jobs]
        if not check.shares_device:
            _stop(self._idle)  # Each holds some of the device's memory.
        self._running.append(_Running(check, workers, list(workers), time.monotonic()))
        for worker, job in zip(workers, check.jobs, strict=True):
            worker.start(job)

    def _listen(self) -> None:
        """Takes in one message, or waits until a check's time is up."""
        speakers = {
            worker.connection: (running, worker)
            for running in self._running
            for worker in running.busy
        }
        until = min(self._deadline, self._running[0].started + self._longest_check)
        ready = wait(list(speakers), timeout=max(0, until - time.monotonic()))
        if not ready:
            return
        running, worker = speakers[ready[0]]
        message = worker.receive()
        if isinstance(message, Ended):
            running.busy.remove(worker)
            if message.failure or not running.busy:
                self._end(running, message.failure)
        elif worker is running.workers[0]:
            running.lines.append(message)

    def _end_hung_checks(self) -> None:
        for running in list(self._running):
            if time.monotonic() >= running.started + self._longest_check:
                limit = f"{self._longest_check:.0f} s"
                self._end(running, f"it did not end in {limit}; --minutes gives it longer")

    def _end(self, running: _Running, failure: str | None) -> None:
        self._running.remove(running)
        # A CUDA error lasts as long as its process.
        if failure or len(running.workers) > 1:
            _stop(running.workers)
        else:
            self._idle += running.workers
        if failure:
            self._outcome.failed.append(running.check.title)
            self._print(running, f"FAILED: {failure}")
        else:
            self._outcome.passed.append(running.check.title)
            self._print(running, f"passed in {time.monotonic() - running.started:.0f} s")

    def _print(self, running: _Running, verdict: str) -> None:
        print(running.check.title, *running.lines, verdict, sep="\n  ", flush=True)
        self._outcome.targets += [line for line in running.lines if line.startswith(TARGET)]


def _stop(workers: list[Worker]) -> None:
    while workers:
        workers.pop().stop()
