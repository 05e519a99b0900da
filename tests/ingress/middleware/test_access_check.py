"""Every route of every protocol, called with no key, a plain key and an admin's."""

import re

import pytest

from deployments.contracts.keys import Key, hash_key
from tests.support.ingress import ADMIN, USER, running_ingress

pytestmark = pytest.mark.anyio

PUBLIC = r"/|/ui/.*|/health|/ready|/health_generate|/api/v[01]/health"
ADMIN_ONLY = r"/admin/.*|/flush_cache|/api/v[01]/(pull|load|unload)"


async def test_only_probes_and_the_console_are_public_and_only_admins_manage_the_server():
    async with running_ingress() as ingress:
        ingress.control.answer = None  # No request here may get as far as Control.
        for route in ingress.app.routes:
            (method,) = route.methods
            path = re.sub(r"{.*?}", "x", route.path)
            if re.fullmatch(PUBLIC, path):
                continue
            assert (await ingress.http.request(method, path)).status_code == 401, path
            if re.fullmatch(ADMIN_ONLY, path):
                reply = await ingress.http.request(method, path, headers=USER)
                assert reply.status_code == 403, path
        for path in ("/", "/ui/app.js", "/health", "/ready", "/api/v1/health"):
            assert (await ingress.http.get(path)).status_code == 200, path


@pytest.mark.parametrize(("public_metrics", "status"), [(False, 401), (True, 400)])
async def test_the_config_sets_who_may_read_the_metrics(public_metrics, status):
    async with running_ingress(public_metrics=public_metrics) as ingress:
        assert (await ingress.http.get("/metrics?format=none")).status_code == status


async def test_a_key_made_through_another_ingress_works_at_once_and_a_revoked_one_stops():
    async with running_ingress() as ingress:
        ingress.control.keys[hash_key("new")] = Key("key_new", "new", admin=False)
        del ingress.control.keys[hash_key("admin")]
        new = await ingress.http.get("/v1/models", headers={"authorization": "Bearer new"})
        revoked = await ingress.http.get("/v1/models", headers=ADMIN)
    assert new.json()["data"][0]["id"] == "m"
    assert revoked.json()["error"]["code"] == "invalid_api_key"


async def test_the_holder_of_an_unreadable_key_is_told_so_and_only_an_admin_sees_the_cause():
    newer = Key("key_newer", "newer", admin=False, error="unknown key 'budget'")

    async def list_keys(call):
        return [Key("key_user", "user", admin=False), newer]

    async with running_ingress() as ingress:
        ingress.control.unreadable_keys = {hash_key("newer"): newer}
        ingress.control.answer = list_keys
        refusal = await ingress.http.get("/v1/models", headers={"x-api-key": "newer"})
        listing = await ingress.http.get("/admin/keys", headers=ADMIN)
    assert (refusal.status_code, refusal.json()["error"]["code"]) == (503, "key_unreadable")
    assert "budget" not in refusal.text
    assert [key["error"] for key in listing.json()["data"]] == [None, "unknown key 'budget'"]


async def test_a_preflight_needs_no_key_and_a_refusal_carries_the_cors_headers():
    origin = {"origin": "https://chat.example.com"}
    async with running_ingress(cors_origins=[origin["origin"]]) as ingress:
        asking = origin | {"access-control-request-method": "POST"}
        preflight = await ingress.http.options("/v1/completions", headers=asking)
        refusal = await ingress.http.post("/v1/completions", headers=origin)
    assert (preflight.status_code, refusal.status_code) == (200, 401)
    assert refusal.headers["access-control-allow-origin"] == origin["origin"]
