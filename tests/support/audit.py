"""The audit log's scenario, which runs on SQLite and on PostgreSQL with two ingresses."""

import json

from tests.support.server import eventually


def check_audit_log(server):
    key_id, headers = server.new_key(requests_per_minute=5)
    path = f"/admin/keys/{key_id}"
    server.http.post(path, json={"requests_per_minute": 7}).raise_for_status()
    assert server.http.post(path, json={"weight": -1}).status_code == 400
    assert server.http.delete(path, headers=headers).status_code == 403
    server.http.delete(path).raise_for_status()

    def entries():
        return server.http.get("/admin/audit", params={"target": key_id}).json()["data"]

    # Another ingress sends a denied attempt within a second.
    eventually(lambda: len(entries()) == 5)
    revoked, denied, invalid, changed, created = found = entries()
    assert [(entry["action"], entry["status"]) for entry in found] == [
        ("revoke_key", 200),
        ("revoke_key", 403),
        ("change_key", 400),
        ("change_key", 200),
        ("create_key", 200),
    ]
    assert denied["key_id"] == key_id != revoked["key_id"] == created["key_id"]
    assert denied["changes"] == invalid["changes"] == []
    (change,) = changed["changes"]
    assert change["old"] == {"requests_per_minute": 5}
    assert change["new"] == {"requests_per_minute": 7}
    (credential,) = headers.values()
    assert credential.split()[-1] not in json.dumps(found)
