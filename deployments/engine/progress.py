"""Tells an engine that is stuck from one whose step is only long."""

import time

# A step that waits for its device, or for a compiler, uses no CPU for a moment.
_IDLE_LIMIT_S = 3


class Progress:
    def __init__(self, thread_id: int, longest_step_s: float) -> None:
        """`longest_step_s` bounds a step that keeps the CPU busy, as spinning on a hung GPU does."""
        self.step_began: float | None = None
        """Set by the engine's thread; None between steps."""
        self._clock = time.pthread_getcpuclockid(thread_id)
        self._longest_step_s = longest_step_s
        self._cpu_s = 0.0
        self._worked_at = 0.0

    @property
    def stuck(self) -> bool:
        now, began, cpu_s = time.monotonic(), self.step_began, time.clock_gettime(self._clock)
        if cpu_s != self._cpu_s:
            self._cpu_s, self._worked_at = cpu_s, now
        return began is not None and (
            now - max(began, self._worked_at) > _IDLE_LIMIT_S or now - began > self._longest_step_s
        )
