"""The admin routes: from a body to a call on Control, and from its result to a reply."""

from unittest import mock

import pytest

from deployments.config import KeyLimits
from deployments.contracts.failures import CONTROL_STARTING
from deployments.contracts.keys import Key, KeyTerms
from tests.support.ingress import ADMIN, running_ingress
from tests.support.wire import error_of

pytestmark = pytest.mark.anyio

KEY = Key("key_1", "app", admin=False, limits=KeyLimits(requests_per_minute=5))


async def administer(path, body, result=None):
    """Returns the HTTP reply, and the calls that reached Control."""
    async with running_ingress() as ingress:
        ingress.control.answer = mock.AsyncMock(return_value=result)
        reply = await ingress.http.post(f"/admin/{path}", json=body, headers=ADMIN)
    return reply, [awaited.args[0] for awaited in ingress.control.answer.await_args_list]


async def test_a_new_key_is_shown_with_its_limits_and_its_secret():
    body = {"name": "app", "requests_per_minute": 5}
    reply, (call,) = await administer("keys", body, result=(KEY, "secret"))
    assert call.arguments == ("app", False, KEY.limits, 1, KeyTerms())
    assert (reply.json()["key"], reply.json()["requests_per_minute"]) == ("secret", 5)


async def test_null_clears_a_limit_and_a_field_left_out_is_not_changed():
    _, (call,) = await administer("keys/key_1", {"tokens_per_day": None}, result=KEY)
    assert call.arguments == ("key_1", {"tokens_per_day": None})


async def test_a_misspelled_limit_makes_no_key():
    reply, calls = await administer("keys", {"name": "app", "request_per_minute": 5})
    assert "request_per_minute" in error_of(reply, 400)["message"]
    assert calls == []


async def test_a_models_name_may_hold_a_slash():
    body = {"min_replicas": 2, "max_prompt_tokens": 9}
    reply, (call,) = await administer("models/org/model/load", body)
    assert call.arguments == ("org/model", 2, None, {"max_prompt_tokens": 9})
    assert reply.json() == {"status": "loaded", "model": "org/model"}


async def test_a_change_keeps_its_nulls_and_refuses_a_misspelled_key():
    async with running_ingress() as ingress:
        ingress.control.answer = mock.AsyncMock(return_value="0123")
        for body in ({"source": "/new", "revision": None}, {"sorce": "/new"}):
            reply = await ingress.http.patch("/admin/models/org/m", json=body, headers=ADMIN)
    ((call,),) = [awaited.args for awaited in ingress.control.answer.await_args_list]
    assert call.arguments == ("org/m", {"source": "/new", "revision": None})
    assert "the nearest valid key is 'source'" in error_of(reply, 400)["message"]


async def test_a_call_waits_out_the_handover_between_two_controls():
    async with running_ingress() as ingress:
        ingress.control.answer = mock.AsyncMock(side_effect=[CONTROL_STARTING] * 2 + [[]])
        reply = await ingress.http.get("/admin/aliases", headers=ADMIN)
    assert reply.json() == {"object": "list", "data": []}
