"""A budget for reasoning, from each protocol's field to the request for a replica."""

import pytest

from tests.ingress.api.scripts import GREETING, post
from tests.support.wire import CHAT, MESSAGES, RESPONSES, user

pytestmark = pytest.mark.anyio

HI = {"messages": user("Hi"), "max_tokens": 9}


@pytest.mark.parametrize(("given", "expected"), [(5, 5), (0, 0), (-1, None), (None, None)])
async def test_a_budget_reaches_the_replica(given, expected):
    fields = {
        CHAT: {"thinking_token_budget": given},
        RESPONSES: {"input": "Hi", "thinking_token_budget": given},
        MESSAGES: {"thinking": {"type": "enabled", "budget_tokens": given}},
    }
    for path, field in fields.items():
        _, (request,) = await post(path, HI | field, GREETING)
        assert request.sampling.thinking_budget == expected


@pytest.mark.parametrize("given", [-2, True, 1.5])
async def test_a_budget_that_is_not_a_count_is_refused(given):
    reply, _ = await post(CHAT, HI | {"thinking_token_budget": given})
    assert reply.json()["error"]["param"] == "thinking_token_budget"
