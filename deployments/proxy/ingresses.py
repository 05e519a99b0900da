"""Keeps a proxy connected to ingresses, and chooses one for each request."""

import asyncio
import logging
from collections.abc import Iterable
from pathlib import Path

from starlette.types import ASGIApp

from deployments.folders import require_private
from deployments.ingress.direct.tunnel import TunnelTransport
from deployments.proxy.connection import IngressConnection
from deployments.proxy.serve_calls import run_tunnel

logger = logging.getLogger(__name__)

ROUND_S = 0.5
"""How often the connections are looked after."""
# Counting rounds, not seconds, keeps a stall of the proxy from looking like an ingress's.
SILENT_ROUNDS = 10
# Serve may lead a further tunnel to an ingress that has one already, so such tries are spaced out.
_ROUNDS_BETWEEN_TUNNELS = 4


class LocalIngresses:
    """The connections to the ingresses on the proxy's own node, over their Unix sockets."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._connections: dict[Path, IngressConnection] = {}

    def choose(self, app: str) -> IngressConnection | None:
        return _least_loaded(self._connections.values(), app)

    async def refresh(self) -> None:
        for path, connection in list(self._connections.items()):
            connection.silent_rounds += 1
            if connection.is_closed:
                del self._connections[path]
        for path in self._list_sockets():
            if path not in self._connections:
                await self._connect(path)

    def _list_sockets(self) -> list[Path]:
        try:
            require_private(self._folder)
            return list(self._folder.iterdir())
        except OSError:  # No ingress has run here, or one has logged why it cannot listen.
            return []

    async def _connect(self, path: Path) -> None:
        loop = asyncio.get_running_loop()
        try:
            _, connection = await loop.create_unix_connection(IngressConnection, str(path))
        except ConnectionRefusedError:  # An ingress that was killed has left its socket behind.
            await asyncio.to_thread(path.unlink, missing_ok=True)
        except OSError:
            logger.debug("Cannot connect to %s.", path, exc_info=True)
        else:
            self._connections[path] = connection


class RemoteIngresses:
    """The tunnels to one application's ingresses, for when none of them is on the proxy's node."""

    def __init__(self, serve: ASGIApp, app: str) -> None:
        self.is_offered = False
        """Whether a reply has shown that the application is Rayloom. No other gets a tunnel."""
        self._serve = serve
        self._app = app
        self._tunnels: list[IngressConnection] = []
        self._opening: IngressConnection | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._rounds_since_opening = 0

    def choose(self) -> IngressConnection | None:
        return _least_loaded(self._tunnels, self._app)

    def refresh(self, prefix: str | None) -> None:
        """Keeps one tunnel to each ingress. With no `prefix` to reach them at, it keeps none."""
        self._rounds_since_opening += 1
        if self._opening is not None:
            self._settle(self._opening)
        for tunnel in self._tunnels:
            tunnel.silent_rounds += 1
            if prefix is None or tunnel.silent_rounds > SILENT_ROUNDS:
                tunnel.close_if_idle()
        self._tunnels = [tunnel for tunnel in self._tunnels if not tunnel.is_closed]
        if prefix is not None and self.is_offered and self._lacks_a_tunnel():
            self._open(prefix)

    def _settle(self, tunnel: IngressConnection) -> None:
        """Keeps the tunnel that is being opened, if it has reached an ingress that had none."""
        if tunnel.status is not None:
            self._opening = None
            reached = {
                each.status.ingress_id
                for each in self._tunnels
                if each.status and not each.is_closed
            }
            if tunnel.status.ingress_id in reached:
                tunnel.close()
            else:
                self._tunnels.append(tunnel)
        elif tunnel.is_closed or self._rounds_since_opening > SILENT_ROUNDS:
            self._opening = None
            tunnel.close()
            # No ingress has answered. The next try waits until a reply offers a tunnel again.
            self.is_offered = False

    def _lacks_a_tunnel(self) -> bool:
        if self._opening is not None:
            return False
        usable = [each.status for each in self._tunnels if _is_usable(each, self._app)]
        if not usable:
            return True
        ingress_count = max(status.ingress_count for status in usable if status)
        return len(usable) < ingress_count and self._rounds_since_opening >= _ROUNDS_BETWEEN_TUNNELS

    def _open(self, prefix: str) -> None:
        self._rounds_since_opening = 0
        transport = TunnelTransport()
        self._opening = IngressConnection()
        self._opening.connection_made(transport)
        task = asyncio.create_task(run_tunnel(self._serve, prefix, self._opening, transport))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


def _least_loaded(connections: Iterable[IngressConnection], app: str) -> IngressConnection | None:
    usable = [connection for connection in connections if _is_usable(connection, app)]
    return min(usable, key=IngressConnection.load, default=None)


def _is_usable(connection: IngressConnection, app: str) -> bool:
    status = connection.status
    if status is None or connection.is_closed or connection.silent_rounds > SILENT_ROUNDS:
        return False
    return status.is_accepting and status.app == app
