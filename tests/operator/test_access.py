"""Keys, limits, usage, metrics and the access log, on one server."""

import contextlib
import json
import re
import subprocess

import httpx
import openai
import pytest

from tests.operator.conftest import ADMIN, FROM_ENV, FROM_FILE, ORIGIN
from tests.support import needs
from tests.support.audit import check_audit_log
from tests.support.key_life_cycle import check_key_life_cycle
from tests.support.server import bearer, eventually
from tests.support.storage import check_storage_quota
from tests.support.traffic import ENDLESS, SHORT, at_once
from tests.support.visibility import check_who_sees_what
from tests.support.wire import CHAT, COMPLETIONS, error_of, frames, user

OTHER_ERROR_FORMS = (
    *("/v1/messages", "/generate", "/abort_request", "/flush_cache"),
    *("/model_info", "/get_model_info", "/server_info", "/get_server_info"),
    *(f"/api/v{n}/{name}" for n in (0, 1) for name in ("pull", "load", "unload", "halt", "stats")),
)


@pytest.fixture
def stranger(server):
    with httpx.Client(base_url=server.url, trust_env=False, timeout=60) as client:
        yield client


def ask(server, headers, **body):
    return server.http.post(COMPLETIONS, json=SHORT | body, headers=headers)


def access_log(folder):
    *whole_lines, _ = (folder / "access.log").read_text().split("\n")
    return [json.loads(line) for line in whole_lines]


def test_every_route_but_the_probes_and_the_console_is_closed(server, stranger):
    paths = server.http.get("/openapi.json").json()["paths"]
    routes = [(method, re.sub("{.*}", "x", path)) for path in paths for method in paths[path]]
    routes += [
        ("get", path)
        for path in ("/openapi.json", "/docs", "/ui", "/health/", "/admin", "/v1/nope")
    ]
    routes += [("options", "/v1/models"), ("put", "/admin/keys"), ("get", "/%61dmin/keys")]
    assert len(routes) >= 90
    for method, path in routes:
        without, wrong, plain = (
            stranger.request(method, path, headers=bearer(key)) for key in (None, "no", FROM_ENV)
        )
        if path in (
            "/",
            "/ui/x",
            "/health",
            "/ready",
            "/health_generate",
            "/api/v0/health",
            "/api/v1/health",
        ):
            assert without.status_code == wrong.status_code == (404 if path == "/ui/x" else 200)
            continue
        assert (without.status_code, wrong.status_code) == (401, 401)
        if not path.startswith(OTHER_ERROR_FORMS):  # their errors have other forms
            assert [error_of(reply, 401)["code"] for reply in (without, wrong)] == [
                "missing_api_key",
                "invalid_api_key",
            ]
        assert without.headers["www-authenticate"] == "Bearer"
        assert plain.status_code != 401
        assert (plain.status_code == 403) == (
            "dmin" in path or path.endswith(("/pull", "load", "/flush_cache"))
        ), path


def test_readiness_names_models_only_to_a_key(server, stranger):
    nothing = {
        "status": "ok",
        "model_loaded": None,
        "checkpoint_loaded": None,
        "all_models_loaded": [],
    }
    assert stranger.get("/api/v1/health").json() == nothing
    assert len(server.http.get("/api/v1/health").json()["all_models_loaded"]) == 2
    assert stranger.get("/ready").json() == {"status": "ready", "models": []}
    assert server.http.get("/ready").json()["models"] == ["smol", "scripted"]


@pytest.mark.parametrize(
    "headers",
    [
        {"x-api-key": FROM_ENV},
        {"authorization": f"bearer  {FROM_FILE}"},
        bearer("placeholder") | {"x-api-key": ADMIN},
    ],
)
def test_either_header_carries_a_key(stranger, headers):
    assert stranger.get("/v1/models", headers=headers).status_code == 200


def test_a_created_key_works_at_once_is_never_shown_again_and_can_be_revoked(server, folder):
    created = server.admin("POST", "keys", name="<b>Zoë's</b>", weight="2")
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key=created["key"], max_retries=0)
    assert (
        client.chat.completions.create(
            model="smol", messages=user("Hi"), max_tokens=1
        ).usage.completion_tokens
        == 1
    )
    secret = created.pop("key")
    assert (created["name"], created["weight"]) == ("<b>Zoë's</b>", 2)
    assert created in server.admin("GET", "keys")["data"]
    stored = b"".join(path.read_bytes() for path in folder.glob("db*"))
    assert created["id"].encode() in stored
    assert secret.encode() not in stored
    server.admin("DELETE", f"keys/{created['id']}")
    with pytest.raises(openai.AuthenticationError):
        client.models.list()
    assert (
        error_of(server.http.delete(f"/admin/keys/{created['id']}"), 404)["code"] == "key_not_found"
    )


def test_a_key_is_imported_rotated_disabled_and_expires(server):
    check_key_life_cycle(server)


def test_a_keys_limits_are_changed_kept_or_removed(server):
    key_id, headers = server.new_key(models=["smol"], tokens_per_day=500, max_concurrent=2)
    changed = server.admin(
        "POST", f"keys/{key_id}", models=None, requests_per_minute=1, name=None, weight=3
    )
    limits = {"models": None, "requests_per_minute": 1, "tokens_per_day": 500, "max_concurrent": 2}
    assert (limits | {"name": "test", "weight": 3, "admin": False}).items() <= changed.items()
    assert changed in server.admin("GET", "keys")["data"]
    assert [ask(server, headers).status_code for _ in range(2)] == [200, 429]
    assert (
        "'admin'"
        in error_of(server.http.post(f"/admin/keys/{key_id}", json={"admin": True}), 400)["message"]
    )
    assert error_of(server.http.post("/admin/keys/nope", json={}), 404)["code"] == "key_not_found"


def test_a_key_file_is_reread_and_its_keys_are_not_revoked_through_the_api(server, folder):
    def replace_keys(text):
        """In one step, or Control might read an empty file and drop a key that other tests use."""
        (folder / "new keys").write_text(text)
        (folder / "new keys").replace(folder / "keys")

    replace_keys(f"{FROM_FILE}\nrotated")
    eventually(lambda: ask(server, bearer("rotated")).status_code == 200)
    key = next(key for key in server.admin("GET", "keys")["data"] if key["source"] == "file")
    assert (
        "RAYLOOM_API_KEYS_FILE"
        in error_of(server.http.delete(f"/admin/keys/{key['id']}"), 409)["message"]
    )
    replace_keys(FROM_FILE)
    eventually(lambda: ask(server, bearer("rotated")).status_code == 401)


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        ("keys", {}, "name is required"),
        ("keys", {"name": "a\0b"}, "name"),
        (
            "keys",
            {"name": "k", "request_per_minute": 5},
            "nearest valid key is 'requests_per_minute'",
        ),
        ("keys", {"name": "k", "tokens_per_day": 10**30}, "tokens_per_day"),
        ("models", {"name": "m", "load": "soon"}, "'startup', 'on_demand' or 'manual'"),
        ("models", {"name": "m", "num_gpus": 0.00001}, "at least 0.001"),
        ("models", {"name": "m", "max_queued_requests": 10**10}, "max_queued_requests"),
        ("models/smol/load", {"min_replicas": 3, "max_replicas": 2}, "above max_replicas"),
    ],
)
def test_a_bad_admin_body_is_named(server, path, body, words):
    assert words in error_of(server.http.post(f"/admin/{path}", json=body), 400)["message"]


def test_a_key_sees_and_uses_only_its_models(server):
    _, headers = server.new_key(models=["scripted"])
    assert [
        model["id"] for model in server.http.get("/v1/models", headers=headers).json()["data"]
    ] == ["scripted"]
    error_of(server.http.get("/v1/models/smol", headers=headers), 404)
    assert error_of(ask(server, headers, model="smol"), 403)["code"] == "model_not_allowed"
    error_of(
        server.http.post("/tokenize", json={"model": "smol", "prompt": "a"}, headers=headers), 403
    )
    assert ask(server, headers, model=None).json()["model"] == "scripted"


def test_the_storage_quota(server):
    check_storage_quota(server)


def test_who_sees_what(server):
    check_who_sees_what(server)


def test_the_audit_log(server):
    check_audit_log(server)


def test_requests_a_minute(server):
    _, headers = server.new_key(requests_per_minute=3)
    *served, refused = (ask(server, headers, stream=stream) for stream in (True, False, True, True))
    assert [reply.headers["x-ratelimit-remaining-requests"] for reply in served] == ["2", "1", "0"]
    error = error_of(refused, 429)
    assert (error["type"], error["code"]) == ("rate_limit_error", "rate_limit_exceeded")
    assert 0 < int(refused.headers["retry-after"]) <= 61
    assert refused.headers["x-ratelimit-limit-requests"] == "3"


def test_defaults_cover_keys_from_the_environment(server):
    assert ask(server, bearer(FROM_ENV)).headers["x-ratelimit-limit-requests"] == "5000"


def test_tokens_a_day_hold_against_a_burst(server):
    _, headers = server.new_key(tokens_per_day=12)
    replies = at_once(4, lambda: ask(server, headers))
    assert sorted(reply.status_code for reply in replies) == [200, 200, 429, 429]
    assert ask(server, headers).headers["x-ratelimit-remaining-tokens"] == "0"


def test_a_concurrent_slot_is_freed_by_hanging_up_and_the_tokens_are_billed(server):
    cancellations = server.metric("rayloom_cancellations_total")
    aborts = server.metric("rayloom_finished_choices_total", reason="abort")
    key_id, headers = server.new_key(max_concurrent=1)
    with server.http.stream("POST", COMPLETIONS, json=ENDLESS, headers=headers) as reply:
        lines = reply.iter_lines()
        next(lines)
        assert error_of(ask(server, headers), 429)["param"] == "max_concurrent"
        assert ask(server, bearer(FROM_ENV)).status_code == 200
    eventually(lambda: ask(server, headers).status_code == 200, seconds=20)
    (row,) = eventually(lambda: server.usage(key_id=key_id, model="smol"))
    assert row["requests"] == 1
    assert 0 < row["completion_tokens"] < 8000
    eventually(lambda: server.metric("rayloom_cancellations_total") > cancellations)
    eventually(lambda: server.metric("rayloom_finished_choices_total", reason="abort") > aborts)


def test_the_global_cap(server):
    with contextlib.ExitStack() as stack:
        for _ in range(4):
            stack.enter_context(
                server.http.stream("POST", COMPLETIONS, json=ENDLESS)
            ).raise_for_status()
        refused = ask(server, bearer(FROM_ENV))
        assert (error_of(refused, 503)["code"], refused.headers["retry-after"]) == (
            "overloaded",
            "1",
        )
    eventually(lambda: server.models()["smol"]["in_flight"] == 0)


def test_a_batch_is_one_request_to_its_key(server):
    _, headers = server.new_key(max_concurrent=1, requests_per_minute=1)
    body = {"model": "scripted", "text": ["Now start"] * 8}
    assert [
        item["text"] for item in server.http.post("/generate", json=body, headers=headers).json()
    ] == [" red green blue"] * 8
    assert server.http.post("/generate", json=body, headers=headers).json()["error"]["code"] == 429


def test_keys_do_not_share_a_prefix_cache(server):
    replies = [
        ask(server, bearer(key), prompt=[9] * 40, max_tokens=1)
        for key in (FROM_ENV, FROM_FILE, FROM_ENV)
    ]
    assert [
        reply.json()["usage"]["prompt_tokens_details"]["cached_tokens"] for reply in replies
    ] == [0, 0, 32]


def test_cors_and_security_headers(stranger):
    asking = {
        "access-control-request-method": "POST",
        "access-control-request-headers": "authorization,x-stainless-os",
    }
    allowed, foreign = (
        stranger.options(CHAT, headers=asking | {"origin": o})
        for o in (ORIGIN, "https://example.org")
    )
    assert (allowed.status_code, allowed.headers["access-control-allow-origin"]) == (200, ORIGIN)
    assert "access-control-allow-origin" not in foreign.headers
    refused = stranger.get("/v1/models", headers={"origin": ORIGIN})
    assert (refused.status_code, refused.headers["access-control-allow-origin"]) == (401, ORIGIN)
    assert (refused.headers["x-content-type-options"], refused.headers["cache-control"]) == (
        "nosniff",
        "no-store",
    )


def test_the_access_log_has_ids_tokens_and_timings_but_no_text_or_secret(server, folder):
    key_id, headers = server.new_key()
    request_id = 'id-"1"\\n'
    ask(
        server,
        headers | {"x-request-id": request_id, "x-forwarded-for": "203.0.113.7"},
        stream=True,
    )
    ask(server, headers, temperature="private words")
    server.http.get("/private/words?key=private", headers=bearer("private") | {"x-request-id": "2"})

    def entries(wanted_id):
        return [entry for entry in access_log(folder) if entry["request_id"] == wanted_id]

    assert eventually(lambda: entries("2"))[0]["route"] == "unknown"
    (entry,) = eventually(lambda: entries(request_id))
    assert 0 < entry.pop("first_token_ms") <= entry.pop("duration_ms")
    expected = {
        "client": "127.0.0.1",
        "route": COMPLETIONS,
        "status": 200,
        "key_id": key_id,
        "model": "scripted",
    }
    assert (expected | {"prompt_tokens": 2, "completion_tokens": 4}).items() <= entry.items()
    everything = (folder / "access.log").read_text() + server.log
    for text in (
        "private words",
        "/private",
        "Now start",
        " red",
        ADMIN,
        FROM_ENV,
        headers["Authorization"][7:],
    ):
        assert text not in everything


def test_metrics_and_usage_equal_the_sum_of_the_replies(server):
    names = ("rayloom_prompt_tokens_total", "rayloom_completion_tokens_total")
    before = [server.metric(name) for name in names]
    key_id, headers = server.new_key()
    usages = [
        reply.json()["usage"]
        for reply in at_once(3, lambda: ask(server, headers, prompt=["a b", "c"], n=2))
    ]
    streamed = ask(
        server,
        headers,
        model="smol",
        max_tokens=9,
        stream=True,
        stream_options={"include_usage": True},
    )
    usages.append(frames(streamed.text)[-1]["usage"])
    totals = [
        sum(usage[kind] for usage in usages) for kind in ("prompt_tokens", "completion_tokens")
    ]
    after = [earlier + total for earlier, total in zip(before, totals, strict=True)]
    eventually(lambda: [server.metric(name) for name in names] == after)
    rows = server.usage(key_id=key_id)
    assert [(row["model"], row["requests"], row["key_name"]) for row in rows] == [
        ("scripted", 3, "test"),
        ("smol", 1, "test"),
    ]
    assert sum(row["total_tokens"] for row in rows) == sum(totals)
    assert error_of(server.http.get("/admin/usage?start=yesterday"), 400)["param"] == "start"


def test_metrics_are_valid_bounded_and_also_json(server):
    refusals = server.metric("rayloom_requests_total", route=COMPLETIONS, status="401")
    auth_failures = server.metric("rayloom_auth_failures_total")
    ask(server, {}, model="made-up")
    ask(server, bearer("wrong"))
    server.http.request("PURGE", "/v1/models/made-up")
    eventually(lambda: server.metric("rayloom_auth_failures_total") == auth_failures + 1)
    text = server.http.get("/metrics").raise_for_status().text
    subprocess.run(
        [needs.program("promtool"), "check", "metrics"], input=text, text=True, check=True
    )
    assert "made-up" not in text
    assert server.metric("rayloom_requests_total", route=COMPLETIONS, status="401") == refusals + 1
    ask(server, {}, stream=True)
    for name in (
        "tokenize",
        "queue",
        "prefill",
        "time_to_first_token",
        "time_per_token",
        "client_write",
    ):
        eventually(lambda name=name: server.metric(f"rayloom_{name}_seconds_sum") > 0)
    families = {
        family["name"]: family
        for family in server.http.get("/metrics?format=json").json()["metrics"]
    }
    assert {"name": "rayloom_replicas", "labels": {"model": "smol"}, "value": 1} in families[
        "rayloom_replicas"
    ]["samples"]
    assert all(name.startswith("rayloom_") for name in families)
