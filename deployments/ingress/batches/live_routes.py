"""Passes a line's body to the handler of a live route, so that both are translated alike."""

import json
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message

from deployments.ingress.http.request_context import SCOPE_KEY, RequestContext
from deployments.ingress.http.routes import Handler

# A line's result is one whole reply, whatever a live request with the same body would get.
_IGNORED_FIELDS = ("stream", "stream_options", "background")


def encode_body(body: dict[str, Any]) -> bytes:
    kept = {name: value for name, value in body.items() if name not in _IGNORED_FIELDS}
    # The output file holds each response already, so one is stored again only on request.
    kept["store"] = kept.get("store") or False
    return json.dumps(kept, ensure_ascii=False, separators=(",", ":")).encode()


async def call_route(handler: Handler, context: RequestContext, body: bytes) -> Response:
    async def receive() -> Message:
        return {"type": "http.request", "body": body}

    scope = {"type": "http", "method": "POST", "headers": [], SCOPE_KEY: context}
    return await handler(Request(scope, receive))


async def body_of(response: Response) -> bytes:
    """A large reply's JSON is written only now."""
    pieces = []

    async def send(message: Message) -> None:
        pieces.append(message.get("body", b""))

    async def receive() -> Message:
        return {"type": "http.disconnect"}

    await response({"type": "http"}, receive, send)
    return b"".join(pieces)
