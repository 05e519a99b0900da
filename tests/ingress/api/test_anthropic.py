"""Anthropic's Messages: from a body to a request, and from deltas to blocks and events."""

import pytest
from anthropic.types import Message, RawMessageStreamEvent

from deployments.contracts.events import Delta, Tokenized
from tests.ingress.api.scripts import CITY_SCHEMA, GREETING, THOUGHT_AND_CALL, TOO_LONG, post
from tests.support.ingress import ACCEPTED
from tests.support.wire import MESSAGES, named_events, user

pytestmark = pytest.mark.anyio

HI = {"messages": user("Hi"), "max_tokens": 9}


async def test_blocks_become_the_messages_of_a_chat_template():
    call = {"type": "tool_use", "id": "toolu_1", "name": "weather", "input": {"city": "Oslo"}}
    result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": "Rain"}
    body = HI | {
        "system": [
            {"type": "text", "text": "x-anthropic-billing-header: 1"},
            {"type": "text", "text": "Be brief."},
        ],
        "messages": [*user("Hi"), {"role": "assistant", "content": [call]}, *user([result])],
        "tools": [{"name": "weather", "input_schema": CITY_SCHEMA}, {"type": "web_search"}],
        "tool_choice": {"type": "any"},
    }
    _, (request,) = await post(MESSAGES, body, GREETING)
    (chat,) = request.prompts
    assert [(message["role"], message["content"]) for message in chat.messages] == [
        ("system", "Be brief."),
        ("user", "Hi"),
        ("assistant", ""),
        ("tool", "Rain"),
    ]
    assert chat.messages[2]["tool_calls"][0]["function"]["arguments"] == {"city": "Oslo"}
    assert [tool.name for tool in chat.tools] == ["weather"]
    assert chat.tool_choice.mode == "required"
    assert (request.sampling.max_tokens, request.sampling.shorten_to_fit) == (9, True)


async def test_a_last_message_from_the_assistant_is_continued():
    messages = [*user("Hi"), {"role": "assistant", "content": "Well,"}]
    _, (request,) = await post(MESSAGES, HI | {"messages": messages}, GREETING)
    assert request.prompts[0].continue_final_message
    assert not request.prompts[0].add_generation_prompt


async def test_reasoning_and_a_call_become_blocks():
    reply, _ = await post(MESSAGES, HI, THOUGHT_AND_CALL)
    message = Message.model_validate(reply.json(), strict=True)
    thinking, call = message.content
    assert thinking.thinking == "Look it up."
    assert (call.name, call.input) == ("weather", {"city": "Oslo"})
    assert message.stop_reason == "tool_use"


async def test_a_stream_opens_and_closes_its_block_and_counts_cached_tokens_apart():
    reply, _ = await post(MESSAGES, HI | {"stream": True}, GREETING)
    events = named_events(reply.text, RawMessageStreamEvent)
    assert [event["type"] for event in events] == [
        "message_start",
        "content_block_start",
        "content_block_delta",
        "content_block_delta",
        "content_block_stop",
        "message_delta",
        "message_stop",
    ]
    usage = events[0]["message"]["usage"]
    assert (usage["input_tokens"], usage["cache_read_input_tokens"]) == (1, 2)


@pytest.mark.parametrize(
    ("finish_reason", "stopped_by", "expected"),
    [
        ("stop", 2, ("end_turn", None)),
        ("stop", "END", ("stop_sequence", "END")),
        ("length", None, ("max_tokens", None)),
    ],
)
async def test_each_ending_has_its_stop_reason(finish_reason, stopped_by, expected):
    ending = Delta(0, [1], "a", finish_reason=finish_reason, stopped_by=stopped_by)
    reply, _ = await post(MESSAGES, HI, [ACCEPTED, [ending]])
    assert (reply.json()["stop_reason"], reply.json()["stop_sequence"]) == expected


async def test_an_overlong_prompt_is_refused_in_the_words_that_agents_look_for():
    reply, _ = await post(MESSAGES, HI, TOO_LONG)
    assert reply.status_code == 400
    error = {"type": "invalid_request_error", "message": "prompt is too long: Too many tokens."}
    assert reply.json() == {"type": "error", "error": error}


async def test_tokens_are_counted():
    reply, _ = await post(f"{MESSAGES}/count_tokens", HI, [Tokenized([1, 2, 3], [], 100)])
    assert reply.json() == {"input_tokens": 3}
