"""Requests that offer another protocol, fed to uvicorn's own parser in chosen pieces."""

import asyncio
import pickle
import sys
from unittest import mock

import pytest
import uvicorn
from ray.serve.config import RequestRouterConfig
from starlette.requests import Request
from starlette.responses import Response
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from deployments.proxy import middlewares
from deployments.proxy.upgrades import IngressRouter
from deployments.serve_variables import PROXY_CALLBACK, SLOW_CLIENT_PROTECTION, has_plain_proxy
from tests.proxy.rig import until

pytestmark = pytest.mark.anyio

H2C = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAA\r\n"
WEBSOCKET = b"Connection: Upgrade\r\nUpgrade: websocket\r\n"
OFFERS = [H2C, WEBSOCKET, b"connection: keep-alive, upgrade\r\nUPGRADE: TLS/1.2\r\nUpgrade: x\r\n"]
SIZED = b"Content-Length: 5\r\n\r\nhello"
CHUNKED = b"Transfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n"


def post(offer, body, path=b"/"):
    return b"POST " + path + b" HTTP/1.1\r\nHost: x\r\n" + offer + body


class Connection:
    """A proxy's end of a connection, whose application answers with the path and the body."""

    def __init__(self):
        middlewares()
        self.requests = []
        self.websocket = mock.Mock()
        self.transport = mock.Mock()
        self.transport.get_extra_info.return_value = None
        self.transport.is_closing.return_value = False
        config = uvicorn.Config(self._app, interface="asgi3", ws="none", log_config=None)
        self.protocol = HttpToolsProtocol(config, ServerState(), {})
        self.protocol.ws_protocol_class = self.websocket
        self.protocol.connection_made(self.transport)

    async def _app(self, scope, receive, send):
        request = Request(scope, receive)
        body = await request.body()
        await Response(body)(scope, receive, send)
        self.requests.append((scope["path"], scope["query_string"], body))

    async def receive(self, *packets, requests=1):
        expected = len(self.requests) + requests
        for packet in packets:
            self.protocol.data_received(packet)
            await asyncio.sleep(0)
        await until(lambda: len(self.requests) >= expected)

    @property
    def sent(self):
        return b"".join(call.args[0] for call in self.transport.write.call_args_list)


@pytest.mark.parametrize("offer", OFFERS)
@pytest.mark.parametrize("body", [SIZED, CHUNKED])
async def test_the_body_arrives_wherever_packets_end_on_a_connection_that_is_kept(offer, body):
    connection = Connection()
    request = post(offer, body, b"/a?b=c")
    for cut in range(1, len(request)):
        await connection.receive(request[:cut], request[cut:])
    await connection.receive(request)
    assert connection.requests == [("/a", b"b=c", b"hello")] * len(request)
    assert connection.sent.count(b"HTTP/1.1 200 OK") == len(request)
    connection.transport.close.assert_not_called()


async def test_pipelined_requests_are_each_answered_once_and_in_order():
    connection = Connection()
    without_body = b"GET /3 HTTP/1.1\r\n" + H2C + b"\r\n"
    packet = post(H2C, SIZED, b"/1") + post(b"", SIZED, b"/2") + without_body
    await connection.receive(packet + post(H2C, CHUNKED, b"/4"), requests=4)
    assert [path for path, _, _ in connection.requests] == ["/1", "/2", "/3", "/4"]
    assert [body for _, _, body in connection.requests] == [b"hello", b"hello", b"", b"hello"]


async def test_a_body_that_looks_like_a_request_stays_a_body():
    connection = Connection()
    inner = post(b"", SIZED, b"/inner")
    await connection.receive(post(H2C, b"Content-Length: %d\r\n\r\n" % len(inner)), inner)
    assert connection.requests == [("/", b"", inner)]


async def test_a_connections_last_request_may_make_an_offer():
    connection = Connection()
    await connection.receive(post(b"Connection: close, Upgrade\r\nUpgrade: h2c\r\n", SIZED))
    assert connection.sent.endswith(b"hello")
    connection.transport.close.assert_called()


async def test_a_client_that_waits_to_send_its_body_is_told_to_continue():
    connection = Connection()
    head = post(H2C, b"Expect: 100-continue\r\nContent-Length: 5\r\n\r\n")
    await connection.receive(head, requests=0)
    await until(lambda: b"100 Continue" in connection.sent)
    await connection.receive(b"hello")
    assert connection.sent.endswith(b"hello")


@pytest.mark.parametrize("offer", [b"", H2C])
async def test_a_malformed_body_is_a_400(offer):
    connection = Connection()
    connection.protocol.data_received(post(offer, b"Transfer-Encoding: chunked\r\n\r\nzz\r\n"))
    assert connection.sent.startswith(b"HTTP/1.1 400")
    connection.transport.close.assert_called()
    for task in connection.protocol.tasks:
        task.cancel()


async def test_connect_is_not_parsed_again():
    connection = Connection()
    await connection.receive(b"CONNECT / HTTP/1.1\r\n" + H2C + b"\r\n")
    assert connection.requests == [("/", b"", b"")]


async def test_another_application_can_still_open_a_websocket():
    connection = Connection()
    await connection.receive(b"GET / HTTP/1.1\r\n" + WEBSOCKET + b"\r\n", requests=0)
    connection.transport.set_protocol.assert_called_once_with(connection.websocket.return_value)
    assert connection.requests == []


def test_only_a_proxy_that_may_lack_the_middleware_gets_the_router():
    assert has_plain_proxy({})
    assert has_plain_proxy({PROXY_CALLBACK: "operator.middlewares"})
    assert not has_plain_proxy(SLOW_CLIENT_PROTECTION)
    # In this mode Serve refuses an application whose ingress has a router.
    assert not has_plain_proxy({"RAY_SERVE_ENABLE_HA_PROXY": "1"})


def test_the_router_loads_in_a_proxy_that_cannot_import_rayloom():
    """As when Rayloom comes from the application's `runtime_env`."""
    pickled = RequestRouterConfig(request_router_class=IngressRouter)._serialized_request_router_cls
    with mock.patch.dict(sys.modules, {"deployments.proxy.upgrades": None, "deployments": None}):
        assert pickle.loads(pickled).__name__ == "IngressRouter"
