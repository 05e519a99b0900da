"""Takes requests from proxies, tells them whether to send more, and drains."""

import asyncio
import contextlib
import logging
import secrets
from collections.abc import Callable
from pathlib import Path

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from deployments.folders import require_private
from deployments.ingress.direct import wire
from deployments.ingress.direct.connection import ProxyConnection
from deployments.ingress.direct.tunnel import TUNNEL_KEY, serve_tunnel

logger = logging.getLogger(__name__)

HEALTH_CHECK_PERIOD_S = 2
"""How often Serve's controller is to call the ingress's `check_health`."""
_HEARTBEAT_S = 1
_PATIENCE_BEATS = 3 * HEALTH_CHECK_PERIOD_S // _HEARTBEAT_S
_DRAIN_POLL_S = 0.05


class DirectServer:
    """Serves `app` on a Unix socket. It is also the ASGI app for what comes through Serve."""

    def __init__(
        self, app: ASGIApp, app_name: str, folder: Path, count_ingresses: Callable[[], int]
    ) -> None:
        self._app = app
        self._app_name = app_name
        self._count_ingresses = count_ingresses
        self._id = secrets.token_hex(6)
        self._socket_path = folder / self._id
        self._listener: asyncio.Server | None = None
        self._has_warned = False
        self._connections: list[ProxyConnection] = []
        self._serve_requests = 0
        self._tunnels = 0
        # Counting heartbeats, not seconds, keeps a stall of this process from looking like Serve's.
        self._beats_since_serve_called = 0
        self._may_be_stopping = False
        self._is_draining = False

    @property
    def ongoing_requests(self) -> int:
        """The clients' requests in flight, whichever way they came."""
        return self._serve_requests + sum(len(each.requests) for each in self._connections)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        self.note_call_from_serve()
        if TUNNEL_KEY in scope:
            await self._serve_tunnel(receive, send)
        else:
            await self._serve_request(scope, receive, send)

    def note_call_from_serve(self) -> None:
        """A health check or a request from Serve shows that it is not stopping this ingress."""
        self._beats_since_serve_called = 0
        if self._may_be_stopping:
            self._may_be_stopping = False
            self._send_status()

    async def run(self) -> None:
        while True:
            await self.beat()
            await asyncio.sleep(_HEARTBEAT_S)

    async def beat(self) -> None:
        """Listens, unless it does already, and shows the proxies that this ingress is alive."""
        if not self._is_draining:
            await self._keep_listening()
        self._watch_for_stop()
        self._forget_ended_connections()
        self._send_status()

    async def drain(self) -> None:
        """Returns when no request is left, and none can come.

        A request may be on its way while a proxy is told to stop. So this waits until each proxy
        has closed its connection, which it does after its last reply.
        """
        self._is_draining = True
        self._stop_listening()
        with contextlib.suppress(OSError):  # Other ingresses' sockets may still be in it.
            self._socket_path.parent.rmdir()
        self._send_status()
        while self._connections:
            await asyncio.sleep(_DRAIN_POLL_S)
            self._forget_ended_connections()

    async def _serve_tunnel(self, receive: Receive, send: Send) -> None:
        self._tunnels += 1
        try:
            await serve_tunnel(self._new_connection(), receive, send)
        finally:
            self._tunnels -= 1

    async def _serve_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_offer(message: Message) -> None:
            if message["type"] == "http.response.start":
                message = {**message, TUNNEL_KEY: True}
            await send(message)

        self._serve_requests += 1
        try:
            await self._app(scope, receive, send_with_offer)
        finally:
            self._serve_requests -= 1

    def _watch_for_stop(self) -> None:
        """Serve tells an ingress to stop only once the requests that Serve knows of have ended.

        While there are such requests, the only sign is that Serve no longer calls. If the real
        cause is that its controller is away, the next request comes through Serve and says so.
        The end of those requests changes nothing, as Serve's time for the stop may be nearly up.
        """
        self._beats_since_serve_called += 1
        is_holding_up_serve = self._serve_requests + self._tunnels > 0
        if is_holding_up_serve and self._beats_since_serve_called > _PATIENCE_BEATS:
            self._may_be_stopping = True

    def _new_connection(self) -> ProxyConnection:
        return ProxyConnection(self._app, on_open=self._add_connection)

    def _add_connection(self, connection: ProxyConnection) -> None:
        self._connections.append(connection)
        self._send_status()

    def _forget_ended_connections(self) -> None:
        self._connections = [
            each for each in self._connections if each.requests or not each.is_closed
        ]

    def _send_status(self) -> None:
        is_accepting = not self._is_draining and not self._may_be_stopping
        status = wire.Status(self._app_name, self._id, is_accepting, self._count_ingresses())
        for connection in self._connections:
            connection.post(wire.STATUS, payload=status)

    async def _keep_listening(self) -> None:
        """Makes the socket, and makes it again if something has cleaned its folder away."""
        folder = self._socket_path.parent
        try:
            if self._listener is not None and self._socket_path.exists():
                return
            self._stop_listening()
            folder.mkdir(mode=0o700, exist_ok=True)
            require_private(folder)
            self._listener = await asyncio.get_running_loop().create_unix_server(
                self._new_connection, str(self._socket_path)
            )
        except OSError as error:
            if not self._has_warned:
                logger.warning("Requests will come through Serve, which is slower: %s", error)
            self._has_warned = True

    def _stop_listening(self) -> None:
        if self._listener is not None:
            self._listener.close()
            self._listener = None
            with contextlib.suppress(OSError):
                self._socket_path.unlink()
