"""Sends a large reply in bounded writes, and lets all other requests run between the writes."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from itertools import chain
from typing import Any
from weakref import WeakValueDictionary

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from deployments.ingress.http.json_pieces import json_pieces
from deployments.ingress.http.request_context import RequestContext

_WRITE_CHARACTERS = 64 * 1024
_locks_by_key: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


async def paced_writes(context: RequestContext, pieces: Iterator[str]) -> AsyncIterator[str]:
    """Joins the pieces into writes. A short text is one write, and does not wait."""
    text = _next_write(pieces)
    while len(text) >= _WRITE_CHARACTERS:
        yield text
        # A tenant builds one write in each round of the event loop, however many replies it has.
        lock = _locks_by_key.setdefault(context.caller.tenant.id, asyncio.Lock())
        async with lock:
            await asyncio.sleep(0)
            text = _next_write(pieces)
    if text:
        yield text


def large_json_response(context: RequestContext, value: Any) -> Response:
    """Like `json_response`, for a value that may be large and may hold a `LazyArray`."""
    pieces = json_pieces(value)
    beginning = _next_write(pieces)
    if len(beginning) < _WRITE_CHARACTERS:
        return Response(beginning, media_type="application/json")
    writes = paced_writes(context, chain([beginning], pieces))
    return ChunkedResponse(writes, {"content-type": "application/json"})


def _next_write(pieces: Iterator[str]) -> str:
    """The text is shorter than `_WRITE_CHARACTERS` only if the pieces have run out."""
    taken = []
    length = 0
    for piece in pieces:
        taken.append(piece)
        length += len(piece)
        if length >= _WRITE_CHARACTERS:
            break
    return "".join(taken)


class ChunkedResponse(Response):
    """Unlike Starlette's StreamingResponse, this leaves it to the proxy to notice a hang-up."""

    def __init__(self, writes: AsyncIterator[str | bytes], headers: dict[str, str]) -> None:
        self.status_code = 200
        self.raw_headers = [(name.encode(), value.encode()) for name, value in headers.items()]
        self.background = None
        self._writes = writes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send(
            {"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers}
        )
        async for piece in self._writes:
            body = piece.encode() if isinstance(piece, str) else piece
            await send({"type": "http.response.body", "body": body, "more_body": True})
        await send({"type": "http.response.body", "body": b"", "more_body": False})
