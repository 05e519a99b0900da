"""A key that is limited to some models learns of no other, and a scrape key opens only /metrics."""

import contextlib
import re
from dataclasses import replace

import pytest
from prometheus_client.core import GaugeMetricFamily

from deployments.config import AliasConfig, parse_config
from deployments.contracts.adapters import Adapter, AdapterStatus
from deployments.contracts.events import Encodings
from deployments.contracts.keys import Key, hash_key
from deployments.contracts.storage import StorageUse
from deployments.validation import ConfigError
from tests.support.ingress import ACCEPTED, ADMIN, SERVING, USER, running_ingress, token
from tests.support.wire import CHAT, COMPLETIONS, RESPONSES, error_of, user

pytestmark = pytest.mark.anyio

SCRAPER = {"x-api-key": "scraper"}
ANSWER = [ACCEPTED, token(1, "stop")]
LEGAL = AdapterStatus(Adapter("legal", "/legal", version="v1"), None)
HIDDEN = replace(SERVING, source="org/hidden", adapters={"legal": LEGAL})


async def answer(call):
    if call.method_name == "storage_use":
        return StorageUse(0, 0)
    by_model = GaugeMetricFamily("by_model", "", labels=["model"])
    for name in ("m", "hidden"):
        by_model.add_metric([name], 1)
    by_adapter = GaugeMetricFamily("by_adapter", "", labels=["adapter", "model"])
    for labels in (["legal", "hidden"], ["hidden-adapter", "m"]):
        by_adapter.add_metric(labels, 1)
    return [by_model, by_adapter]


@contextlib.asynccontextmanager
async def limited(*scripts, models=("m", "chat", "legal"), status=HIDDEN, **settings):
    """Every key is limited by default. An alias and an adapter lead to the model "hidden"."""
    async with running_ingress(*scripts, key_defaults={"models": models}, **settings) as ingress:
        control = ingress.control
        control.answer = answer
        control.other_models = {"hidden": status}
        control.aliases = {"chat": AliasConfig(name="chat", targets=[{"model": "hidden"}])}
        control.keys[hash_key("scraper")] = Key("env_1", "scraper", False, scrapes_only=True)
        await control.wait_for_syncs(3)
        ingress.http.headers.update(USER)
        yield ingress


async def test_no_listing_names_a_hidden_model():
    paths = ["/metrics", "/metrics?format=json", "/ready", "/v1/models", "/api/v1/models"]
    paths += ["/api/v1/health", "/api/v1/models/legal", "/server_info?model=chat"]
    async with limited() as ingress:
        for path in [*paths, "/model_info?model=legal"]:
            reply = (await ingress.http.get(path)).raise_for_status()
            assert "hidden" not in reply.text, path
        assert 'model="m"' in (await ingress.http.get("/metrics")).text
        for headers in (ADMIN, SCRAPER):
            assert "hidden" in (await ingress.http.get("/metrics", headers=headers)).text


@pytest.mark.parametrize(
    ("path", "body", "script"),
    [
        (COMPLETIONS, {"prompt": "Hi", "stream": True}, ANSWER),
        (CHAT, {"messages": user("Hi")}, ANSWER),
        ("/v1/messages", {"messages": user("Hi"), "max_tokens": 5}, ANSWER),
        (RESPONSES, {"input": "Hi"}, ANSWER),
        (RESPONSES, {"input": "Hi", "background": True}, ANSWER),
        ("/v1/rerank", {"query": "a", "documents": ["b"]}, [Encodings(bytes(4), [4])]),
    ],
)
async def test_a_reply_names_the_alias_in_place_of_a_hidden_target(path, body, script):
    async with limited(script) as ingress:
        reply = await ingress.http.post(path, json=body | {"model": "chat"})
    assert '"model":"chat"' in reply.text and "hidden" not in reply.text


async def test_a_key_that_may_use_the_target_is_told_which_answered():
    async with limited(ANSWER, models=["chat", "hidden"]) as ingress:
        reply = await ingress.http.post(COMPLETIONS, json={"model": "chat", "prompt": "Hi"})
    assert reply.json()["model"] == "hidden"


@pytest.mark.parametrize("state", ["failed", "unloaded"])
async def test_an_error_names_neither_a_hidden_target_nor_a_hidden_base(state):
    status = replace(HIDDEN, state=state, wakes=False, error="org/hidden is gated")
    async with limited(status=status) as ingress:
        for model, background in (("chat", False), ("chat", True), ("legal", False)):
            body = {"model": model, "input": "Hi", "background": background}
            message = error_of(await ingress.http.post(RESPONSES, json=body), 503)["message"]
            assert model in message and "hidden" not in message


async def test_a_hidden_model_gets_the_same_answer_as_a_missing_one():
    async with limited(models=["removed"]) as ingress:
        replies = [
            await ingress.http.post(COMPLETIONS, json={"model": name, "prompt": "Hi"})
            for name in ("hidden", "missing", None)
        ]
    hidden, missing, default = (error_of(reply, 403)["message"] for reply in replies)
    assert hidden.replace("hidden", "missing") == missing
    assert "'m'" not in default


async def test_a_scrape_key_opens_nothing_but_the_metrics():
    async with limited(admin_metrics=True) as ingress:
        for route in ingress.app.routes:
            (method,) = route.methods
            path = re.sub(r"{.*?}", "x", route.path)
            if re.fullmatch(r"/metrics|/health_generate", path):
                continue
            reply = await ingress.http.request(method, path, headers=SCRAPER)
            if reply.status_code != 403:
                keyless = await ingress.http.request(method, path, headers={"x-api-key": ""})
                assert reply.text == keyless.text, path
        for headers, status in ((SCRAPER, 200), (ADMIN, 200), (USER, 403)):
            assert (await ingress.http.get("/metrics", headers=headers)).status_code == status


def test_the_metrics_cannot_be_both_public_and_for_admins():
    with pytest.raises(ConfigError, match="admin_metrics"):
        parse_config({"models": [{"name": "m"}], "public_metrics": True, "admin_metrics": True})
