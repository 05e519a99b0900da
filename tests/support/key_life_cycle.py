"""A key's whole life on a real server that has the models "scripted" and "smol"."""

import secrets
import time

from tests.support.server import bearer, eventually
from tests.support.traffic import at_once
from tests.support.wire import RESPONSES, error_of


def check_key_life_cycle(server):
    def wait_for_status(secret, status, path="/v1/models"):
        """Several requests at once reach each ingress, if there is more than one."""

        def all_have_it():
            replies = at_once(4, lambda: server.http.get(path, headers=bearer(secret)))
            return {reply.status_code for reply in replies} == {status}

        eventually(all_have_it)

    def store_response(secret):
        body = {"model": "scripted", "input": "Now start", "max_output_tokens": 2}
        reply = server.http.post(RESPONSES, json=body, headers=bearer(secret))
        return f"{RESPONSES}/{reply.raise_for_status().json()['id']}"

    team = server.admin("POST", "teams", name=secrets.token_hex(), models=["scripted", "scriptd"])
    assert "the nearest is 'scripted'" in team["warnings"][0]
    imported = f"sk-{secrets.token_hex()}"
    fields = {"team": team["id"], "metadata": {"owner": "Zoë"}}
    key = server.admin("POST", "keys", name="moved in", key=imported, **fields)
    assert fields.items() <= key.items()
    path = f"keys/{key['id']}"
    stored = store_response(imported)
    wait_for_status(imported, 404, "/v1/models/smol")

    second = server.admin("POST", f"{path}/rotate", grace_s=3600)["key"]
    for secret in (second, imported):
        wait_for_status(secret, 200, stored)
    third = server.admin("POST", f"{path}/rotate")["key"]
    for secret in (second, imported):
        wait_for_status(secret, 401)
    store_response(third)

    for lock, unlock in (
        ({"disabled": True}, {"disabled": False}),
        ({"expires_at": time.time() + 1}, {"expires_at": None}),
    ):
        server.admin("POST", path, **lock)
        wait_for_status(third, 401)
        server.admin("POST", path, **unlock)
        wait_for_status(third, 200)

    assert (
        error_of(server.http.delete(f"/admin/teams/{team['id']}"), 409)["code"] == "team_has_keys"
    )
    server.admin("DELETE", path)
    server.admin("DELETE", f"teams/{team['id']}")
    eventually(lambda: sum(row["requests"] for row in server.usage(key_id=key["id"])) == 2)
    assert {row["key_name"] for row in server.usage(key_id=key["id"])} == {"moved in"}
    assert imported not in server.log
