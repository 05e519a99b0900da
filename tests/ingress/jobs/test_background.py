"""What a background job stores and is billed."""

import asyncio

import pytest

from deployments.contracts.records import Record
from deployments.contracts.storage import StorageUse
from deployments.contracts.usage import Usage
from tests.ingress.jobs.shared_store import STORE_AWAY, events_of, text_of
from tests.support.ingress import ACCEPTED, USER, running_ingress, token

pytestmark = pytest.mark.anyio

BACKGROUND = {"model": "m", "input": "Count", "background": True}
SCRIPT = [ACCEPTED, token(1), token(2, "stop")]


async def test_a_job_writes_every_event_and_is_billed_once(store):
    async with store.ingress(SCRIPT) as ingress:
        reply = await ingress.http.post("/v1/responses", json=BACKGROUND, headers=USER)
        events = await events_of(ingress, reply.json()["id"])
        assert await ingress.control.billed() == Usage()
    assert store.billed() == Usage(1, 3, 2)
    assert reply.json()["status"] == "queued"
    assert events[-1]["response"]["output"][0]["content"][0]["text"] == "12"


async def test_a_write_whose_answer_is_lost_is_neither_stored_nor_billed_twice(store):
    was_answered = set()
    may_finish = asyncio.Event()

    async def lose_first_answers(call):
        result = await store.answer(call)
        if call.method_name != "append" or call.arguments[0].position in was_answered:
            return result
        was_answered.add(call.arguments[0].position)
        may_finish.set()
        return STORE_AWAY

    async with store.ingress([*SCRIPT[:2], may_finish.wait, SCRIPT[2]]) as ingress:
        ingress.control.answer = lose_first_answers
        reply = await ingress.http.post("/v1/responses", json=BACKGROUND, headers=USER)
        assert text_of(await events_of(ingress, reply.json()["id"])) == "12"
    assert store.billed() == Usage(1, 3, 2)


async def test_a_jobs_tokens_stay_reserved_until_a_sync_has_brought_their_bill(store):
    reserved_after_end = []

    async with store.ingress(SCRIPT) as ingress:
        sync = ingress.control.sync.remote

        async def note_reservation(report):
            if store.billed().completion_tokens == 2 and "key_user" in report.loads:
                load = report.loads["key_user"]
                reserved_after_end.append((load.reserved.requests, load.reserved.tokens))
            return await sync(report)

        ingress.control.limit_user(tokens_per_day=1000)
        await ingress.control.wait_for_syncs(2)
        ingress.control.sync.remote = note_reservation
        reply = await ingress.http.post("/v1/responses", json=BACKGROUND, headers=USER)
        await events_of(ingress, reply.json()["id"])
    assert (0, 5) in reserved_after_end


async def test_a_response_that_the_store_refuses_is_cancelled_and_not_billed():
    async def refuse(call):
        return StorageUse(0, 0) if call.method_name == "storage_use" else STORE_AWAY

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
        "storage_use": StorageUse(0, 0),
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
