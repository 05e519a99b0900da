"""Freezes one of a server's processes for good, and waits until another has taken its place.

Each context manager yields the frozen process at once, and waits when its block is left:

    with frozen_ingress(server):
        ...  # Send requests, or do nothing.
"""

import contextlib

import httpx
import psutil

from tests.cluster.processes import named_processes
from tests.support.processes import is_gone
from tests.support.server import eventually

_LONGEST_WAIT_S = 200


@contextlib.contextmanager
def frozen_ingress(server):
    """Freezes the oldest ingress that takes requests, and waits until a new one does."""
    earlier = eventually(lambda: _listening_ingresses(server))
    oldest = min(earlier, key=psutil.Process.create_time)
    with _frozen_for_good(oldest):
        yield oldest
    eventually(lambda: _listening_ingresses(server) - earlier, _LONGEST_WAIT_S)


@contextlib.contextmanager
def frozen_proxy(server):
    """The server must have one node."""
    (proxy,) = named_processes(server.process.pid, "ProxyActor")
    with _frozen_for_good(proxy):
        yield proxy
    eventually(lambda: _answers(server, "/health"), _LONGEST_WAIT_S)


@contextlib.contextmanager
def frozen_control(server):
    (control,) = server.replica_processes("control")
    with _frozen_for_good(control):
        yield control
    eventually(lambda: _answers(server, "/admin/models"), _LONGEST_WAIT_S)


@contextlib.contextmanager
def _frozen_for_good(process):
    process.suspend()
    try:
        yield
        eventually(lambda: is_gone(process), _LONGEST_WAIT_S)
    finally:
        # Only after a failure is it still there.
        with contextlib.suppress(psutil.NoSuchProcess):
            process.resume()


def _listening_ingresses(server):
    """An ingress opens its socket for the proxy when it has started."""
    listening = set()
    for ingress in server.replica_processes("ingress"):
        with contextlib.suppress(psutil.Error):
            if any("/rayloom" in each.laddr for each in ingress.net_connections("unix")):
                listening.add(ingress)
    return listening


def _answers(server, path):
    try:
        return server.http.get(path).status_code == 200
    except httpx.TransportError:
        return False
