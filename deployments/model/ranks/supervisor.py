"""The parent of ranks 1 and up. It starts them, tells rank 0 if one dies, and kills them all.

A rank that is stopped, or is inside a collective, cannot notice that rank 0 has gone. This process
does nothing else, so it always can: its standard input is a pipe that only rank 0 holds open.
"""

import ctypes
import gc
import importlib
import json
import multiprocessing
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import NamedTuple

from deployments.logs import configure_logging
from deployments.model.ranks.pipes import Status

_PR_SET_PDEATHSIG = 1


class Orders(NamedTuple):
    """The supervisor's one argument, as JSON. The pipes are file descriptors that it inherits."""

    status_pipe: int
    step_pipes: list[int]
    adapter_pipes: list[int]
    modules: Sequence[str]
    """What the ranks import while rank 0 does. The first has `follow`, their main function."""
    import_before_fork: bool
    log_level: str


def start(orders: Orders, store: int) -> "subprocess.Popen[bytes]":
    """Rank 0 calls this. The ranks inherit the file descriptor `store`, under the same number."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, json.dumps(orders)],
        stdin=subprocess.PIPE,
        pass_fds=[store, orders.status_pipe, *orders.step_pipes, *orders.adapter_pipes],
        # Ray adds the application's folder and packages to the path of its own workers only.
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )


def _supervise(orders: Orders) -> None:
    # Ctrl-C reaches the whole process group, and it is for Serve to end the replica.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # This is sent when the thread that started this process ends, so it must be a harmless signal.
    _signal_when_orphaned(signal.SIGCONT)
    configure_logging(orders.log_level)
    status = Connection(orders.status_pipe, readable=False)
    # The imports make millions of objects and no garbage, so collecting would only slow them.
    gc.disable()
    if orders.import_before_fork:
        _import_all(orders.modules)

    ranks: dict[int, BaseProcess] = {}
    try:
        for rank in range(1, len(orders.step_pipes) + 1):
            arguments = (rank, os.getpid(), status, orders)
            process = multiprocessing.get_context("fork").Process(target=_be_rank, args=arguments)
            process.start()
            ranks[rank] = process
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        _report_first_death(ranks, status)
    finally:
        for each in ranks.values():
            each.kill()
        for each in ranks.values():
            each.join()


def _report_first_death(ranks: dict[int, BaseProcess], status: Connection) -> None:
    """Returns once a rank has died, which may be rank 0."""
    ended = wait([sys.stdin.fileno(), *(each.sentinel for each in ranks.values())])
    if sys.stdin.fileno() in ended:
        return
    rank = next(rank for rank, each in ranks.items() if each.sentinel in ended)
    ranks[rank].join()
    Status(rank, describe_exit(ranks[rank].exitcode or 0)).send(status)


def describe_exit(code: int) -> str:
    if code == -signal.SIGKILL:
        return "was killed, perhaps because the node ran out of memory"
    if code < 0:
        return f"was ended by signal {-code} ({signal.strsignal(-code)})"
    return f"exited with status {code}"


def _be_rank(rank: int, supervisor: int, status: Connection, orders: Orders) -> None:
    _signal_when_orphaned(signal.SIGKILL)
    if os.getppid() != supervisor:
        return
    _import_all(orders.modules)
    gc.freeze()
    gc.enable()
    steps = Connection(orders.step_pipes[rank - 1])
    adapters = Connection(orders.adapter_pipes[rank - 1])
    follow = importlib.import_module(orders.modules[0]).follow
    follow(rank, status, steps, adapters)


def _import_all(modules: Sequence[str]) -> None:
    for module in modules:
        importlib.import_module(module)


def _signal_when_orphaned(number: int) -> None:
    """Has Linux send this process a signal once its parent thread has ended, however it ends."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(number))


if __name__ == "__main__":
    _supervise(Orders(*json.loads(sys.argv[1])))
    # Python would take a second to unload torch.
    os._exit(0)
