"""How an alias divides conversations, and when its fallbacks take over."""

import asyncio
import contextlib
from collections import Counter
from dataclasses import replace

import pytest

from deployments.config import AliasConfig
from deployments.contracts.failures import invalid, overloaded
from deployments.contracts.requests import Chat
from deployments.ingress.dispatch.aliases import conversation_of, models_in_order
from tests.support.ingress import ACCEPTED, SERVING, USER, FakeModel, running_ingress, token
from tests.support.wire import error_of

pytestmark = pytest.mark.anyio

ANSWER = [ACCEPTED, token(1, "stop")]
CONVERSATIONS = [conversation_of("key", [number]) for number in range(2000)]


def alias(fallbacks=(), **weights):
    targets = [{"model": model, "weight": weight} for model, weight in weights.items()]
    return AliasConfig(name="chat", targets=targets, fallbacks=fallbacks)


def first_choices(**weights):
    config = alias(**weights)
    return [models_in_order(config, conversation)[0] for conversation in CONVERSATIONS]


def test_conversations_are_divided_by_weight():
    counts = Counter(first_choices(a=7, b=2, c=1, d=0))
    shares = {model: count / len(CONVERSATIONS) for model, count in counts.items()}
    assert shares == pytest.approx({"a": 0.7, "b": 0.2, "c": 0.1}, abs=0.025)


def test_raising_a_canarys_weight_moves_no_conversation_back():
    moves = set(zip(first_choices(old=9, new=1), first_choices(new=5, old=5), strict=True))
    assert moves == {("old", "old"), ("old", "new"), ("new", "new")}


def test_every_turn_of_a_chat_is_the_same_conversation():
    def turn(*texts, system):
        messages = [{"role": "user", "content": text} for text in texts]
        return conversation_of("key", Chat([{"role": "system", "content": system}, *messages]))

    assert turn("Hi", system="It is 9:00") == turn("Hi", "And then?", system="It is 9:01")
    assert turn("Hi", system="") != turn("Hello", system="")


def test_a_target_with_no_weight_is_not_even_a_last_resort():
    config = alias(a=1, b=1, c=0, fallbacks=["spare", "a"])
    orders = {tuple(models_in_order(config, each)) for each in CONVERSATIONS[:50]}
    assert orders == {("a", "spare", "b"), ("b", "spare", "a")}


@contextlib.asynccontextmanager
async def with_fallback(*scripts, **status):
    """The alias "chat" goes to "m", and falls back to "spare". The key may use only the alias."""
    async with running_ingress(*scripts) as ingress:
        ingress.apps["spare"] = FakeModel([ANSWER] * 2)
        ingress.control.other_models = {"spare": replace(SERVING, versions={"spare": 1})}
        ingress.control.aliases = {"chat": alias(m=1, fallbacks=["removed", "spare"])}
        ingress.control.limit_user(models=["chat"], requests_per_minute=9)
        await set_status(ingress, **status)
        yield ingress


async def set_status(ingress, **changes):
    ingress.control.status = replace(SERVING, **changes)
    await ingress.control.wait_for_syncs(3)


async def complete(ingress, model="chat"):
    body = {"model": model, "prompt": "Count"}
    return await ingress.http.post("/v1/completions", json=body, headers=USER)


async def assert_answered_once_by(ingress, reply, model):
    assert reply.json()["model"] == "chat"
    assert reply.headers["x-ratelimit-remaining-requests"] == "8"
    await ingress.control.billed()
    assert {scope.model for scope in ingress.control.reported_usage} == {model}
    assert not any(demand.running for demand in ingress.control.last_report.demand.values())


async def test_a_key_needs_the_alias_alone_and_usage_names_the_model():
    async with with_fallback(ANSWER, ANSWER) as ingress:
        await assert_answered_once_by(ingress, await complete(ingress), "m")
        batch = {"model": "chat", "text": ["Count"]}
        (item,) = (await ingress.http.post("/generate", json=batch, headers=USER)).json()
        assert item["text"] == "1"
        assert error_of(await complete(ingress, "m"), 403)["code"] == "model_not_allowed"
        listed = (await ingress.http.get("/v1/models", headers=USER)).json()["data"]
        assert [model["id"] for model in listed] == ["chat"]
        assert (await complete(ingress, "spare")).status_code == 403


@pytest.mark.parametrize(
    ("scripts", "status"),
    [
        ([], {"state": "failed"}),
        ([], {"state": "unloaded", "wakes": False}),
        ([], {"capacity": 0}),
        ([[overloaded("The replica's queue is full.").failure]], {}),
    ],
    ids=["failed", "unloaded", "full at the gate", "full at the replica"],
)
async def test_a_fallback_takes_over(scripts, status):
    async with with_fallback(*scripts, **status) as ingress:
        await assert_answered_once_by(ingress, await complete(ingress), "spare")


@pytest.mark.parametrize("first_state", ["loading", "serving"])
async def test_a_fallback_takes_over_when_a_load_fails_during_the_wait(first_state):
    async with with_fallback([asyncio.Event().wait], state=first_state) as ingress:
        request = asyncio.create_task(complete(ingress))
        while not any((ingress.control.last_report.demand["m"])[:2]):
            await ingress.control.wait_for_syncs(1)
        await set_status(ingress, state="failed")
        await assert_answered_once_by(ingress, await request, "spare")


async def test_a_bad_request_is_not_tried_on_the_fallback():
    async with with_fallback([invalid("The prompt is too long.").failure]) as ingress:
        assert error_of(await complete(ingress), 400)["message"] == "The prompt is too long."
        assert ingress.apps["spare"].requests == []


async def test_an_alias_with_nothing_to_answer_is_a_503_that_clients_retry():
    async with with_fallback(state="failed", error="it has no weights") as ingress:
        ingress.control.other_models = {}
        ingress.control.limit_user(models=None)
        await ingress.control.wait_for_syncs(3)
        assert error_of(await complete(ingress), 503)["message"].endswith("it has no weights")
        ingress.control.aliases = {"chat": alias(removed=1)}
        assert error_of(await complete(ingress), 503)["code"] == "model_not_loaded"
