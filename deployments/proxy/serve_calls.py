"""The requests that the proxy's middleware itself makes to Serve, within the same process."""

import asyncio
import json
from typing import Any

from starlette.types import ASGIApp, Message, Scope

from deployments.ingress.direct.tunnel import TUNNEL_KEY, TunnelTransport
from deployments.ingress.direct.wire import Connection


async def fetch_routes(serve: ASGIApp) -> dict[str, str] | None:
    """Returns the application at each route prefix, or None while the proxy starts or drains."""
    reply: list[Message] = []

    async def collect(message: Message) -> None:
        reply.append(message)

    await serve(_scope("/-/routes"), _wait_forever, collect)
    start, *pieces = reply
    if start["status"] != 200:
        return None
    routes: dict[str, str] = json.loads(b"".join(piece["body"] for piece in pieces))
    return routes


async def hold_request_open(serve: ASGIApp, prefix: str, release: asyncio.Event) -> None:
    """Makes a request, and takes its reply only after `release`. Serve counts it until then."""

    async def take_later(_message: Message) -> None:
        await release.wait()

    await serve(_scope(_health_path(prefix)), _wait_forever, take_later)


async def run_tunnel(
    serve: ASGIApp, prefix: str, connection: Connection, transport: TunnelTransport
) -> None:
    """Carries a connection to an ingress of Serve's choice, until either end closes it."""
    is_tunnel = False

    async def receive() -> Message:
        return {"type": "http.request", **await transport.next_piece()}

    async def send(message: Message) -> None:
        nonlocal is_tunnel
        if message["type"] == "http.response.start":
            is_tunnel = TUNNEL_KEY in message and message["status"] == 200
        elif is_tunnel:
            connection.data_received(message.get("body", b""))

    try:
        await serve({**_scope(_health_path(prefix)), TUNNEL_KEY: True}, receive, send)
    finally:
        transport.close()
        connection.connection_lost(None)


def _health_path(prefix: str) -> str:
    return prefix.rstrip("/") + "/health"


def _scope(path: str) -> Scope:
    return {
        "type": "http",
        "asgi": {"version": "3.0"},
        "http_version": "1.1",
        "method": "GET",
        "scheme": "http",
        "root_path": "",
        "path": path,
        "raw_path": path.encode(),
        "query_string": b"",
        # This header exempts a request from the `request_timeout_s` of Serve's `http_options`.
        "headers": [(b"x-request-timeout-seconds", b"0")],
        "client": None,
        "server": None,
    }


async def _wait_forever() -> Any:
    """An ASGI `receive` for a client that sends no body, and never leaves."""
    await asyncio.Event().wait()
