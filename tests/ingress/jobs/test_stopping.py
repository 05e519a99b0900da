"""What requests and jobs get while the whole server stops."""

import asyncio

import pytest

from deployments.contracts.usage import Usage
from deployments.ingress import stopping
from tests.ingress.jobs.shared_store import events_of, text_of, until
from tests.support.ingress import ACCEPTED, ADMIN, COMPLETION, USER, running_ingress, token
from tests.support.wire import CHAT, COMPLETIONS, MESSAGES, RESPONSES, error_of, user

pytestmark = pytest.mark.anyio

CONVERSATION = {"model": "m", "messages": user("Hi"), "max_tokens": 9}


class Pause:
    """A step of a script, at which the model waits until the test lets it go on."""

    def __init__(self):
        self.is_reached = asyncio.Event()
        self.is_over = asyncio.Event()

    async def __call__(self):
        self.is_reached.set()
        await self.is_over.wait()


async def test_a_drain_refuses_new_requests_and_lets_a_running_one_finish():
    pause = Pause()
    async with running_ingress([ACCEPTED, token(1), pause, token(2, "stop")]) as ingress:
        http = ingress.http
        running = asyncio.create_task(http.post(COMPLETIONS, json=COMPLETION, headers=USER))
        await pause.is_reached.wait()
        assert await ingress.replica.drain_here() == 1

        ready = await http.get("/ready")
        assert (ready.status_code, ready.json()["status"]) == (503, "stopping")
        assert (await http.get("/health")).status_code == 200
        for path in (COMPLETIONS, "/admin/models/m/load"):
            refused = await http.post(path, json=COMPLETION, headers=ADMIN)
            assert error_of(refused, 503)["code"] == "server_stopping"
            assert refused.headers["retry-after"] == "2"

        pause.is_over.set()
        assert (await running).json()["choices"][0]["text"] == "12"
        assert await ingress.replica.drain_here() == 0


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        (CHAT, CONVERSATION, 503),
        (CHAT, CONVERSATION | {"stream": True}, 200),
        (MESSAGES, CONVERSATION | {"stream": True}, 200),
        (RESPONSES, {"input": "Hi", "stream": True, "store": False}, 200),
        ("/generate", {"text": ["Hi"], "stream": True}, 200),
    ],
)
async def test_a_request_that_outlasts_the_drain_gets_an_error_and_is_billed(path, body, status):
    pause = Pause()
    async with running_ingress([ACCEPTED, token(1), pause]) as ingress:
        running = asyncio.create_task(ingress.http.post(path, json=body, headers=USER))
        usage = ingress.control.reported_usage
        await until(lambda: list(usage.values()) == [Usage(1, 3, 1)])
        await ingress.replica.stop_here()
        reply = await running
        await ingress.model.was_cancelled.wait()
        assert await ingress.control.billed() == Usage(1, 3, 1)
    assert reply.status_code == status
    assert "The server is stopping" in reply.text


async def test_a_stop_waits_for_usage_to_be_stored_and_says_if_it_is_not(monkeypatch):
    async with running_ingress([ACCEPTED, token(1, "stop")]) as ingress:
        ingress.control.syncs_to_miss = 10**9
        await ingress.http.post(COMPLETIONS, json=COMPLETION, headers=USER)
        monkeypatch.setattr(stopping, "_USAGE_WAIT_S", 0)
        assert not await ingress.replica.stop_here()
        monkeypatch.setattr(stopping, "_USAGE_WAIT_S", 600)
        ingress.control.syncs_to_miss = 3
        assert await ingress.replica.stop_here()
        assert list(ingress.control.reported_usage.values()) == [Usage(1, 3, 1)]


async def test_a_stop_ends_a_jobs_follower_and_leaves_the_job_to_the_next_server(store):
    body = {"input": "Hi", "background": True, "stream": True}
    async with store.ingress([ACCEPTED, token(1), Pause()]) as before:
        following = asyncio.create_task(before.http.post(RESPONSES, json=body, headers=USER))
        await store.wait_for_tokens(1)
        await before.replica.stop_here()
        assert "server_stopping" in (await following).text
    async with store.ingress([ACCEPTED, token(2, "stop")], adopts=True) as after:
        events = await events_of(after, f"resp_{ACCEPTED.id}")
    assert (text_of(events), events[-1]["type"]) == ("12", "response.completed")
    assert store.billed() == Usage(1, 3, 2)
