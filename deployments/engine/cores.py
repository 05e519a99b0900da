"""Divides a machine's cores between the replicas that have work, without a coordinator.

A busy replica binds a socket to a numbered name, called a slot, in Linux's abstract socket
namespace. Other replicas see the slot at once, and the kernel frees it if the replica dies. No
data is ever sent over these sockets.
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
    """One replica's share of the cores: all of them when it is the only busy replica."""

    def __init__(self, cores: int, threads: int | None = None, group: str | None = None) -> None:
        """`threads` fixes this replica's share. Only replicas of one `group` see each other."""
        self._cores = cores
        self._fixed_threads = threads
        self._group = group or _default_group()
        self._socket: socket.socket | None = None
        self._slot: int | None = None
        self._share = cores
        self._next_look_at = 0.0

    def claim(self) -> int:
        """Returns how many threads to use. The replica counts as busy until `release`."""
        if sys.platform == "linux" and time.monotonic() >= self._next_look_at:
            self._next_look_at = time.monotonic() + _LOOK_INTERVAL_S
            # Counting busy replicas takes a file descriptor. If none is free, the last share stays.
            with contextlib.suppress(OSError):
                self._share = self._current_share()
        return self._fixed_threads or self._share

    def release(self) -> None:
        """Marks the replica as idle, which gives its cores to the other replicas."""
        if self._socket:
            self._socket.close()
        self._socket = None
        self._slot = None
        self._next_look_at = 0.0

    def _current_share(self) -> int:
        """Takes a slot if this replica has none, and divides the cores among the busy replicas."""
        others = self._slots_of_others()
        if self._slot is None:
            free = set(range(self._cores)) - others
            if free:
                self._take_slot(min(free))
        share, spare_cores = divmod(self._cores, len(others) + 1)
        # Cores that do not divide evenly go to the replicas with the lowest slots.
        rank = sum(self._slot is None or slot < self._slot for slot in others)
        if rank < spare_cores:
            share += 1
        return max(1, share)

    def _slots_of_others(self) -> set[int]:
        slots = [slot for slot in range(self._cores) if slot != self._slot]
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
            return {slot for slot in slots if probe.connect_ex(self._address(slot)) == 0}

    def _take_slot(self, slot: int) -> None:
        holder = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        try:
            holder.bind(self._address(slot))
        except OSError:
            # Another replica took the slot first. The next call of `claim` tries a new slot.
            holder.close()
            return
        self._socket = holder
        self._slot = slot

    def _address(self, slot: int) -> str:
        return f"\0rayloom-cores-{self._group}-{slot}"


def _default_group() -> str:
    """A name that is equal for one user's processes in one container with the same cores."""
    if sys.platform != "linux":
        return ""
    cgroup_file = Path("/proc/self/cgroup")
    cgroup = cgroup_file.exists() and cgroup_file.read_text()
    identity = (os.getuid(), sorted(os.sched_getaffinity(0)), cgroup)
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
