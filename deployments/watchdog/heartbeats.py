"""The folder of a node's heartbeats: an empty file for each process, which its event loop touches.

A process can outlive an upgrade of the others, so the files' names must keep their meaning.
"""

import contextlib
import os
import re
from pathlib import Path
from typing import Literal, NamedTuple

from deployments.folders import require_private
from deployments.watchdog.processes import Process

Role = Literal["ingress", "proxy", "control"]

_HEARTBEAT_NAME = re.compile(r"([a-z]+)-([0-9]+)-([0-9]+)")
_KILLED = ".killed"


class Member(NamedTuple):
    """A process that has a heartbeat."""

    role: str
    process: Process

    @property
    def file_name(self) -> str:
        return f"{self.role}-{self.process.pid}-{self.process.started_at}"


class HeartbeatFolder:
    """Renaming or deleting a file succeeds in only one process, so the watchers need no lock."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def require_usable(self) -> None:
        """Makes the folder, and raises an OSError unless it is private and can be written."""
        with contextlib.suppress(FileExistsError):
            self._path.mkdir(mode=0o700)
        # Whoever could write here would be able to have any of this user's processes killed.
        require_private(self._path)
        self._path.touch()

    def beat(self, member: Member) -> None:
        self.require_usable()
        (self._path / member.file_name).touch()

    def read(self) -> dict[Member, int]:
        """Returns a number for each member, which changes with each of its heartbeats."""
        beats = {}
        for entry in os.scandir(self._path):
            if named := _HEARTBEAT_NAME.fullmatch(entry.name):
                role, pid, started_at = named.groups()
                member = Member(role, Process(int(pid), int(started_at)))
                with contextlib.suppress(FileNotFoundError):
                    beats[member] = entry.stat().st_mtime_ns
        return beats

    def remove(self, member: Member) -> None:
        (self._path / member.file_name).unlink(missing_ok=True)

    def mark_killed(self, member: Member) -> bool:
        """Returns False if another watcher has done so first."""
        heartbeat = self._path / member.file_name
        try:
            heartbeat.rename(heartbeat.with_suffix(_KILLED))
        except FileNotFoundError:
            return False
        return True

    def take_kills(self) -> list[str]:
        """Returns the role of each killed member that no earlier call has returned."""
        roles = []
        for mark in self._path.glob(f"*{_KILLED}"):
            with contextlib.suppress(FileNotFoundError):
                mark.unlink()
                roles.append(mark.name.partition("-")[0])
        return roles
