"""Answers over HTTP/1.1 a request that offers another protocol, as Java's HttpClient offers h2c.

A server may ignore such an offer. But httptools, the fast parser that uvicorn uses, stops at the
end of the request's head, so that the body is lost. Here the head is parsed again without its
Upgrade header, and then the body. A request that makes no offer costs nothing more.

Serve gives no choice of uvicorn's protocol class, so two of the class's methods are replaced.
Serve pickles this module by value for `IngressRouter`, so it imports nothing of Rayloom's.
"""

from typing import Any

import httptools
from ray.serve._private.request_router.pow_2_router import PowerOfTwoChoicesRequestRouter
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


def decline_upgrades() -> None:
    """Makes this process's HTTP servers decline every upgrade but that to a WebSocket."""
    protocol_class: Any = HttpToolsProtocol
    protocol_class.data_received = _data_received
    # For a request of which this is true, uvicorn calls no application.
    protocol_class._should_upgrade = _offers_upgrade


class IngressRouter(PowerOfTwoChoicesRequestRouter):
    """Serve's default request router, which also has its process decline upgrades.

    Every proxy makes an ingress's router before it sends that ingress a request. So this reaches a
    proxy that was started without Rayloom's middleware.
    """

    def initialize_state(self, **settings: Any) -> None:
        decline_upgrades()


def _offers_upgrade(protocol: HttpToolsProtocol) -> bool:
    """Uvicorn asks this when the parser stops after a head, which it does for CONNECT too."""
    return protocol.parser.get_method() != b"CONNECT"


def _data_received(protocol: HttpToolsProtocol, data: bytes | memoryview) -> None:
    protocol._unset_keepalive_if_required()
    try:
        while True:
            try:
                protocol.parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as stop:
                (end_of_head,) = stop.args
            if not _offers_upgrade(protocol):
                return
            if _opens_websocket(protocol):
                protocol.handle_websocket_upgrade()
                return
            _parse_head_without_offer(protocol)
            data = memoryview(data)[end_of_head:]
    except httptools.HttpParserError:
        protocol.send_400_response("Invalid HTTP request received.")


def _opens_websocket(protocol: HttpToolsProtocol) -> bool:
    is_handshake = (
        protocol.parser.get_method() == b"GET" and protocol._get_upgrade() == b"websocket"
    )
    return is_handshake and protocol.ws_protocol_class is not None


def _parse_head_without_offer(protocol: HttpToolsProtocol) -> None:
    method = protocol.parser.get_method()
    version = protocol.parser.get_http_version().encode()
    lines = [b"%s %s HTTP/%s" % (method, protocol.url, version)]
    lines += [b"%s: %s" % (name, value) for name, value in protocol.headers if name != b"upgrade"]
    # After a head with `Connection: close`, the old parser would take nothing more.
    protocol.parser = httptools.HttpRequestParser(protocol)
    protocol.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn does
    protocol.parser.feed_data(b"\r\n".join(lines) + b"\r\n\r\n")
