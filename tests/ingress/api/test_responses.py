"""Responses: output items, numbered events, and conversations that the store continues."""

from dataclasses import replace

import pytest
from openai.types.responses import Response, ResponseStreamEvent

from tests.ingress.api.scripts import BROKEN_OFF, GREETING, THOUGHT_AND_CALL, WEATHER, post
from tests.support.ingress import ACCEPTED, ADMIN, USER, running_ingress
from tests.support.wire import RESPONSES, error_of, named_events, without_ids

pytestmark = pytest.mark.anyio

HI = {"model": "m", "input": "Hi"}


async def test_reasoning_and_a_call_become_output_items():
    body = HI | {"instructions": "Be brief.", "tools": [{"type": "function"} | WEATHER]}
    reply, (request,) = await post(RESPONSES, body, THOUGHT_AND_CALL)
    (chat,) = request.prompts
    assert [message["content"] for message in chat.messages] == ["Be brief.", "Hi"]
    assert [tool.name for tool in chat.tools] == ["weather"]
    response = Response.model_validate(reply.json(), strict=True)
    reasoning, call = response.output
    assert reasoning.content[0].text == "Look it up."
    assert (call.name, call.arguments) == ("weather", '{"city":"Oslo"}')
    assert response.status == "completed"


@pytest.mark.parametrize("script", [GREETING, THOUGHT_AND_CALL])
async def test_a_stream_numbers_its_events_and_ends_with_the_whole_response(script):
    whole, _ = await post(RESPONSES, HI, script)
    stream, _ = await post(RESPONSES, HI | {"stream": True}, script)
    events = named_events(stream.text, ResponseStreamEvent)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert events[-1]["type"] == "response.completed"
    assert without_ids(events[-1]["response"]) == without_ids(whole.json())


async def test_a_failed_stream_keeps_what_was_written():
    reply, _ = await post(RESPONSES, HI | {"stream": True}, BROKEN_OFF)
    *_, error, last = named_events(reply.text, ResponseStreamEvent)
    assert (error["code"], last["type"]) == ("generation_failed", "response.failed")
    (message,) = last["response"]["output"]
    assert (message["status"], message["content"][0]["text"]) == ("incomplete", "Hel")


async def test_only_its_own_key_can_continue_a_stored_response(answer_from_store):
    second_script = [replace(ACCEPTED, id="1" * 32), *GREETING[1:]]
    async with running_ingress(GREETING, second_script) as ingress:
        ingress.control.answer = answer_from_store
        first = await ingress.http.post(RESPONSES, json=HI, headers=USER)
        body = HI | {"input": "Again", "previous_response_id": first.json()["id"]}
        await ingress.http.post(RESPONSES, json=body, headers=USER)
        by_another_key = await ingress.http.post(RESPONSES, json=body, headers=ADMIN)
    _, second = ingress.model.requests
    assert [message["content"] for message in second.prompts[0].messages] == [
        "Hi",
        "Hello",
        "Again",
    ]
    assert error_of(by_another_key, 404)["param"] == "previous_response_id"


async def test_a_background_response_is_streamed_again_from_any_event(answer_from_store):
    async with running_ingress(GREETING) as ingress:
        ingress.control.answer = answer_from_store
        body = HI | {"background": True, "stream": True}
        reply = await ingress.http.post(RESPONSES, json=body, headers=USER)
        events = named_events(reply.text, ResponseStreamEvent)
        path = f"{RESPONSES}/{events[0]['response']['id']}?stream=true&starting_after=3"
        again = await ingress.http.get(path, headers=USER)
    assert events[-1]["response"]["output"][0]["content"][0]["text"] == "Hello"
    assert named_events(again.text, ResponseStreamEvent) == events[4:]
