"""One process's part in the watch: it beats, looks at the others, and kills a frozen one."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable

from deployments.watchdog.heartbeats import HeartbeatFolder, Member, Role
from deployments.watchdog.processes import Process
from deployments.watchdog.silence import TICK_S, Silence

logger = logging.getLogger(__name__)


class Watchdog:
    """Runs on the event loop that it vouches for. A busy watcher only ticks more slowly."""

    def __init__(
        self,
        folder: HeartbeatFolder,
        role: Role | None,
        can_replace: Callable[[], Awaitable[bool]],
        count_kill: Callable[[str], None] | None = None,
    ) -> None:
        self._folder = folder
        self._role = role
        self._can_replace = can_replace
        self._count_kill = count_kill
        self._member: Member | None = None
        self._beats: dict[Member, int] = {}
        self._silences: dict[Member, Silence] = {}
        self._has_warned = False

    async def run(self) -> None:
        # A look may wait for Serve's controller, and the heartbeat must go on meanwhile.
        await asyncio.gather(self._repeat(self.beat), self._repeat(self.look))

    async def beat(self) -> None:
        if self._role is None:
            return
        if self._member is None:
            self._member = Member(self._role, Process.with_pid(os.getpid()))
        self._folder.beat(self._member)

    async def look(self) -> None:
        """One tick: notes which heartbeats are missing, and kills the processes that are frozen."""
        has_suspect = any(silence.is_suspect for silence in self._silences.values())
        if has_suspect and not await self._can_replace():
            # Nothing would take its place, and it may only be waiting for the head itself.
            self._silences.clear()
        # If this process cannot write a heartbeat, the others' silence means nothing.
        self._folder.require_usable()
        earlier_beats = self._beats
        self._beats = self._folder.read()
        self._silences = {
            member: self._silences.get(member) or Silence(member.process)
            for member, beat in self._beats.items()
            if beat == earlier_beats.get(member) and member != self._member
        }
        for member, silence in self._silences.items():
            self._judge(member, silence)
        if self._count_kill is not None:
            for role in self._folder.take_kills():
                self._count_kill(role)

    def _judge(self, member: Member, silence: Silence) -> None:
        stat = member.process.stat()
        if stat is None:
            self._folder.remove(member)
            return
        silence.record(stat)
        if silence.freeze and self._folder.mark_killed(member):
            member.process.kill()
            logger.error(
                "Killed the frozen %s with pid %d, as %s. Serve starts another.",
                member.role,
                member.process.pid,
                silence.freeze,
            )

    async def _repeat(self, step: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                await step()
            except Exception as error:
                self._silences.clear()
                if not self._has_warned:
                    logger.warning("A frozen process may take minutes to be replaced: %r", error)
                self._has_warned = True
            await asyncio.sleep(TICK_S)
