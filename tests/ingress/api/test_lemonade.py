"""Lemonade: admin calls under other names, its own error form, and OpenAI below its prefixes."""

from dataclasses import replace
from unittest import mock

import pytest

from deployments.contracts.reports import PullProgress
from tests.ingress.api.scripts import GREETING, post
from tests.support.ingress import ADMIN, SERVING, USER, running_ingress
from tests.support.wire import error_of, user

pytestmark = pytest.mark.anyio

PINNED = {"m": "a" * 40}


@pytest.mark.parametrize("prefix", ["/api/v0", "/api/v1"])
async def test_chat_keeps_openais_replies_and_errors(prefix):
    reply, _ = await post(f"{prefix}/chat/completions", {"messages": user("Hi")}, GREETING)
    assert reply.json()["choices"][0]["message"]["content"] == "Hello"
    refusal, _ = await post(f"{prefix}/chat/completions", {})
    assert error_of(refusal, 400)["param"] == "messages"


async def test_a_load_becomes_an_admin_call():
    async with running_ingress() as ingress:
        ingress.control.answer = mock.AsyncMock(return_value=None)
        body = {"checkpoint": "m", "max_new_tokens": 9, "reasoning": True}
        reply = await ingress.http.post("/api/v1/load", json=body, headers=ADMIN)
    assert reply.json() == {"status": "success", "message": "Loaded model: m"}
    (call,) = ingress.control.answer.await_args.args
    assert (call.method_name, call.arguments) == ("load_model", ("m",))
    assert call.keywords["options"] == {"max_generation_tokens": 9, "opens_thinking": True}


@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        ({"model_name": "m"}, USER, 403, "admin"),
        ({"model_name": "missing"}, ADMIN, 422, "missing"),
        ({"model_name": "m", "recipe": "oga-npu"}, ADMIN, 422, "oga-npu"),
    ],
)
async def test_a_refused_load_has_lemonades_form(body, headers, status, cause):
    async with running_ingress() as ingress:
        reply = await ingress.http.post("/api/v1/load", json=body, headers=headers)
    assert reply.status_code == status
    assert cause in reply.json()["detail"]
    assert ingress.control.calls == []


async def test_health_names_models_only_to_a_key():
    async with running_ingress() as ingress:
        for_a_key = await ingress.http.get("/api/v1/health", headers=USER)
        for_a_stranger = await ingress.http.get("/api/v1/health")
    assert for_a_key.json()["model_loaded"] == "m"
    assert for_a_stranger.json()["all_models_loaded"] == []


@pytest.mark.parametrize(("name", "commits"), [("m", PINNED), ("org/new", {})])
async def test_a_pull_downloads_the_pinned_commits_if_there_are_any(name, commits):
    pulled = []

    async def pull(config, pinned):
        pulled.append((config.name, pinned))
        yield PullProgress(1, 1)

    async with running_ingress(pull=pull) as ingress:
        ingress.control.status = replace(SERVING, commits=PINNED)
        reply = await ingress.http.post("/api/v1/pull", json={"model_name": name}, headers=ADMIN)
    assert reply.status_code == 200
    assert pulled == [(name, commits)]
