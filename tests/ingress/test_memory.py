"""The ingress seldom collects garbage, so a request must be freed without that, however it ends."""

import asyncio
import gc
import weakref
from unittest import mock

import pytest

from deployments.contracts.failures import overloaded
from deployments.ingress.http.errors import INTERNAL_ERROR
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.middleware import context as context_middleware
from tests.support.channels import until_sent
from tests.support.ingress import ACCEPTED, USER, running_ingress, token

pytestmark = pytest.mark.anyio

BODY = {"model": "m", "max_tokens": 5, "messages": [{"role": "user", "content": "Hi"}]}
REPLY = [ACCEPTED, token(1), token(2, "stop")]
REFUSAL = overloaded("Full.").failure


@pytest.fixture
def contexts():
    """The contexts that are still in memory. All that a request holds refers to its context."""
    alive = weakref.WeakSet()

    def make_context(*arguments, **keywords):
        context = RequestContext(*arguments, **keywords)
        alive.add(context)
        return context

    gc.disable()
    with mock.patch.object(context_middleware, "RequestContext", make_context):
        yield alive
    gc.enable()


@pytest.mark.parametrize(
    ("path", "fields", "script", "status"),
    [
        ("/v1/chat/completions", {}, REPLY, 200),
        ("/v1/chat/completions", {"stream": True}, REPLY, 200),
        ("/v1/chat/completions", {"stream": True}, [ACCEPTED, token(1), INTERNAL_ERROR], 200),
        ("/v1/chat/completions", {"n": 0}, [], 400),
        ("/v1/chat/completions", {}, [REFUSAL], 503),
        ("/v1/messages", {"stream": True}, REPLY, 200),
        ("/v1/responses", {"stream": True, "input": "Hi", "store": False}, REPLY, 200),
    ],
)
async def test_an_answered_request_is_freed_at_once(contexts, path, fields, script, status):
    async with running_ingress(script) as ingress:
        reply = await ingress.http.post(path, json=BODY | fields, headers=USER)
        await until_sent()
        assert reply.status_code == status
        assert not contexts


async def test_a_request_whose_client_left_is_freed_at_once(contexts):
    is_running = asyncio.Event()

    async def hang():
        is_running.set()
        await asyncio.Event().wait()

    async with running_ingress([ACCEPTED, token(1), hang]) as ingress:
        body = BODY | {"stream": True}
        post = asyncio.create_task(ingress.http.post("/v1/messages", json=body, headers=USER))
        await is_running.wait()
        await until_sent()
        assert len(contexts) == 1
        post.cancel()
        await asyncio.wait([post])
        del post
        await until_sent()
        assert not contexts
