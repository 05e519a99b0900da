"""Watchdogs that look at real processes. A test makes their ticks and heartbeats itself."""

import asyncio
import os
import signal
import subprocess
import sys
from unittest import mock

import pytest

from deployments.watchdog.heartbeats import HeartbeatFolder, Member
from deployments.watchdog.processes import STOPPED, Process
from deployments.watchdog.silence import FROZEN_TICKS
from deployments.watchdog.watchdog import Watchdog
from tests.proxy.rig import until

pytestmark = pytest.mark.anyio

# The first look finds the heartbeat, and the second finds that it has stopped.
LOOKS_UNTIL_KILL = FROZEN_TICKS + 2
DEADLOCK = (
    "import threading; lock = threading.Lock(); lock.acquire(); print(flush=True); lock.acquire()"
)
SPIN = "print(flush=True)\nwhile True: pass"
# The main thread sleeps, as that of a Ray actor does. The other spins without the GIL.
SPIN_IN_THREAD = """
import hashlib, threading
threading.Thread(target=hashlib.pbkdf2_hmac, args=("sha256", b"", b"", 2**31 - 1)).start()
print(flush=True)
"""


class Neighbour:
    """A child process with a heartbeat, which beats only when the test says so."""

    def __init__(self, path, program):
        self.child = subprocess.Popen([sys.executable, "-Sc", program], stdout=subprocess.PIPE)
        self.child.stdout.readline()
        self.process = Process.with_pid(self.child.pid)
        self.file = path / Member("ingress", self.process).file_name
        self._beats = 0
        HeartbeatFolder(path).beat(Member("ingress", self.process))

    def beat(self):
        self._beats += 1
        os.utime(self.file, (self._beats, self._beats))

    async def stop(self):
        self.child.send_signal(signal.SIGSTOP)
        await until(lambda: self.process.stat().state == STOPPED)

    def was_killed(self):
        """Ends the process. A SIGKILL that was sent before this decides its exit status."""
        self.child.terminate()
        self.child.send_signal(signal.SIGCONT)
        return self.child.wait() == -signal.SIGKILL


@pytest.fixture
def path(tmp_path):
    return tmp_path / "heartbeats"


@pytest.fixture
def start(path):
    started = []

    def start_neighbour(program=DEADLOCK):
        started.append(Neighbour(path, program))
        return started[-1]

    yield start_neighbour
    for neighbour in started:
        neighbour.child.kill()
        neighbour.child.communicate()


@pytest.fixture
async def stopped(start):
    neighbour = start()
    await neighbour.stop()
    return neighbour


def watchdog_of(path, role=None, can_replace=None, count_kill=None):
    can_replace = can_replace or mock.AsyncMock(return_value=True)
    return Watchdog(HeartbeatFolder(path), role, can_replace, count_kill)


async def look(*watchdogs, times=3 * LOOKS_UNTIL_KILL):
    for _ in range(times):
        for watchdog in watchdogs:
            await watchdog.look()


async def test_a_stopped_process_is_killed_logged_and_counted_once(path, stopped, caplog):
    counted = []
    await look(watchdog_of(path), *(watchdog_of(path, count_kill=counted.append) for _ in range(2)))
    assert stopped.was_killed()
    assert caplog.text.count(f"Killed the frozen ingress with pid {stopped.child.pid},") == 1
    assert (counted, list(path.iterdir())) == (["ingress"], [])


async def test_a_kill_is_counted_by_the_process_that_comes_after_it(path, stopped):
    await look(watchdog_of(path), times=LOOKS_UNTIL_KILL)
    counted = []
    await look(watchdog_of(path, count_kill=counted.append))
    assert counted == ["ingress"]


async def test_a_deadlocked_process_is_killed(path, start, caplog):
    neighbour = start(DEADLOCK)
    watchdog = watchdog_of(path)
    async with asyncio.timeout(60):
        while "its event loop is blocked" not in caplog.text:
            await watchdog.look()
            await asyncio.sleep(0.001)
    assert neighbour.was_killed()


@pytest.mark.parametrize("program", [SPIN, SPIN_IN_THREAD], ids=["main thread", "other thread"])
async def test_a_silent_process_that_wants_the_cpu_is_left_alone(path, start, program):
    neighbour = start(program)
    await look(watchdog_of(path))
    assert not neighbour.was_killed()


async def test_each_heartbeat_starts_the_count_again(path, stopped):
    watchdog = watchdog_of(path)
    for _ in range(3):
        await look(watchdog, times=LOOKS_UNTIL_KILL - 1)
        stopped.beat()
    assert not stopped.was_killed()


async def test_serve_is_not_asked_while_all_is_well(path, start):
    neighbour = start()
    can_replace = mock.AsyncMock()
    watchdog = watchdog_of(path, can_replace=can_replace)
    for _ in range(LOOKS_UNTIL_KILL):
        neighbour.beat()
        await look(watchdog, times=2)
    can_replace.assert_not_called()


async def test_nothing_is_killed_while_serve_could_not_replace_it(path, stopped):
    await look(watchdog_of(path, can_replace=mock.AsyncMock(return_value=False)))
    assert not stopped.was_killed()


async def test_a_watcher_that_waits_for_serve_goes_on_beating(path, stopped, monkeypatch):
    monkeypatch.setattr("deployments.watchdog.watchdog.TICK_S", 0)
    never_answers = mock.AsyncMock(side_effect=asyncio.Event().wait)
    running = asyncio.create_task(watchdog_of(path, "proxy", never_answers).run())
    await until(lambda: never_answers.called)
    own_file = path / Member("proxy", Process.with_pid(os.getpid())).file_name
    for _ in range(LOOKS_UNTIL_KILL):
        own_file.unlink()
        await until(own_file.exists)
    running.cancel()
    assert not stopped.was_killed()


async def test_another_process_with_the_same_pid_is_not_killed(path, stopped):
    earlier = Process(stopped.process.pid, stopped.process.started_at - 1)
    stopped.file.rename(path / Member("ingress", earlier).file_name)
    await look(watchdog_of(path))
    earlier.kill()
    assert not stopped.was_killed()
    assert list(path.iterdir()) == []


async def test_a_process_that_has_ended_is_forgotten_and_not_counted(path, start):
    neighbour = start()
    neighbour.child.kill()
    await until(lambda: neighbour.process.stat() is None)
    count_kill = mock.Mock()
    await look(watchdog_of(path, count_kill=count_kill))
    assert (count_kill.called, list(path.iterdir())) == (False, [])


async def test_a_folder_that_others_may_enter_is_not_believed(path, stopped, monkeypatch, caplog):
    monkeypatch.setattr("deployments.watchdog.watchdog.TICK_S", 0)
    path.chmod(0o777)
    running = asyncio.create_task(watchdog_of(path, "proxy").run())
    for _ in range(10 * LOOKS_UNTIL_KILL):
        await asyncio.sleep(0)
    running.cancel()
    assert not stopped.was_killed()
    assert caplog.text.count("only this user can enter") == 1
