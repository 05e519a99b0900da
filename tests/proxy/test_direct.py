"""A request on the direct path, over a Unix socket and through a tunnel."""

import asyncio
import random
import uuid

import httpx
import pytest

from deployments.ingress.direct.wire import WINDOW_BYTES
from tests.proxy.rig import MORE_THAN_BUFFERS, running_rig, until

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["here", "another node"])
def node(request):
    return request.param


@pytest.fixture
async def rig(node):
    async with running_rig() as rig:
        await rig.connect(await rig.add_ingress(node))
        yield rig


@pytest.fixture
def ingress(rig):
    return rig.ingresses[0]


async def test_a_request_has_an_id_and_the_address_that_it_came_in_at(rig):
    reply = await rig.http.get("/about")
    assert reply.json()["server"] == ["127.0.0.1", rig.port]
    assert uuid.UUID(reply.headers["x-request-id"]) == uuid.UUID(reply.json()["request_id"])
    named = await rig.http.get("/about", headers={"X-Request-ID": "mine"})
    assert (named.headers["x-request-id"], named.json()["request_id"]) == ("mine", "mine")


async def test_a_reply_to_head_has_no_body_and_leaves_the_connection_usable(rig):
    head = await rig.http.head("/about")
    whole = await rig.http.get("/about")
    assert (head.status_code, head.content) == (200, b"")
    assert int(head.headers["content-length"]) == len(whole.content)


async def test_a_client_that_expects_100_continue_gets_it(rig):
    async with rig.raw_request("/echo", 4, "Expect: 100-continue\r\n") as (reader, writer):
        assert await reader.readuntil(b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
        writer.write(b"body")
        assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 200")
        assert await reader.readexactly(4) == b"body"


async def test_bodies_of_all_sizes_at_once_come_back_whole(rig):
    sizes = [0, 1, WINDOW_BYTES - 1, WINDOW_BYTES, WINDOW_BYTES + 1, 5 * WINDOW_BYTES]
    bodies = [random.Random(size).randbytes(size) for size in sizes]
    replies = await asyncio.gather(*(rig.http.post("/echo", content=body) for body in bodies))
    assert [reply.content for reply in replies] == bodies


async def test_a_chunk_arrives_before_its_stream_ends(rig, ingress):
    async with rig.http.stream("GET", "/stream") as reply:
        chunks = reply.aiter_bytes()
        assert await anext(chunks) == b"first "
        assert ingress.server.ongoing_requests == 1
        ingress.release.set()
        assert [chunk async for chunk in chunks] == [b"last"]
    await until(lambda: ingress.server.ongoing_requests == 0)


@pytest.mark.parametrize("path", ["/wait", "/stream"])
async def test_a_client_that_leaves_cancels_its_request(rig, ingress, path):
    async with rig.raw_request(path):
        await until(lambda: ingress.waiting)
    await until(lambda: ingress.server.ongoing_requests == 0)
    assert ingress.cancelled == 1


@pytest.mark.parametrize("sent", [0, 4 * WINDOW_BYTES])
async def test_a_refusal_does_not_wait_for_the_body(rig, sent):
    async with rig.raw_request("/refuse", content_length=10**10) as (reader, writer):
        writer.write(bytes(sent))
        assert (await reader.readline()).startswith(b"HTTP/1.1 413")
    assert (await rig.http.post("/refuse", content=bytes(sent))).status_code == 413


async def test_an_upload_that_is_not_read_stays_with_the_client_and_holds_up_no_other(rig, ingress):
    size = MORE_THAN_BUFFERS
    async with rig.raw_request("/wait", content_length=size) as (reader, writer):
        writer.write(bytes(size))
        await until(lambda: ingress.waiting)
        # These give the upload many more turns of the event loop than all of it would need.
        for _ in range(30):
            assert (await rig.http.post("/echo", content=b"small")).content == b"small"
        assert writer.transport.get_write_buffer_size() > 0
        ingress.release.set()
        assert f"content-length: {size}".encode() in await reader.readuntil(b"\r\n\r\n")
        assert await reader.readexactly(size) == bytes(size)


async def test_a_download_comes_at_its_clients_pace_and_holds_up_no_other(rig, ingress):
    async with rig.raw_request("/download", more_headers="Connection: close\r\n") as (reader, _):
        await until(lambda: ingress.sent_bytes)
        # Each of these gives the download time for another window.
        for _ in range(2 * MORE_THAN_BUFFERS // WINDOW_BYTES):
            await rig.about()
        assert ingress.sent_bytes < MORE_THAN_BUFFERS
        assert (await reader.read()).count(0) == 4 * MORE_THAN_BUFFERS


async def test_a_reply_that_breaks_off_is_not_passed_off_as_whole(rig, caplog):
    with pytest.raises(httpx.RemoteProtocolError, match="incomplete"):
        await rig.http.get("/broken")
    assert "broken on purpose" in caplog.text
    assert (await rig.about())["way"] is None


async def test_a_draining_ingress_finishes_its_requests_and_gets_no_more(rig, ingress, node):
    waiting = asyncio.create_task(rig.http.post("/wait", content=b"kept"))
    await until(lambda: ingress.waiting)
    successor = await rig.add_ingress(node)
    draining = asyncio.create_task(ingress.server.drain())
    await rig.connect(successor)
    assert {(await rig.about())["ingress"] for _ in range(3)} == {successor.name}
    assert not draining.done()
    ingress.release.set()
    assert (await waiting).content == b"kept"
    await draining


async def test_no_request_is_lost_at_whichever_moment_a_drain_begins(node):
    for turns in range(0, 12, 2):
        async with running_rig() as rig:
            ingress = await rig.add_ingress(node)
            await rig.connect(ingress)
            request = asyncio.create_task(rig.http.post("/echo", content=b"kept"))
            for _ in range(turns):
                await asyncio.sleep(0)
            await ingress.server.drain()
            assert (await request).content == b"kept"


async def test_ingresses_take_turns_unless_one_is_busier(rig, ingress, node):
    other = await rig.add_ingress(node)
    await rig.connect(other)
    served = [(await rig.about())["ingress"] for _ in range(4)]
    assert served == [ingress.name, other.name] * 2
    async with rig.raw_request("/wait"):
        await until(lambda: ingress.waiting)
        assert {(await rig.about())["ingress"] for _ in range(3)} == {other.name}


async def test_a_draining_proxy_has_a_request_that_serve_counts_until_its_last_reply(rig, ingress):
    waiting = asyncio.create_task(rig.http.post("/wait", content=b"kept"))
    await until(lambda: ingress.waiting)
    counted_before = rig.serve.ongoing
    rig.serve.is_draining = True
    await rig.proxy.refresh()
    await until(lambda: rig.serve.ongoing == counted_before + 1)
    await rig.proxy.refresh()
    assert (await rig.about())["way"] is None
    assert rig.serve.ongoing == counted_before + 1
    ingress.release.set()
    assert (await waiting).content == b"kept"
    await rig.proxy.refresh()
    await until(lambda: rig.serve.ongoing == 0)
