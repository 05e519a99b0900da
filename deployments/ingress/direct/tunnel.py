"""A tunnel carries a connection between nodes, inside one long Serve request.

The proxy's batches are the request's body, and the ingress's are the reply's. So no port opens, and
Serve chooses the ingress.
"""

import asyncio

from starlette.types import Receive, Send

from deployments.ingress.direct.wire import VERSION, Connection

TUNNEL_KEY = f"rayloom.tunnel.{VERSION}"
"""In an ASGI scope, where no client can put it, this key asks for a tunnel.

In the first message of an ordinary reply, it tells the proxy that the application offers tunnels.
"""


class TunnelTransport(asyncio.WriteTransport):
    """Holds what a connection writes, until it is sent as a piece of an HTTP body."""

    def __init__(self) -> None:
        super().__init__()
        self._unsent: list[bytes] = []
        self._is_closing = False
        self._has_news = asyncio.Event()

    def write(self, data: bytes | bytearray | memoryview) -> None:
        self._unsent.append(bytes(data))
        self._has_news.set()

    def close(self) -> None:
        self._is_closing = True
        self._has_news.set()

    def is_closing(self) -> bool:
        return self._is_closing

    async def next_piece(self) -> dict[str, bytes | bool]:
        """Waits for a write or the close, and returns the fields of an ASGI body message."""
        await self._has_news.wait()
        self._has_news.clear()
        body = b"".join(self._unsent)
        self._unsent.clear()
        return {"body": body, "more_body": not self._is_closing}


async def serve_tunnel(connection: Connection, receive: Receive, send: Send) -> None:
    """Runs the ingress's end of a tunnel, until the proxy ends it or goes away."""
    transport = TunnelTransport()

    async def send_batches() -> None:
        while True:
            await send({"type": "http.response.body", **await transport.next_piece()})

    await send({"type": "http.response.start", "status": 200, "headers": [], TUNNEL_KEY: True})
    connection.connection_made(transport)
    sending = asyncio.create_task(send_batches())
    try:
        has_more = True
        while has_more:
            message = await receive()
            connection.data_received(message.get("body", b""))
            has_more = message.get("more_body", False)
    finally:
        sending.cancel()
        transport.close()
        connection.connection_lost(None)
    await send({"type": "http.response.body", "body": b"", "more_body": False})
