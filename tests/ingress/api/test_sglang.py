"""SGLang's /generate: a request for each prompt, and replies in SGLang's form."""

import asyncio
import threading
from dataclasses import replace

import pytest

from deployments.contracts.requests import Constraint, Text
from deployments.ingress.api.sglang.body import ItemOptions
from tests.ingress.api.scripts import GREETING, TOO_LONG, post
from tests.support.ingress import USER, running_ingress
from tests.support.wire import frames

pytestmark = pytest.mark.anyio


async def test_one_prompt_and_its_reply():
    params = {"max_new_tokens": 9, "regex": "a+", "no_stop_trim": True, "sampling_seed": 3}
    body = {"text": "Hi", "rid": "mine", "sampling_params": params}
    reply, (request,) = await post("/generate", body, GREETING)
    assert request.prompts == [Text("Hi")]
    assert request.constraint == Constraint("regex", "a+", "regex")
    sampling = request.sampling
    assert (sampling.max_tokens, sampling.keep_stop, sampling.seed) == (9, True, 3)
    assert reply.json() == {
        "text": "Hello",
        "output_ids": [1, 2],
        "meta_info": {
            "id": "mine",
            "finish_reason": {"type": "stop", "matched": None},
            "prompt_tokens": 3,
            "completion_tokens": 2,
            "cached_tokens": 2,
        },
    }


async def test_each_item_of_a_batch_has_its_own_settings_and_its_own_error():
    params = [{"max_new_tokens": 4}, {"max_new_tokens": 5}]
    body = {"input_ids": [[1], [2]], "rid": "batch", "sampling_params": params}
    reply, requests = await post("/generate", body, GREETING, TOO_LONG)
    sent = [(request.prompts, request.sampling.max_tokens) for request in requests]
    assert sent == [([[1]], 4), ([[2]], 5)]
    first, second = reply.json()
    assert (first["text"], first["meta_info"]["id"]) == ("Hello", "batch_0")
    assert second["error"]["message"] == "Too many tokens."


@pytest.mark.parametrize(
    ("incremental", "texts"), [(False, ["Hel", "Hello"]), (True, ["Hel", "lo"])]
)
async def test_a_stream_repeats_its_text_unless_it_is_incremental(incremental, texts):
    async def let_the_first_frame_out():
        for _ in range(20):
            await asyncio.sleep(0)

    script = [*GREETING[:2], let_the_first_frame_out, GREETING[2]]
    async with running_ingress(script, incremental_streaming_output=incremental) as ingress:
        body = {"text": "Hi", "stream": True}
        reply = await ingress.http.post("/generate", json=body, headers=USER)
    assert [frame["text"] for frame in frames(reply.text)] == texts


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({}, "either text or input_ids"),
        ({"text": ["a", "b"], "rid": ["x"]}, "rid has 1 entries, but text has 2"),
        ({"text": ["a", "b"], "rid": ["x", "x"]}, "given twice"),
        ({"text": "a", "lora_path": "b"}, "lora_path: is not supported"),
    ],
)
async def test_a_mistake_is_named_and_reaches_no_model(body, cause):
    reply, requests = await post("/generate", body)
    assert reply.status_code == 400
    assert cause in reply.json()["error"]["message"]
    assert requests == []


async def test_a_batchs_settings_are_checked_off_the_event_loop(monkeypatch):
    threads = []
    validate = ItemOptions.model_validate

    def note_thread(values):
        threads.append(threading.current_thread())
        return validate(values)

    monkeypatch.setattr(ItemOptions, "model_validate", note_thread)
    await post("/generate", {"text": ["a", "b"]}, GREETING, GREETING)
    assert len(threads) == 2
    assert threading.current_thread() not in threads


async def test_a_batchs_items_start_a_few_at_a_time_and_then_all_run_together():
    items = 40
    may_accept = asyncio.Event()
    all_running = asyncio.Barrier(items)
    script = [may_accept.wait, GREETING[0], all_running.wait, *GREETING[1:]]
    async with running_ingress(*[script] * items) as ingress:
        ingress.control.status = replace(ingress.control.status, capacity=items)
        await ingress.control.wait_for_syncs(2)
        body = {"text": ["a"] * items}
        reply = asyncio.create_task(ingress.http.post("/generate", json=body, headers=USER))
        while not ingress.model.requests:
            await ingress.control.wait_for_syncs(1)
        await ingress.control.wait_for_syncs(2)
        started_at_once = len(ingress.model.requests)
        may_accept.set()
        assert [output["text"] for output in (await reply).json()] == ["Hello"] * items
    assert started_at_once == 8
