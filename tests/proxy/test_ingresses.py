"""Which requests take the direct path, and how a proxy follows ingresses that come and go."""

import asyncio
import socket

import httpx
import pytest

from deployments.ingress.direct.server import HEALTH_CHECK_PERIOD_S
from deployments.proxy.connection import IngressConnection
from deployments.proxy.ingresses import SILENT_ROUNDS
from tests.proxy.rig import running_rig, until

pytestmark = pytest.mark.anyio


@pytest.fixture
async def rig():
    async with running_rig() as rig:
        yield rig


async def until_way(rig, way):
    async with asyncio.timeout(60):
        while (await rig.about())["way"] != way:
            pass


async def is_accepting(rig):
    """Asks the node's only ingress, as a proxy that has just connected does."""
    (path,) = (rig.folder / "here").iterdir()
    loop = asyncio.get_running_loop()
    _, connection = await loop.create_unix_connection(IngressConnection, str(path))
    await until(lambda: connection.status)
    connection.close_if_idle()
    return connection.status.is_accepting


async def miss_health_checks(ingress):
    for _ in range(3 * HEALTH_CHECK_PERIOD_S + 1):
        await ingress.server.beat()


@pytest.mark.parametrize("node", ["here", "another node"])
async def test_the_longest_prefix_decides_and_other_applications_are_left_alone(node):
    routes = {"/": "site", "/llm": "rayloom", "/llm/shop": "shop"}
    async with running_rig(routes, root_path="/outer") as rig:
        await rig.connect(await rig.add_ingress(node), "/llm")
        about = await rig.about("/llm")
        assert (about["path"], about["root_path"]) == ("/outer/llm/about", "/outer/llm")
        assert await rig.about("/llm/shop") == {"app": "shop"}
        assert await rig.about("") == {"app": "site"}
        assert (await rig.http.get("/llm/shopping")).status_code == 404
        await rig.proxy.refresh()
        await rig.about("/llm")
        assert len(rig.serve.tunnels) <= 1


async def test_serve_answers_its_own_paths(rig):
    await rig.connect(await rig.add_ingress())
    assert (await rig.http.get("/-/routes")).json() == {"/": "rayloom"}


async def test_a_silent_ingress_is_left_to_serve_until_it_is_heard_again(rig):
    ingress = await rig.add_ingress()
    await rig.connect(ingress)
    for _ in range(SILENT_ROUNDS + 1):
        await rig.proxy.refresh()
    assert (await rig.about())["way"] == "serve"
    await ingress.server.beat()
    await until_way(rig, None)


async def test_a_lost_ingress_gives_a_503_or_a_broken_stream(rig):
    ingress = await rig.add_ingress("another node")
    await rig.connect(ingress)
    unanswered = asyncio.create_task(rig.http.post("/wait"))
    async with rig.http.stream("GET", "/stream") as begun:
        await until(lambda: ingress.waiting == 2)
        rig.serve.tunnels[0].cancel()
        with pytest.raises(httpx.RemoteProtocolError, match="incomplete"):
            await begun.aread()
    reply = await unanswered
    assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")
    assert reply.json()["error"]["code"] == "ingress_lost"
    await until(lambda: ingress.cancelled == 2)
    await rig.connect(ingress)


async def test_a_dead_socket_is_removed_and_a_removed_one_is_made_again(rig):
    ingress = await rig.add_ingress()
    (path,) = (rig.folder / "here").iterdir()
    path.unlink()
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(path.with_name("dead")))
    await rig.proxy.refresh()
    assert list(path.parent.iterdir()) == []
    await ingress.server.beat()
    assert list(path.parent.iterdir()) == [path]
    await rig.connect(ingress)


async def test_a_folder_that_others_may_enter_gets_no_socket_and_one_warning(rig, caplog):
    folder = rig.folder / "here"
    folder.mkdir()
    folder.chmod(0o755)
    ingress = await rig.add_ingress()
    await ingress.server.beat()
    assert list(folder.iterdir()) == []
    assert caplog.text.count("only this user can enter") == 1
    await rig.connect(ingress)
    assert len(rig.serve.tunnels) == 1


async def test_a_proxy_does_not_connect_to_a_socket_that_others_could_have_made(rig):
    ingress = await rig.add_ingress()
    (rig.folder / "here").chmod(0o777)
    await rig.connect(ingress)
    assert len(rig.serve.tunnels) == 1


async def test_a_tunnel_gives_way_to_an_ingress_on_the_proxys_node(rig):
    await rig.connect(await rig.add_ingress("another node"))
    local = await rig.add_ingress()
    await rig.connect(local)
    await rig.proxy.refresh()
    await until(lambda: rig.serve.ongoing == 0)
    assert {(await rig.about())["ingress"] for _ in range(3)} == {local.name}


async def test_an_ingress_that_serve_no_longer_calls_lets_its_tunnel_end(rig):
    ingress = await rig.add_ingress("another node")
    await rig.connect(ingress)
    await miss_health_checks(ingress)
    await until(lambda: rig.serve.ongoing == 0)
    # Serve still routes to it, so it was only Serve's controller that was away.
    await rig.connect(ingress)


async def test_without_serves_controller_an_ingress_goes_on_taking_direct_requests(rig):
    ingress = await rig.add_ingress()
    await rig.connect(ingress)
    await miss_health_checks(ingress)
    assert [(await rig.about())["way"] for _ in range(3)] == [None] * 3


async def test_an_ingress_that_serve_may_be_waiting_for_takes_no_direct_request(rig):
    ingress = await rig.add_ingress()
    through_serve = asyncio.create_task(rig.http.get("/wait"))
    await until(lambda: ingress.waiting)
    await rig.connect(ingress)
    assert ingress.server.ongoing_requests >= 1
    await miss_health_checks(ingress)
    await until_way(rig, "serve")
    ingress.release.set()
    assert (await through_serve).status_code == 200


async def test_an_ingress_that_serve_may_be_stopping_takes_requests_only_once_serve_calls(rig):
    ingress = await rig.add_ingress()
    through_serve = asyncio.create_task(rig.http.get("/wait"))
    await until(lambda: ingress.waiting)
    await miss_health_checks(ingress)
    ingress.release.set()
    await through_serve
    await until(lambda: rig.serve.ongoing == 0)
    await ingress.server.beat()
    assert not await is_accepting(rig)
    ingress.server.note_call_from_serve()
    assert await is_accepting(rig)


async def test_serve_counts_a_request_that_reaches_a_draining_proxy_between_two_rounds(rig):
    ingress = await rig.add_ingress()
    await rig.connect(ingress)
    rig.serve.is_draining = True
    await rig.proxy.refresh()
    waiting = asyncio.create_task(rig.http.get("/wait"))
    await until(lambda: ingress.waiting)
    assert rig.serve.ongoing == 1
    ingress.release.set()
    assert (await waiting).status_code == 200
    await rig.proxy.refresh()
    await until(lambda: rig.serve.ongoing == 0)
