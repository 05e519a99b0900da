"""Clients that read their replies late, or never."""

import pytest
from starlette.middleware.base import BaseHTTPMiddleware

from tests.proxy.rig import MORE_THAN_BUFFERS, running_rig, until

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("parser", ["httptools", "h11"])
async def test_a_client_that_is_behind_gets_all_of_its_reply_and_holds_up_no_other(parser):
    async with running_rig(http=parser) as rig:
        ingress = await rig.add_ingress()
        await rig.connect(ingress)
        async with rig.http.stream("GET", "/flood") as reply:
            await until(lambda: ingress.waiting)
            assert (await rig.about())["way"] is None
            ingress.release.set()
            assert await reply.aread() == bytes(MORE_THAN_BUFFERS)


@pytest.mark.parametrize("path", ["/flood", "/download"])
async def test_a_client_that_stops_reading_is_dropped_and_its_request_cancelled(path):
    async with running_rig(timeout_s=1) as rig:
        ingress = await rig.add_ingress()
        await rig.connect(ingress)
        async with rig.raw_request(path) as (reader, _):
            assert await reader.readline() == b"HTTP/1.1 200 OK\r\n"
            await until(lambda: ingress.server.ongoing_requests == 0)
            assert not ingress.release.is_set()


async def test_replies_pass_through_middleware_that_hides_the_connection():
    def wrap(app):
        async def outer(scope, receive, send):
            await app(scope | {"unpicklable": outer}, receive, lambda message: send(message))

        return outer

    async with running_rig(wrap=wrap) as rig:
        await rig.connect(await rig.add_ingress())
        assert (await rig.http.post("/echo", content=b"whole")).content == b"whole"


async def test_replies_and_hang_ups_pass_through_an_operators_starlette_middleware():
    async def pass_on(request, call_next):
        return await call_next(request)

    async with running_rig(wrap=lambda app: BaseHTTPMiddleware(app, pass_on)) as rig:
        ingress = await rig.add_ingress()
        await rig.connect(ingress)
        body = bytes(MORE_THAN_BUFFERS)
        assert (await rig.http.post("/echo", content=body)).content == body
        async with rig.raw_request("/stream"):
            await until(lambda: ingress.waiting)
        await until(lambda: ingress.cancelled)
