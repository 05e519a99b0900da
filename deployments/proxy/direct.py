"""Hands Rayloom's requests straight to an ingress, and leaves all others to Serve.

Serve makes several calls across Ray for each request, and one for each chunk. On the direct path,
all that the requests to one ingress send in a turn of the event loop is one write.
"""

import asyncio
import logging
from pathlib import Path

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from deployments.ingress.direct.tunnel import TUNNEL_KEY
from deployments.proxy.ingresses import ROUND_S, LocalIngresses, RemoteIngresses
from deployments.proxy.serve_calls import fetch_routes, hold_request_open

logger = logging.getLogger(__name__)

_SERVES_OWN_PATHS = ("/-/routes", "/-/healthz")


class DirectMiddleware:
    """Matches a request to an application as Serve does, and forwards it if an ingress is ready."""

    def __init__(self, serve: ASGIApp, socket_folder: Path) -> None:
        self._serve = serve
        self._local = LocalIngresses(socket_folder)
        self._remote: dict[str, RemoteIngresses] = {}
        # The application at each route prefix, with the longest prefix first.
        self._routes: dict[str, str] = {}
        self._direct_requests = 0
        self._is_draining = False
        self._latest_prefix = "/"
        self._holding: asyncio.Task[None] | None = None
        self._release = asyncio.Event()

    def start(self) -> None:
        self._refreshing = asyncio.create_task(self._refresh_forever())

    async def __call__(
        self, scope: Scope, receive: Receive, send: Send, may_repeat: bool = True
    ) -> None:
        prefix = self._match(scope)
        if prefix is None:
            await self._serve(scope, receive, send)
            return
        app = self._routes[prefix]
        remote = self._remote[app]
        connection = self._local.choose(app) or remote.choose()
        if connection is None:
            await self._serve(scope, receive, _watch_for_offer(send, remote))
            return
        root_path = scope.get("root_path", "") + prefix.rstrip("/")
        self._latest_prefix = prefix
        self._direct_requests += 1
        if self._is_draining:
            self._hold_proxy()
        try:
            read_body = await connection.forward(scope, root_path, receive, send, may_repeat)
        finally:
            self._direct_requests -= 1
        if read_body is not None:
            # A request may itself be what kills ingresses, so it gets only one more.
            await self(scope, _starting_with(read_body, receive), send, may_repeat=False)

    async def refresh(self) -> None:
        """Follows Serve's routes and the ingresses that come and go."""
        routes = await fetch_routes(self._serve)
        self._is_draining = routes is None
        if routes is not None:
            self._set_routes(routes)
        # A draining proxy still serves what it is sent, but it keeps no tunnel open for more.
        prefixes = {app: prefix for prefix, app in (routes or {}).items()}
        for app, remote in self._remote.items():
            is_local = self._local.choose(app) is not None
            remote.refresh(None if is_local else prefixes.get(app))
        if self._is_draining and self._direct_requests > 0:
            self._hold_proxy()
        else:
            self._release.set()
        await self._local.refresh()

    async def _refresh_forever(self) -> None:
        while True:
            try:
                await self.refresh()
            except Exception:
                logger.exception("The proxy could not look for ingresses.")
            await asyncio.sleep(ROUND_S)

    def _set_routes(self, routes: dict[str, str]) -> None:
        longest_first = sorted(routes, key=len, reverse=True)
        self._routes = {prefix: routes[prefix] for prefix in longest_first}
        for app in routes.values():
            if app not in self._remote:
                self._remote[app] = RemoteIngresses(self._serve, app)

    def _match(self, scope: Scope) -> str | None:
        """Returns the longest route prefix that the request's path lies under."""
        if scope["type"] != "http":
            return None
        path = scope["path"][len(scope.get("root_path", "")) :]
        if path in _SERVES_OWN_PATHS:
            return None
        for prefix in self._routes:
            if path == prefix or path.startswith(prefix.rstrip("/") + "/"):
                return prefix
        return None

    def _hold_proxy(self) -> None:
        """Serve kills a draining proxy once it counts no request, and it counts no direct one."""
        if self._release.is_set() or self._holding is None or self._holding.done():
            self._release = asyncio.Event()
            holding = hold_request_open(self._serve, self._latest_prefix, self._release)
            self._holding = asyncio.create_task(holding)


def _starting_with(first: Message, receive: Receive) -> Receive:
    unread = [first]

    async def receive_again() -> Message:
        if unread:
            return unread.pop()
        return await receive()

    return receive_again


def _watch_for_offer(send: Send, remote: RemoteIngresses) -> Send:
    async def watching_send(message: Message) -> None:
        if TUNNEL_KEY in message:
            remote.is_offered = True
        await send(message)

    return watching_send
