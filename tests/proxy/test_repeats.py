"""Which requests of a lost ingress go to another, and what the others are told."""

import asyncio
import json
import random
from unittest import mock

import pytest

from deployments.ingress.api.registry import PROTOCOLS
from deployments.ingress.direct import wire
from deployments.ingress.direct.connection import ProxyConnection
from deployments.ingress.direct.repeatable import (
    GETS_WITH_EFFECT,
    POSTS_WITHOUT_EFFECT,
    is_repeatable,
)
from deployments.ingress.http.routes import Access
from deployments.proxy import connection
from deployments.proxy.lost import INGRESS_LOST, lost_reply
from tests.proxy.rig import running_rig, until

pytestmark = pytest.mark.anyio

ROUTES = [(route, each) for each in PROTOCOLS for route in each.routes(mock.MagicMock())]


@pytest.fixture
async def rig():
    async with running_rig() as rig:
        await rig.connect(await rig.add_ingress())
        yield rig


def scope_of(method, path):
    return {"method": method, "root_path": "/llm", "path": f"/llm{path}"}


async def add_successor(rig):
    """Connects another ingress, which answers at once."""
    successor = await rig.add_ingress()
    successor.release.set()
    await rig.proxy.refresh()
    await until(lambda: all(each.status for each in rig.proxy._local._connections.values()))


@pytest.mark.parametrize("size", [0, 10, 3 * wire.WINDOW_BYTES])
@pytest.mark.parametrize("way", ["direct", "through Serve"])
async def test_a_request_that_a_frozen_ingress_never_read_is_served_by_another(rig, size, way):
    (frozen,) = rig.ingresses
    frozen.freeze()
    body = random.Random(size).randbytes(size)
    request = asyncio.create_task(rig.http.post("/wait", content=body))
    await until(lambda: rig.proxy._direct_requests)
    if way == "direct":
        await add_successor(rig)
    else:
        (await rig.add_ingress()).release.set()
    frozen.die()
    reply = await request
    assert (reply.status_code, reply.content) == (200, body)
    assert frozen.cancelled == 0


@pytest.mark.parametrize("path", ["/v1/completions", "/v1/embeddings"])
async def test_a_running_request_without_effect_is_served_by_another(rig, path, caplog):
    (lost,) = rig.ingresses
    body = random.Random(0).randbytes(2 * wire.WINDOW_BYTES)
    request = asyncio.create_task(rig.http.post(path, content=body))
    await until(lambda: lost.waiting)
    await add_successor(rig)
    lost.die()
    assert (await request).content == body
    assert "Lost an ingress with 1 requests, of which 1 go to another." in caplog.text
    assert "ingress_lost" not in caplog.text


async def test_a_request_in_a_lost_tunnel_is_served_again():
    async with running_rig() as rig:
        ingress = await rig.add_ingress("another node")
        await rig.connect(ingress)
        request = asyncio.create_task(rig.http.post("/v1/completions", content=b"kept"))
        await until(lambda: ingress.waiting)
        rig.serve.tunnels[0].cancel()
        await until(lambda: ingress.cancelled)
        ingress.release.set()
        assert (await request).content == b"kept"


async def test_a_request_that_may_have_had_an_effect_is_not_repeated_but_logged(rig, caplog):
    (lost,) = rig.ingresses
    request = asyncio.create_task(rig.http.post("/wait", headers={"x-request-id": "mine"}))
    await until(lambda: lost.waiting)
    await add_successor(rig)
    lost.die()
    assert (await request).json()["error"]["code"] == "ingress_lost"
    assert "ingress_lost: request 'mine' to '/wait' gets a 503." in caplog.text


async def test_a_request_with_an_effect_starts_only_when_the_proxy_has_answered_its_claim():
    app = mock.AsyncMock()
    ingress = ProxyConnection(app, on_open=mock.Mock())
    with mock.patch.object(ingress, "post") as post:
        ingress.handle(wire.REQUEST, 1, scope_of("POST", "/admin/keys"))
        ingress.handle(wire.LAST_BODY, 1, b"{}")
        ingress.handle(wire.REQUEST, 2, scope_of("POST", "/v1/completions"))
        await until(lambda: 2 not in ingress.requests)
        assert app.call_count == 1
        assert [call.args[1] for call in post.mock_calls if call.args[0] == wire.CLAIM] == [1]
        ingress.handle(wire.GRANT, 1, None)
        await until(lambda: not ingress.requests)
    assert app.call_count == 2


async def test_a_request_that_has_lost_two_ingresses_gets_no_third(rig):
    (first,) = rig.ingresses
    request = asyncio.create_task(rig.http.post("/v1/completions"))
    await until(lambda: first.waiting)
    second = await rig.add_ingress()
    await rig.connect(second)
    first.die()
    await until(lambda: second.waiting)
    await add_successor(rig)
    second.die()
    assert (await request).json()["error"]["code"] == "ingress_lost"


async def test_a_client_that_leaves_cancels_its_repeated_request(rig):
    (first,) = rig.ingresses
    async with rig.raw_request("/v1/completions"):
        await until(lambda: first.waiting)
        second = await rig.add_ingress()
        await rig.connect(second)
        first.die()
        await until(lambda: second.waiting)
    await until(lambda: second.cancelled)


async def test_a_very_large_body_is_not_kept(rig):
    (lost,) = rig.ingresses
    body = bytes(connection._MOST_KEPT_BYTES + 1)
    request = asyncio.create_task(rig.http.post("/v1/embeddings", content=body))
    await until(lambda: lost.waiting)
    await add_successor(rig)
    lost.die()
    assert (await request).json()["error"]["code"] == "ingress_lost"


def test_the_listed_routes_exist_and_none_that_stores_or_stops_something_is_repeatable():
    routes = {(route.method, route.path) for route, _ in ROUTES}
    assert {("POST", path) for path in POSTS_WITHOUT_EFFECT} <= routes
    assert {("GET", path) for path in GETS_WITH_EFFECT} <= routes
    for route, _ in ROUTES:
        stores = route.path.endswith("/responses") or "/threads" in route.path
        writes = route.method != "GET" and (stores or route.access == Access.ADMIN)
        stops = route.path.endswith(("/halt", "/abort_request"))
        if writes or stops or route.changes_by_get or route.method == "DELETE":
            assert not is_repeatable(scope_of(route.method, route.path)), route.path


def test_ingress_lost_has_the_error_form_of_each_route():
    for route, protocol in ROUTES:
        reply = lost_reply(scope_of(route.method, route.path))
        assert json.loads(reply.body) == protocol.error_form(INGRESS_LOST), route.path
