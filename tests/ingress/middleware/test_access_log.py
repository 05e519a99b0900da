import asyncio
import json

import pytest

from tests.support.ingress import ACCEPTED, COMPLETION, USER, running_ingress, token

pytestmark = pytest.mark.anyio


async def test_the_log_has_patterns_and_counts_but_no_client_text_and_no_good_probe(tmp_path):
    log = tmp_path / "access.log"
    script = [ACCEPTED, token(1, "stop")]
    async with running_ingress(script, access_log=True, access_log_file=str(log)) as ingress:
        await ingress.http.get("/health")
        await ingress.http.get("/v1/models/secret/name", headers=USER)
        await ingress.http.get("/secret")
        await ingress.http.post("/v1/completions", json=COMPLETION, headers=USER)
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert [(line["route"], line["status"], line["error"]) for line in lines] == [
        ("/v1/models/{name}", 404, "model_not_found"),
        ("unknown", 401, "missing_api_key"),
        ("/v1/completions", 200, None),
    ]
    assert (lines[2]["key_id"], lines[2]["prompt_tokens"]) == ("key_user", 3)
    assert "secret" not in log.read_text()


async def test_requests_that_end_together_get_a_line_each(tmp_path):
    log = tmp_path / "access.log"
    async with running_ingress(access_log=True, access_log_file=str(log)) as ingress:
        ids = [str(number) for number in range(5)]
        await asyncio.gather(*(ingress.http.get("/x", headers={"x-request-id": n}) for n in ids))
    assert [json.loads(line)["request_id"] for line in log.read_text().splitlines()] == ids


async def test_a_key_that_is_refused_is_named(tmp_path):
    log = tmp_path / "access.log"
    async with running_ingress(access_log=True, access_log_file=str(log)) as ingress:
        await ingress.http.get("/admin/keys", headers=USER)
    line = json.loads(log.read_text())
    assert (line["status"], line["key_id"]) == (403, "key_user")
