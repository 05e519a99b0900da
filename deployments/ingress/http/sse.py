"""Server-sent events, with comments that keep an idle connection alive."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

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
    # [DONE] shares a write with the last frames, as each write is a trip through Serve's proxy.
    if is_last:
        yield DONE


def named_frame(name: str, payload: Any) -> str:
    return f"event: {name}\n{frame(payload)}"


def named_frames(events: Iterable[dict[str, Any]]) -> str:
    return "".join(named_frame(event["type"], event) for event in events)


class EventStream(Response):
    """A streamed reply. It need not watch for a disconnect, as Serve then cancels the handler."""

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
        loop = asyncio.get_running_loop()
        last_write = loop.time()
        is_inside_frame = False

        async def write(text: str, more: bool = True) -> None:
            nonlocal last_write, is_inside_frame
            last_write = loop.time()
            is_inside_frame = not text.endswith("\n\n")
            await send({"type": "http.response.body", "body": text.encode(), "more_body": more})

        async def keep_alive() -> None:
            while self._keep_alive_s:
                due_in_s = last_write + self._keep_alive_s - loop.time()
                if due_in_s > 0:
                    await asyncio.sleep(due_in_s)
                elif is_inside_frame:  # A large frame takes many writes. A comment would break it.
                    await asyncio.sleep(self._keep_alive_s)
                else:
                    await write(": keep-alive\n\n")

        await send(
            {"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers}
        )
        comments = asyncio.create_task(keep_alive())
        ending = ""
        try:
            async for text in self._frames:
                await write(text)
        except Exception as error:
            ending = self._on_failure(scope[SCOPE_KEY].fail(error))
        finally:
            comments.cancel()
        await write(ending, more=False)
