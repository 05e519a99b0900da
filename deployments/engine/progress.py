"""Tells an engine that is stuck from an engine whose step is only long."""

import time

# A step that uses no CPU for this long is stuck. The limit leaves room for a healthy step to wait
# a moment for its device or for a compiler.
_IDLE_LIMIT_S = 3


class Progress:
    """Watches the CPU time of the engine's thread from another thread."""

    def __init__(self, thread_id: int, longest_step_s: float) -> None:
        """A step longer than `longest_step_s` is stuck even if it uses the CPU.

        The bound is needed because a thread that waits for a hung GPU spins.
        """
        self.step_began: float | None = None
        """When the running step began, or None between steps. The engine's thread sets it."""
        self._cpu_clock = time.pthread_getcpuclockid(thread_id)
        self._longest_step_s = longest_step_s
        self._cpu_s = 0.0
        self._worked_at = 0.0

    @property
    def stuck(self) -> bool:
        """Whether the running step has stopped using the CPU, or has run for too long."""
        now = time.monotonic()
        began = self.step_began
        cpu_s = time.clock_gettime(self._cpu_clock)
        if cpu_s != self._cpu_s:
            self._cpu_s = cpu_s
            self._worked_at = now
        if began is None:
            return False
        idle_s = now - max(began, self._worked_at)
        return idle_s > _IDLE_LIMIT_S or now - began > self._longest_step_s
