"""Stops `rayloom serve`: the first signal lets running requests finish, and a second does not."""

import asyncio
import atexit
import contextlib
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Awaitable, Iterator
from types import FrameType
from typing import Any, TypeVar

import psutil
from ray import serve
from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException

from deployments.contracts.actors import IngressCalls
from deployments.contracts.calls import Call

_Answer = TypeVar("_Answer")

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_INGRESS = "ingress"
_POLL_S = 0.2
_ANSWER_TIMEOUT_S = 5
# This is above the sum of the waits in ingress/stopping.py.
_LAST_STEPS_TIMEOUT_S = 30
_LONGEST_OVERRUN_S = 2 * _ANSWER_TIMEOUT_S + _LAST_STEPS_TIMEOUT_S
# Ray forwards the replicas' last log lines a little late.
_LOG_DELAY_S = 0.3
_PROCESS_EXIT_WAIT_S = 5


@contextlib.contextmanager
def stopping_on_signal(app_name: str, drain_timeout_s: float) -> Iterator[None]:
    """Ctrl-C or SIGTERM leaves the block, drains the server and exits. Ray must be running.

    Ray starts its processes with SIGINT blocked, so a terminal's Ctrl-C acts only on this one.
    """
    raylet = _own_raylet()
    signals: list[int] = []

    def on_signal(number: int, _frame: FrameType | None) -> None:
        signals.append(number)
        # Ray's blocking calls let this exception through, and `serve run` does not catch it.
        if len(signals) <= 2:
            raise SystemExit

    for number in _SIGNALS:
        signal.signal(number, on_signal)
    try:
        yield
    except SystemExit:
        if not signals:
            raise
        status = 1
        try:
            _stop(Ingresses(app_name), drain_timeout_s, raylet)
            status = 0
        except SystemExit:
            status = 128 + signals[-1]
        finally:
            for number in _SIGNALS:
                signal.signal(number, signal.SIG_IGN)
            # The caller's own clean-up runs first. Ray's is older than this one, and never runs.
            atexit.register(_exit, status, psutil.Process().children(recursive=True))
            if raylet is None:
                serve.shutdown()  # The cluster lives on, and its ingresses would refuse for ever.
        raise


def drain(ingresses: "Ingresses", timeout_s: float) -> None:
    """Lets the requests finish for `timeout_s`. Then it ends the rest, and has usage written."""
    ends_at = time.monotonic() + timeout_s
    if not ingresses.any_started():
        return
    if ingresses.are_busy():
        _say(f"Running requests have {timeout_s:g} seconds to finish. Ctrl-C stops at once.")
        while time.monotonic() < ends_at and ingresses.are_busy():
            time.sleep(_POLL_S)
    if not ingresses.stop():
        _say("The latest usage could not be written to the database.")


class Ingresses:
    """The launcher's calls to all the ingresses of one application."""

    def __init__(self, app_name: str) -> None:
        self._app_name = app_name

    def any_started(self) -> bool:
        return bool(self._replicas_in("RUNNING") or self._replicas_in("STOPPING"))

    def are_busy(self) -> bool:
        """Tells each ingress to take no more requests. Asking again reaches any that is new.

        An ingress that does not answer may only be slow, so it counts as busy. So does one that
        Serve is scaling away: no call reaches it, and it leaves after its last request.
        """
        running = self._ask_all(Call(IngressCalls.drain_here), _ANSWER_TIMEOUT_S)
        return any(count != 0 for count in running) or self._replicas_in("STOPPING") > 0

    def stop(self) -> bool:
        """Returns whether every ingress's usage is in the database."""
        return all(self._ask_all(Call(IngressCalls.stop_here), _LAST_STEPS_TIMEOUT_S))

    def _replicas_in(self, state: str) -> int:
        application = serve.status().applications.get(self._app_name)
        if application is None or _INGRESS not in application.deployments:
            return 0
        counts: dict[Any, int] = application.deployments[_INGRESS].replica_states
        return counts.get(state, 0)

    def _ask_all(
        self, call: Call[IngressCalls, Awaitable[_Answer]], timeout_s: float
    ) -> list[_Answer | None]:
        """The answers of the living ingresses. If one is silent, the only answer is None."""
        try:
            handle = serve.get_deployment_handle(_INGRESS, self._app_name)
            responses = handle.broadcast(call.method_name, *call.arguments)
            results = asyncio.run(
                responses.results_async(timeout_s=timeout_s, return_exceptions=True)
            )
        except TimeoutError:
            return [None]
        except RayServeException:  # No ingress is running.
            return []
        return [result for result in results if not isinstance(result, BaseException)]


def _stop(ingresses: Ingresses, drain_timeout_s: float, raylet: psutil.Process | None) -> None:
    _say("Stopping")
    # Serve would log the start of each of its routers in this process.
    logging.getLogger("ray.serve").setLevel(logging.WARNING)
    with _watchdog(raylet, drain_timeout_s + _LONGEST_OVERRUN_S):
        drain(ingresses, drain_timeout_s)
    time.sleep(_LOG_DELAY_S)


@contextlib.contextmanager
def _watchdog(raylet: psutil.Process | None, limit_s: float) -> Iterator[None]:
    """Ends this process and Ray's if the block outlasts the limit, or if Ray dies meanwhile.

    A call to a dead Ray can hang for minutes. A SIGTERM to the whole process group kills Ray.
    """
    processes = psutil.Process().children(recursive=True)
    give_up_at = time.monotonic() + limit_s
    is_over = threading.Event()

    def give_up() -> None:
        _say("Ray does not answer, so running requests are cut.")
        _exit(1, processes)

    def watch() -> None:
        while not is_over.wait(_POLL_S):
            if time.monotonic() > give_up_at or (raylet and _has_ended(raylet)):
                give_up()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    except (RayError, RayServeException):
        give_up()
    finally:
        is_over.set()


def _own_raylet() -> psutil.Process | None:
    """None if Ray did not start here, but was joined through RAY_ADDRESS or `ray start`."""
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error):
            if child.name() == "raylet":
                return child
    return None


def _exit(status: int, processes: list[psutil.Process]) -> None:
    """Kills Ray's processes, which hold nothing that is not stored, and exits once they are gone.

    `ray.shutdown` takes seconds and does not wait for the workers. And after it, the threads of a
    Serve handle would start a new Ray with their next call.
    """
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    # Ray's client in this process would report each of the deaths as an error.
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, sys.stdout.fileno())
    os.dup2(nowhere, sys.stderr.fileno())
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    give_up_at = time.monotonic() + _PROCESS_EXIT_WAIT_S
    while not all(map(_has_ended, processes)) and time.monotonic() < give_up_at:
        time.sleep(0.01)
    os._exit(status)


def _has_ended(process: psutil.Process) -> bool:
    try:
        return bool(process.status() == psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return True


def _say(message: str) -> None:
    # Ctrl-C also ends a program such as `tee` that was reading this output.
    with contextlib.suppress(OSError):
        print(message, file=sys.stderr, flush=True)
