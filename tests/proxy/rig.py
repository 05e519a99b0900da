"""The proxy's middleware in a real uvicorn, and ingresses on real sockets, without Ray.

Nothing here runs on a timer. A test makes the proxy's rounds and the ingresses' heartbeats itself.
"""

import asyncio
import contextlib
import json
import socket
import tempfile
from pathlib import Path

import httpx
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from deployments.ingress.direct.server import DirectServer
from deployments.ingress.direct.tunnel import TUNNEL_KEY
from deployments.proxy.direct import DirectMiddleware
from deployments.proxy.slow_clients import SlowClientMiddleware

MORE_THAN_BUFFERS = 3 * 2**20
"""More bytes than can wait between a client and the ingress, given `_shrink_buffers`."""


async def until(check):
    """Polls until `check` gives something true. The limit only guards against a hang."""
    async with asyncio.timeout(60):
        while not check():  # noqa: ASYNC110
            await asyncio.sleep(0.002)


def _shrink_buffers(connection):
    for option in (socket.SO_SNDBUF, socket.SO_RCVBUF):
        connection.setsockopt(socket.SOL_SOCKET, option, 2**17)


class Ingress:
    """A small app behind a `DirectServer`, which records what happens to its requests."""

    def __init__(self, name, folder, count_ingresses):
        self.name = name
        self.waiting = 0
        self.cancelled = 0
        self.sent_bytes = 0
        self.release = asyncio.Event()
        methods = ["GET", "POST"]
        names = "about", "echo", "wait", "stream", "broken", "health", "refuse", "flood"
        routes = [Route(f"/{each}", getattr(self, each), methods=methods) for each in names]
        routes.append(Route("/download", self.download, methods=methods))
        # These two have no effect in the real ingress, so a proxy may repeat their requests.
        routes.append(Route("/v1/completions", self.wait, methods=methods))
        routes.append(Route("/v1/embeddings", self.read_and_wait, methods=methods))
        self.server = DirectServer(Starlette(routes=routes), "rayloom", folder, count_ingresses)

    def freeze(self):
        """Stops reading from the proxy's socket."""
        for connection in self.server._connections:
            connection._transport.pause_reading()

    def die(self):
        self.server._stop_listening()
        for connection in self.server._connections:
            connection._transport.abort()

    async def about(self, request: Request):
        facts = {key: request.scope.get(key) for key in ("path", "root_path", "server", "way")}
        facts |= {"ingress": self.name, "request_id": request.headers.get("x-request-id")}
        return JSONResponse(facts)

    async def health(self, request):
        return Response()

    async def refuse(self, request):
        return Response(status_code=413)

    async def echo(self, request):
        return Response(await request.body())

    async def wait(self, request):
        await self._wait_for_release()
        return await self.echo(request)

    async def read_and_wait(self, request):
        body = await request.body()
        await self._wait_for_release()
        return Response(body)

    async def stream(self, request):
        async def chunks():
            yield b"first "
            await self._wait_for_release()
            yield b"last"

        return StreamingResponse(chunks())

    async def broken(self, request):
        async def chunks():
            yield b"first "
            raise ValueError("broken on purpose")

        return StreamingResponse(chunks())

    async def flood(self, request):
        async def chunks():
            yield bytes(MORE_THAN_BUFFERS)
            await self._wait_for_release()

        return StreamingResponse(chunks())

    async def download(self, request):
        async def chunks():
            while self.sent_bytes < 4 * MORE_THAN_BUFFERS:
                self.sent_bytes += 2**16
                yield bytes(2**16)

        return StreamingResponse(chunks(), headers={"content-disposition": "attachment"})

    async def _wait_for_release(self):
        self.waiting += 1
        try:
            await self.release.wait()
        except asyncio.CancelledError:
            self.cancelled += 1
            raise
        finally:
            self.waiting -= 1


class StandInForServe:
    """Answers /-/routes, counts its requests, and passes Rayloom's to an ingress."""

    def __init__(self, routes, ingresses):
        self.routes = routes
        self.is_draining = False
        self.ongoing = 0
        self.tunnels = []
        """The task of each request that has asked for a tunnel."""
        self._ingresses = ingresses

    async def __call__(self, scope, receive, send):
        path = scope["path"].removeprefix(scope["root_path"])
        if path == "/-/routes":
            status = 503 if self.is_draining else 200
            await Response(json.dumps(self.routes), status)(scope, receive, send)
            return
        if TUNNEL_KEY in scope:
            self.tunnels.append(asyncio.current_task())
        prefix = max((each for each in self.routes if path.startswith(each)), key=len)
        if self.routes[prefix] != "rayloom":
            await JSONResponse({"app": self.routes[prefix]})(scope, receive, send)
            return
        # Tunnels go to the ingresses in turn, and other requests follow the latest tunnel.
        ingress = self._ingresses[(len(self.tunnels) - 1) % len(self._ingresses)]
        scope = scope | {"root_path": scope["root_path"] + prefix.rstrip("/"), "way": "serve"}
        self.ongoing += 1
        try:
            await ingress.server(scope, receive, send)
        finally:
            self.ongoing -= 1


class Rig:
    def __init__(self, folder, port, routes):
        self.folder = folder
        self.port = port
        self.ingresses = []
        self.serve = StandInForServe(routes, self.ingresses)
        self.proxy = DirectMiddleware(self.serve, folder / "here")
        self.http = httpx.AsyncClient(
            base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False, verify=False
        )

    async def add_ingress(self, node="here"):
        """The proxy's node is `here`, so it reaches an ingress on any other through a tunnel."""
        name = f"ingress {len(self.ingresses)}"
        ingress = Ingress(name, self.folder / node, lambda: len(self.ingresses))
        self.ingresses.append(ingress)
        for each in self.ingresses:
            await each.server.beat()
        return ingress

    async def about(self, prefix=""):
        return (await self.http.get(f"{prefix}/about")).json()

    async def connect(self, ingress, prefix=""):
        """Makes the proxy's rounds until a request reaches the ingress on the direct path."""
        async with asyncio.timeout(60):
            while True:
                await self.proxy.refresh()
                about = await self.about(prefix)
                if (about["way"], about["ingress"]) == (None, ingress.name):
                    return

    @contextlib.asynccontextmanager
    async def raw_request(self, path, content_length=0, more_headers=""):
        """Sends a request's head on a connection of its own, and hangs up on leaving the block."""
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        _shrink_buffers(writer.get_extra_info("socket"))
        head = f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Length: {content_length}\r\n"
        writer.write(f"{head}{more_headers}\r\n".encode())
        try:
            yield reader, writer
        finally:
            writer.transport.abort()


@contextlib.asynccontextmanager
async def running_rig(routes=None, timeout_s=3600, wrap=lambda app: app, **uvicorn_options):
    # pytest's own folders are too deep for a socket's path.
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        _shrink_buffers(listener)
        rig = Rig(Path(folder), listener.getsockname()[1], routes or {"/": "rayloom"})
        app = wrap(SlowClientMiddleware(rig.proxy, timeout_s))
        options = {"lifespan": "off", "log_config": None, "ws": "none", "timeout_keep_alive": 600}
        config = uvicorn.Config(app, access_log=False, **options, **uvicorn_options)
        config.load()
        server = uvicorn.Server(config)
        server.lifespan = config.lifespan_class(config)
        await server.startup([listener])
        try:
            yield rig
        finally:
            await rig.http.aclose()
            server.servers[0].close()
            for ingress in rig.ingresses:
                ingress.release.set()
            async with asyncio.timeout(60):
                await asyncio.gather(*(each.server.drain() for each in rig.ingresses))
