"""Tells a step that hangs from a step that is only long.

A rank can hang and still send heartbeats, as when its GPU is stuck. No step ends without all the
ranks, so rank 0 sees every such hang in its own step. A watch's `mark` is a value that stays the
same only while a step is waiting, and is None between steps.
"""

import threading
import time
from collections import deque
from collections.abc import Callable

import torch


class CpuStepWatch:
    """A step that waits for another rank uses no CPU time."""

    def __init__(self) -> None:
        self._cpu_clock: int | None = None

    def run(self, step: Callable[[], torch.Tensor]) -> torch.Tensor:
        self._cpu_clock = time.pthread_getcpuclockid(threading.get_ident())
        try:
            return step()
        finally:
            self._cpu_clock = None

    def mark(self) -> object:
        clock = self._cpu_clock
        return None if clock is None else time.clock_gettime(clock)


class GpuStepWatch:
    """A step that waits for another rank has been launched, and does not finish."""

    def __init__(self) -> None:
        self._unfinished: deque[torch.cuda.Event] = deque()
        """The end of each launched step. During a long prefill, the host is many steps ahead."""

    def run(self, step: Callable[[], torch.Tensor]) -> torch.Tensor:
        logits = step()
        self._unfinished.append(torch.cuda.current_stream(logits.device).record_event())
        return logits

    def mark(self) -> object:
        while self._unfinished:
            if not self._unfinished[0].query():
                return self._unfinished[0]
            self._unfinished.popleft()
        return None
