"""What a client gets once its key's storage is full."""

from dataclasses import replace

import pytest

from deployments.config import DEFAULT_STORAGE_MB, KeyLimits, parse_config
from deployments.contracts.keys import Team
from deployments.contracts.storage import MIB
from tests.support.ingress import ACCEPTED, ADMIN, USER, token
from tests.support.wire import RESPONSES, error_of, user

pytestmark = pytest.mark.anyio

SCRIPT = [ACCEPTED, token(1, "stop")]
QUESTION = {"model": "m", "input": "Count"}
FULL = {"key_defaults": {"storage_mb": 1 / MIB}}


@pytest.mark.parametrize("defaults", [None, {}, {"max_concurrent": 1}, {"storage_mb": None}])
def test_storage_has_a_default_whatever_other_defaults_are_set(defaults):
    config = parse_config({"models": [{"name": "m"}], "key_defaults": defaults})
    assert config.key_defaults.storage_mb == DEFAULT_STORAGE_MB


@pytest.mark.parametrize("fields", [{}, {"store": None}, {"store": False}, {"stream": True}])
async def test_a_client_that_does_not_ask_for_storage_gets_its_answer(store, fields):
    async with store.ingress(SCRIPT, **FULL) as ingress:
        reply = await ingress.http.post(RESPONSES, json=QUESTION | fields, headers=USER)
    last_line = reply.text.strip().splitlines()[-1]
    assert '"status":"completed"' in last_line and '"store":false' in last_line


@pytest.mark.parametrize("fields", [{"store": True}, {"background": True}])
async def test_a_client_that_asks_for_storage_is_refused_before_the_model_starts(store, fields):
    async with store.ingress(SCRIPT, **FULL) as ingress:
        reply = await ingress.http.post(RESPONSES, json=QUESTION | fields, headers=USER)
        assert ingress.model.requests == []
    assert error_of(reply, 429)["code"] == "storage_quota_exceeded"
    assert reply.headers["x-should-retry"] == "false"


async def test_a_response_that_was_promised_storage_gets_it(store):
    async with store.ingress(SCRIPT, key_defaults={"storage_mb": 500 / MIB}) as ingress:
        body = QUESTION | {"store": True}
        response = (await ingress.http.post(RESPONSES, json=body, headers=USER)).json()
        path = f"{RESPONSES}/{response['id']}"
        assert (await ingress.http.get(path, headers=USER)).status_code == 200
        assert (await ingress.http.post(RESPONSES, json=body, headers=USER)).status_code == 429


async def test_every_write_of_the_assistants_api_is_refused_but_deleting_is_not(store):
    async with store.ingress() as ingress:
        http = ingress.http
        http.headers.update(USER)
        assistant = (await http.post("/v1/assistants", json={"model": "m"})).json()["id"]
        thread = (await http.post("/v1/threads", json={"messages": user("Hi")})).json()["id"]
        ingress.control.limit_user(storage_mb=1 / MIB)
        await ingress.control.wait_for_syncs(2)
        for path, body in {
            "assistants": {"model": "m"},
            f"assistants/{assistant}": {"instructions": "Be brief."},
            "threads": {},
            f"threads/{thread}/messages": user("Hi")[0],
            f"threads/{thread}/runs": {"assistant_id": assistant},
            "threads/runs": {"assistant_id": assistant, "thread": {"messages": user("Hi")}},
        }.items():
            assert (await http.post(f"/v1/{path}", json=body)).status_code == 429, path
        assert ingress.model.requests == []
        assert (await http.delete(f"/v1/threads/{thread}")).status_code == 200


async def test_a_teams_keys_share_its_quota(store):
    team = Team("team_1", "search", KeyLimits(storage_mb=0.01))
    thread = {"messages": user("x" * 6000)}
    async with store.ingress() as ingress:
        keys = ingress.control.keys
        keys |= {digest: replace(key, team=team) for digest, key in keys.items()}
        await ingress.control.wait_for_syncs(2)
        first = await ingress.http.post("/v1/threads", json=thread, headers=USER)
        second = await ingress.http.post("/v1/threads", json=thread, headers=ADMIN)
    assert first.status_code == 200
    assert "team" in error_of(second, 429)["message"]
