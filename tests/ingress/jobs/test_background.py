"""What a background job stores and is billed."""

import asyncio

import pytest

from deployments.contracts.failures import Failure
from deployments.contracts.records import Record
from deployments.contracts.usage import Usage
from tests.support.ingress import ACCEPTED, USER, running_ingress, token

pytestmark = pytest.mark.anyio

BACKGROUND = {"model": "m", "input": "Count", "background": True}
STORE_AWAY = Failure(503, "The database is unavailable.", "store_unavailable")
SCRIPT = [ACCEPTED, token(1), token(2, "stop")]


async def test_a_job_writes_every_event_and_is_billed_once():
    written = []
    ended = asyncio.Event()

    async def store(call):
        if call.method_name == "append":
            _, _, events, current = call.arguments
            written.extend(events)
            if current and current[0].state == "done":
                ended.set()
        return True

    async with running_ingress(SCRIPT) as ingress:
        ingress.control.answer = store
        reply = await ingress.http.post("/v1/responses", json=BACKGROUND, headers=USER)
        await ended.wait()
        assert await ingress.control.billed() == Usage(1, 3, 2)
    assert reply.json()["status"] == "queued"
    assert [event["sequence_number"] for event in written] == list(range(len(written)))
    assert written[-1]["response"]["output"][0]["content"][0]["text"] == "12"


async def test_a_response_that_the_store_refuses_is_cancelled_and_not_billed():
    async def refuse(call):
        return STORE_AWAY

    never_ends = [ACCEPTED, token(1), asyncio.Event().wait]
    async with running_ingress(never_ends) as ingress:
        ingress.control.answer = refuse
        reply = await ingress.http.post("/v1/responses", json=BACKGROUND, headers=USER)
        assert reply.json()["error"]["code"] == "store_unavailable"
        assert await ingress.control.billed() == Usage()
        await ingress.model.was_cancelled.wait()


async def test_a_run_that_loses_the_race_for_its_thread_is_not_billed():
    unset = ("instructions", "temperature", "top_p", "response_format", "reasoning_effort")
    assistant = {"id": "asst_1", "model": "m", "tools": []} | dict.fromkeys(unset)
    answers = {
        "get": Record("asst_1", "assistant", "key_user", assistant),
        "children": ([], False),
        "add": False,
    }

    async def store(call):
        return answers[call.method_name]

    async with running_ingress(SCRIPT) as ingress:
        ingress.control.answer = store
        body = {"assistant_id": "asst_1"}
        reply = await ingress.http.post("/v1/threads/thread_1/runs", json=body, headers=USER)
        assert reply.json()["error"]["code"] == "thread_busy"
        assert await ingress.control.billed() == Usage()
