"""Keep-alive comments, and where in a stream they may go."""

import asyncio

import pytest

from deployments.ingress.http.sse import EventStream

pytestmark = pytest.mark.anyio

KEEP_ALIVE_S = 0.001
COMMENT = b": keep-alive\n\n"


async def test_a_comment_goes_between_frames_and_never_inside_one():
    writes = []
    commented = asyncio.Event()

    async def frames():
        yield 'data: {"half":'
        await asyncio.sleep(KEEP_ALIVE_S * 10)
        yield "1}\n\n"
        commented.clear()
        await commented.wait()

    async def send(message):
        writes.append(message.get("body", b""))
        if writes[-1] == COMMENT:
            commented.set()

    await EventStream(frames(), str, KEEP_ALIVE_S)({}, None, send)
    assert b"".join(writes).startswith(b'data: {"half":1}\n\n' + COMMENT)
