"""Who sees which model, on SQLite and on PostgreSQL with two ingresses."""

from tests.support.server import bearer, eventually
from tests.support.wire import COMPLETIONS

SCRAPE_KEY = "scrape-secret"


def check_who_sees_what(server):
    server.admin("POST", "aliases", name="front", targets=[{"model": "scripted"}])
    _, headers = server.new_key(models=["front", "smol"])
    body = {"model": "front", "prompt": "Now start"}
    assert server.http.post(COMPLETIONS, json=body, headers=headers).json()["model"] == "front"

    def own_usage():
        return server.http.get("/v1/usage", headers=headers).json().get("data")

    eventually(own_usage)
    assert [row["model"] for row in own_usage()] == ["(other)"]
    for path in ("/metrics", "/metrics?format=json", "/ready", "/api/v1/models", "/api/v1/health"):
        text = server.http.get(path, headers=headers).text
        assert "smol" in text and "scripted" not in text, path
    server.http.delete("/admin/aliases/front").raise_for_status()

    assert 'model="scripted"' in server.http.get("/metrics", headers=bearer(SCRAPE_KEY)).text
    assert server.http.get("/v1/models", headers=bearer(SCRAPE_KEY)).status_code == 403
