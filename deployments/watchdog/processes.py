"""What Linux tells of another process: whether it still exists, and what it is doing."""

import contextlib
import os
import signal
from pathlib import Path
from typing import NamedTuple

STOPPED = "T"
SLEEPING = "S"
_ENDED = ("Z", "X")
_CLOCK_TICKS_PER_S = os.sysconf("SC_CLK_TCK")


class Stat(NamedTuple):
    """The fields of /proc/PID/stat that matter here."""

    state: str
    cpu_s: float
    started_at: int


class Process(NamedTuple):
    """One process. Its start time tells it from a later one that is given the same pid."""

    pid: int
    started_at: int

    @staticmethod
    def with_pid(pid: int) -> "Process":
        return Process(pid, _read_stat(Path(f"/proc/{pid}")).started_at)

    def stat(self) -> Stat | None:
        """Returns None if the process has ended."""
        try:
            stat = _read_stat(Path(f"/proc/{self.pid}"))
        except (FileNotFoundError, ProcessLookupError):
            return None
        if stat.started_at != self.started_at or stat.state in _ENDED:
            return None
        return stat

    def is_asleep(self) -> bool:
        """Whether no thread runs, or waits for a CPU, the disk or a debugger."""
        try:
            threads = Path(f"/proc/{self.pid}/task").iterdir()
            return all(_read_stat(thread).state == SLEEPING for thread in threads)
        except (FileNotFoundError, ProcessLookupError):  # A thread has just ended, so it ran.
            return False

    def kill(self) -> None:
        if self.stat() is not None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)


def _read_stat(folder: Path) -> Stat:
    # The fields follow the program's name, which is in brackets and may hold any byte.
    fields = (folder / "stat").read_bytes().rpartition(b")")[2].split()
    user_ticks = int(fields[11])
    system_ticks = int(fields[12])
    cpu_s = (user_ticks + system_ticks) / _CLOCK_TICKS_PER_S
    return Stat(state=fields[0].decode(), cpu_s=cpu_s, started_at=int(fields[19]))
