"""Replies and events have every field that Open Responses requires."""

import pytest
from openai.types.responses import ResponseStreamEvent

from tests.ingress.api.scripts import BROKEN_OFF, CITY_SCHEMA, GREETING, THOUGHT_AND_CALL, post
from tests.support.open_responses import check_event, check_response
from tests.support.wire import RESPONSES, named_events

pytestmark = pytest.mark.anyio

SPARSE = {
    "input": "Hi",
    "tools": [{"type": "function", "name": "weather"}],
    "text": {"format": {"type": "json_schema", "schema": CITY_SCHEMA}},
}


@pytest.mark.parametrize("script", [GREETING, THOUGHT_AND_CALL, BROKEN_OFF])
async def test_every_event_has_the_required_fields(script):
    reply, _ = await post(RESPONSES, SPARSE | {"stream": True}, script)
    for event in named_events(reply.text, ResponseStreamEvent):
        check_event(event)


async def test_a_response_repeats_its_settings_and_says_how_it_was_sampled():
    given = {
        "presence_penalty": 0.5,
        "frequency_penalty": -1,
        "max_tool_calls": 3,
        "safety_identifier": "someone",
        "prompt_cache_key": "thread",
    }
    reply, _ = await post(RESPONSES, SPARSE | given, GREETING)
    response = reply.json()
    check_response(response)
    assert {name: response[name] for name in given} == given
    assert (response["temperature"], response["top_p"]) == (0.7, 0.9)
