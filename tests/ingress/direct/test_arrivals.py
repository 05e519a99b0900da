"""A flood of requests at an ingress. tests/proxy has the tests of both ends together."""

import asyncio
from functools import partial

import pytest

from deployments.ingress.direct import wire
from deployments.ingress.direct.arrivals import STARTS_PER_TURN, Arrivals
from deployments.ingress.direct.connection import ProxyConnection
from deployments.ingress.direct.tunnel import TunnelTransport

pytestmark = pytest.mark.anyio

FLOOD = 10 * STARTS_PER_TURN


def scope(method="POST", path="/v1/completions", key=b"Bearer flood"):
    return {"method": method, "path": path, "headers": [(b"authorization", key)]}


async def test_probes_admin_calls_and_other_keys_do_not_wait_for_a_flood():
    arrivals = Arrivals()
    started = []
    for number in range(FLOOD):
        arrivals.add(scope(), partial(started.append, number))
    others = {
        "probe": scope("GET", "/health"),
        "admin": scope(path="/admin/keys"),
        "second key": scope(key=b"Bearer second"),
    }
    for name, other in others.items():
        arrivals.add(other, partial(started.append, name))
    assert len(started) == STARTS_PER_TURN
    await asyncio.sleep(0)
    assert len(started) == 2 * STARTS_PER_TURN
    assert others.keys() <= set(started)
    for _ in range(10):
        await asyncio.sleep(0)
    assert [each for each in started if each not in others] == list(range(FLOOD))


async def test_a_request_whose_client_has_left_while_it_waited_is_never_run():
    ran = []

    async def app(scope, receive, send):
        ran.append(scope["path"])

    connection = ProxyConnection(app, Arrivals(), on_open=lambda _: None)
    connection.connection_made(TunnelTransport())
    for number in range(FLOOD):
        connection.handle(wire.REQUEST, number, scope(path=f"/{number}"))
    for number in range(0, FLOOD, 2):
        connection.handle(wire.CANCEL, number, None)
    for _ in range(20):
        await asyncio.sleep(0)
    assert ran == [f"/{number}" for number in range(1, FLOOD, 2)]
    assert connection.requests == {}
