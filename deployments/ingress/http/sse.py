"""Server-sent events, with comments that keep an idle connection alive."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import Any

from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from deployments.contracts.failures import Failure
from deployments.ingress.http.errors import to_json
from deployments.ingress.http.json_pieces import json_pieces
from deployments.ingress.http.request_context import SCOPE_KEY

_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"x-accel-buffering", b"no"),  # Without this, nginx holds a stream back until it ends.
]
DONE = "data: [DONE]\n\n"


def frame(payload: Any) -> str:
    return f"data: {to_json(payload)}\n\n"


def frame_pieces(payloads: Iterable[Any], is_last: bool) -> Iterator[str]:
    """A frame for each payload, in pieces for `paced_writes`. The last ends with [DONE]."""
    for payload in payloads:
        yield "data: "
        yield from json_pieces(payload)
        yield "\n\n"
    if is_last:
        yield DONE


def named_frame(name: str, payload: Any) -> str:
    return f"event: {name}\n{frame(payload)}"


def named_frames(events: Iterable[dict[str, Any]]) -> str:
    return "".join(named_frame(event["type"], event) for event in events)


class EventStream(Response):
    """A streamed reply. It need not watch for a disconnect, as its task is then cancelled."""

    def __init__(
        self,
        frames: AsyncIterator[str],
        on_failure: Callable[[Failure], str],
        keep_alive_s: float | None,
    ) -> None:
        """`on_failure` writes the last frames if `frames` raises, as the 200 is already sent.

        After `keep_alive_s` of silence a comment is sent, so that proxies keep the connection.
        """
        self.status_code = 200
        self.raw_headers = list(_HEADERS)
        self.background = None
        self._frames = frames
        self._on_failure = on_failure
        self._keep_alive_s = keep_alive_s

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send(
            {"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers}
        )
        keep_alive = _KeepAlive(send, self._keep_alive_s)
        ending = ""
        try:
            async for text in self._frames:
                keep_alive.note_write(text)
                await send(_body_message(text))
        except Exception as error:
            ending = self._on_failure(scope[SCOPE_KEY].fail(error))
        finally:
            keep_alive.stop()
        await send(_body_message(ending, more=False))


class _KeepAlive:
    """Sends a comment whenever a stream has been silent for `interval_s`, unless that is None.

    Most streams never need one, so this holds only a timer until a comment is due.
    """

    def __init__(self, send: Send, interval_s: float | None) -> None:
        self._send = send
        self._last_write = time.monotonic()
        self._is_inside_frame = False
        self._timer: asyncio.TimerHandle | None = None
        self._comment: asyncio.Future[None] | None = None
        if interval_s:
            self._timer = asyncio.get_running_loop().call_later(interval_s, self._check, interval_s)

    def note_write(self, text: str) -> None:
        self._last_write = time.monotonic()
        self._is_inside_frame = not text.endswith("\n\n")

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._comment:
            self._comment.cancel()

    def _check(self, interval_s: float) -> None:
        due_in_s = self._last_write + interval_s - time.monotonic()
        if due_in_s <= 0:
            due_in_s = interval_s
            if self._comment is None or self._comment.done():
                self._comment = asyncio.create_task(self._send_comment())
        self._timer = asyncio.get_running_loop().call_later(due_in_s, self._check, interval_s)

    async def _send_comment(self) -> None:
        if not self._is_inside_frame:  # A large frame takes many writes. A comment would break it.
            await self._send(_body_message(": keep-alive\n\n"))


def _body_message(text: str, more: bool = True) -> Message:
    return {"type": "http.response.body", "body": text.encode(), "more_body": more}
