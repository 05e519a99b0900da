"""Divides a machine's cores between the replicas that have work, with no one in charge.

A busy replica holds a numbered name in Linux's abstract socket namespace, which the others can see at once
and which the kernel frees if it dies. No data is ever sent.
"""

import contextlib
import hashlib
import os
import socket
import sys
import time
from pathlib import Path

_LOOK_INTERVAL_S = 0.05


class CoreShare:
    def __init__(self, cores: int, threads: int | None = None, group: str | None = None) -> None:
        """`threads` fixes this replica's share. Replicas of one `group` see each other."""
        self._cores, self._fixed = cores, threads
        self._group = group or _those_on_these_cores()
        self._held: socket.socket | None = None
        self._slot, self._share, self._look_at = cores, cores, 0.0

    def claim(self) -> int:
        """How many threads to use now. The replica counts as busy until `release`."""
        if sys.platform == "linux" and time.monotonic() >= self._look_at:
            self._look_at = time.monotonic() + _LOOK_INTERVAL_S
            with contextlib.suppress(OSError):  # out of file descriptors: the last answer will do
                self._share = self._look()
        return self._fixed or self._share

    def release(self) -> None:
        if self._held:
            self._held.close()
        self._held, self._slot, self._look_at = None, self._cores, 0

    def _look(self) -> int:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
            others = {
                s
                for s in range(self._cores)
                if s != self._slot and probe.connect_ex(self._name(s)) == 0
            }
        if self._held is None and (free := set(range(self._cores)) - others):
            self._hold(min(free))
        share, spare = divmod(self._cores, len(others) + 1)
        return max(1, share + (sum(slot < self._slot for slot in others) < spare))

    def _hold(self, slot: int) -> None:
        holder = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        try:
            holder.bind(self._name(slot))
            self._held, self._slot = holder, slot
        except OSError:  # another was quicker; the next look finds a new one
            holder.close()

    def _name(self, slot: int) -> str:
        return f"\0rayloom-cores-{self._group}-{slot}"


def _those_on_these_cores() -> str:
    """Equal for one user's processes in one container that may use the same cores."""
    if sys.platform != "linux":
        return ""
    cgroup = Path("/proc/self/cgroup")
    facts = os.getuid(), sorted(os.sched_getaffinity(0)), cgroup.exists() and cgroup.read_text()
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
