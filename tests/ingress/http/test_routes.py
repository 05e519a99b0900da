"""Declaring routes, and finding a request's route before its key is checked."""

import pytest
from fastapi import Response

from deployments.ingress.http.routes import Access, Routes
from tests.support.ingress import USER, running_ingress

pytestmark = pytest.mark.anyio


async def handler():
    return Response()


def test_a_route_cannot_be_declared_without_an_access_level():
    with pytest.raises(TypeError, match="access"):
        Routes().get("/new")
    with pytest.raises(TypeError, match="POST /new states no access level"):
        Routes().post("/new", access=None)(handler)


def test_a_path_that_could_not_be_matched_in_linear_time_is_refused():
    with pytest.raises(ValueError, match="only one parameter that spans slashes"):
        Routes().get("/{a:path}/and/{b:path}/end", access=Access.KEY)(handler)


@pytest.mark.timeout(30)  # Matching in cubic time would take over ten minutes.
@pytest.mark.parametrize(
    ("start", "repeated"),
    [("/v1/threads/", "/runs/steps/"), ("/admin/models/", "/load/unload"), ("/ui", "////////////")],
)
async def test_a_strangers_long_url_does_not_hold_the_ingress(start, repeated):
    async with running_ingress() as ingress:
        reply = await ingress.http.get(start + repeated * 5000 + "%0A%0A")
    assert reply.status_code == 401


async def test_a_wrong_method_is_told_all_the_right_ones():
    async with running_ingress() as ingress:
        reply = await ingress.http.put("/v1/threads/thread_1", headers=USER)
    assert (reply.status_code, reply.headers["allow"]) == (405, "GET, POST, DELETE")
    assert reply.json()["error"]["code"] == "method_not_allowed"


async def test_an_unknown_path_needs_a_key_and_gets_the_error_form_of_its_protocol():
    async with running_ingress() as ingress:
        assert (await ingress.http.get("/v1/nothing")).status_code == 401
        assert (await ingress.http.get("/admin/nothing", headers=USER)).status_code == 403
        ours = await ingress.http.get("/v1/nothing", headers=USER)
        anthropics = await ingress.http.get("/v1/messages/batches", headers=USER)
    assert (ours.status_code, ours.json()["error"]["code"]) == (404, "unknown_url")
    assert anthropics.json()["error"]["type"] == "not_found_error"


async def test_routes_keep_their_access_below_a_route_prefix():
    async with running_ingress(root_path="/llm") as ingress:
        assert (await ingress.http.get("/llm/health")).status_code == 200
        assert (await ingress.http.get("/llm/admin/keys", headers=USER)).status_code == 403
        page = await ingress.http.get("/llm", follow_redirects=True)
        described = await ingress.http.get("/llm/openapi.json", headers=USER)
    assert (page.status_code, page.url.path) == (200, "/llm/")
    assert described.json()["servers"] == [{"url": "/llm"}]
