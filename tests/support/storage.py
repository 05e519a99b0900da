"""The storage quota's scenario, which runs on SQLite and on PostgreSQL with two ingresses."""

from tests.support.wire import RESPONSES, error_of, user

_QUESTION = {"model": "scripted", "input": "Now start", "max_output_tokens": 16}


def check_storage_quota(server):
    team = server.admin("POST", "teams", name="hoarders", storage_mb=0.01)["id"]
    _, first = server.new_key(team=team)
    _, second = server.new_key(team=team)
    _, tiny = server.new_key(storage_mb=0.00001)

    def new_thread(headers):
        return server.http.post("/v1/threads", json={"messages": user("x" * 6000)}, headers=headers)

    def respond(**fields):
        return server.http.post(RESPONSES, json=_QUESTION | fields, headers=tiny)

    # The team's 10 KiB hold one such thread, whichever of its keys stores it.
    thread = new_thread(first).raise_for_status().json()
    own = server.http.get("/v1/usage", headers=first).json()
    assert 6000 < own["storage"]["used_bytes"] == own["team"]["storage"]["used_bytes"]
    assert error_of(new_thread(second), 429)["param"] == "storage_mb"
    server.http.delete(f"/v1/threads/{thread['id']}", headers=first).raise_for_status()
    new_thread(second).raise_for_status()

    assert respond().raise_for_status().json()["store"] is False
    assert error_of(respond(store=True), 429)["code"] == "storage_quota_exceeded"
