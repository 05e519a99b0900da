"""Tells a frozen process from a busy one, by what it does while its heartbeat is missing.

Nothing here reads a clock. Time passes only in the watcher's own ticks, so a pause of the whole
machine or container counts as one tick.
"""

from deployments.watchdog.processes import STOPPED, Process, Stat

TICK_S = 0.5
"""The pause between two heartbeats, and between two looks at the others' heartbeats."""
FROZEN_TICKS = 8
"""A process is frozen once it has been found stopped or idle this often without a heartbeat."""
ENDLESS_TURN_CPU_S = 20
"""So is one that has computed for this long, which is far more than a flood keeps a loop busy."""

_SUSPECT_TICKS = 2
_SUSPECT_CPU_S = ENDLESS_TURN_CPU_S - 3
# Ray's own threads use a little CPU, even in a process whose event loop is blocked.
_IDLE_CPU_S = 0.2 * TICK_S


class Silence:
    """What one process has done since its latest heartbeat.

    A process that waits for a CPU or for the disk is neither idle nor computing, so it may stay
    silent for any length of time.
    """

    def __init__(self, process: Process) -> None:
        self._process = process
        self._latest: Stat | None = None
        self._idle_ticks = 0
        self._cpu_s = 0.0

    def record(self, stat: Stat) -> None:
        """Counts one more tick without a heartbeat."""
        earlier = self._latest
        self._latest = stat
        if earlier is None:
            return
        used_s = stat.cpu_s - earlier.cpu_s
        # Many threads at once, or a late tick, must not make a short silence count as a long one.
        self._cpu_s += min(used_s, TICK_S)
        if stat.state == STOPPED or (used_s < _IDLE_CPU_S and self._process.is_asleep()):
            self._idle_ticks += 1

    @property
    def is_suspect(self) -> bool:
        """Whether the process will count as frozen if it goes on like this for a few seconds."""
        return self._idle_ticks >= _SUSPECT_TICKS or self._cpu_s >= _SUSPECT_CPU_S

    @property
    def freeze(self) -> str | None:
        """How the process is frozen, in words for the log, or None if it may be only busy."""
        if self._cpu_s >= ENDLESS_TURN_CPU_S:
            return "its event loop is stuck in a computation"
        if self._idle_ticks < FROZEN_TICKS:
            return None
        if self._latest is not None and self._latest.state == STOPPED:
            return "a signal has stopped it"
        return "its event loop is blocked"
