"""Anthropic's Messages API."""

import json

import anthropic
import pytest
from anthropic.types import ErrorResponse, Message, RawMessageStreamEvent

from tests.server.test_agents import Trip
from tests.support import agent, models
from tests.support.wire import MESSAGES, named_events, user, without_ids

TOOLS = [
    {"name": tool["name"], "input_schema": tool["parameters"]}
    for tool in (agent.WEATHER, agent.CLOCK)
]
ASK = {"model": "agent", "messages": user("The WEATHER"), "tools": TOOLS, "max_tokens": 32_000}


def both_ways(server, **body):
    whole = server.http.post(MESSAGES, json=body).raise_for_status().json()
    Message.model_validate(whole, strict=True)
    events = named_events(
        server.http.post(MESSAGES, json=body | {"stream": True}).text, RawMessageStreamEvent
    )
    assert [event["type"] for event in (events[0], *events[-2:])] == [
        "message_start",
        "message_delta",
        "message_stop",
    ]
    edges = [
        (e["type"].rpartition("_")[2], e["index"])
        for e in events
        if "index" in e and "delta" not in e
    ]
    assert edges == [
        (edge, index) for index in range(len(whole["content"])) for edge in ("start", "stop")
    ]
    with server.anthropic.messages.stream(**body) as stream:
        streamed = stream.get_final_message().model_dump()
    expected = Message.model_validate(whole).model_dump()
    for block in streamed["content"]:
        block.pop("parsed_output", None)
    assert without_ids(streamed["content"]) == without_ids(expected["content"])
    assert all(streamed[name] == whole[name] for name in ("stop_reason", "stop_sequence"))
    assert streamed["usage"]["output_tokens"] == whole["usage"]["output_tokens"]
    return whole


def test_a_loop_with_thinking_and_two_calls(server):
    first = both_ways(server, **ASK, thinking={"type": "enabled", "budget_tokens": 1024})
    thought, text, *calls = first["content"]
    assert (thought["thinking"], text["text"], first["stop_reason"]) == (
        agent.THOUGHT,
        agent.TEXT,
        "tool_use",
    )
    assert [(call["name"], call["input"]) for call in calls] == [
        (name, json.loads(a)) for name, a in agent.CALLS
    ]
    parts = [{"type": "text", "text": "SUNNY", "cache_control": {"type": "ephemeral"}}]
    results = [
        {"type": "tool_result", "tool_use_id": call["id"], "content": parts} for call in calls
    ]
    history = [*ASK["messages"], {"role": "assistant", "content": first["content"]}, *user(results)]
    second = both_ways(server, **ASK | {"messages": history})
    assert (second["content"], second["stop_reason"]) == (
        [{"type": "text", "text": "It is sunny in Paris."}],
        "end_turn",
    )
    counted = server.anthropic.messages.count_tokens(
        model="agent", messages=history, tools=TOOLS
    ).input_tokens
    assert second["usage"]["input_tokens"] + second["usage"]["cache_read_input_tokens"] == counted


@pytest.mark.parametrize("limit", [1, 3, 5, 7, 8, 9, 11])
def test_a_message_cut_anywhere(server, limit):
    assert both_ways(server, **ASK | {"max_tokens": limit})["stop_reason"] == "max_tokens"


def test_stop_sequences_and_a_prefilled_reply(server):
    messages = [*user("Go"), {"role": "assistant", "content": "Now start"}]
    reply = both_ways(
        server, model="scripted", messages=messages, max_tokens=20, stop_sequences=["een bl"]
    )
    assert (reply["content"][0]["text"], reply["stop_reason"], reply["stop_sequence"]) == (
        " red gr",
        "stop_sequence",
        "een bl",
    )


def test_forced_tools_and_structured_output(server):
    options = {"model": models.SMOL, "messages": user("Plan a trip."), "max_tokens": 99}
    tools = [
        {"name": "trip", "input_schema": Trip.model_json_schema()},
        {"type": "web_search_20250305", "name": "web"},
    ]
    choice = {"type": "any", "disable_parallel_tool_use": True}
    (call,) = server.anthropic.messages.create(**options, tools=tools, tool_choice=choice).content
    assert Trip(**call.input)
    form = {"format": {"type": "json_schema", "schema": Trip.model_json_schema()}}
    assert Trip.model_validate_json(
        server.anthropic.messages.create(**options, output_config=form).content[0].text
    )
    with pytest.raises(anthropic.BadRequestError, match="not among the function tools"):
        server.anthropic.messages.create(
            **options, tools=tools, tool_choice={"type": "tool", "name": "web"}
        )


def test_late_system_text_and_a_changing_billing_line_leave_the_prefix_cached(server):
    def usage(messages, stamp):
        system = [
            {"type": "text", "text": text}
            for text in (f"x-anthropic-billing-header: {stamp}", "Rules. " * 40)
        ]
        return server.anthropic.messages.create(
            model=models.SMOL, system=system, messages=messages, max_tokens=1
        ).usage

    first = usage(user("Hello " * 40), 1)
    later = [
        {"role": "assistant", "content": "Hi"},
        {"role": "system", "content": "Be brief."},
        *user("Go on"),
    ]
    assert (
        usage([*user("Hello " * 40), *later], 2).cache_read_input_tokens > first.input_tokens - 16
    )


@pytest.mark.parametrize(
    ("method", "change", "status", "kind", "words"),
    [
        ("POST", {"max_tokens": None}, 400, "invalid_request_error", "max_tokens is required"),
        (
            "POST",
            {"messages": user([{"type": "tool_use"}])},
            400,
            "invalid_request_error",
            "messages[0].content[0]",
        ),
        ("POST", {"tools": [{"name": "a"}]}, 400, "invalid_request_error", "tools[0].input_schema"),
        (
            "POST",
            {"messages": user("word " * 40_000)},
            400,
            "invalid_request_error",
            "prompt is too long",
        ),
        ("POST", {"model": "nope"}, 404, "not_found_error", "nope"),
        ("POST", {"model": "broken"}, 503, "overloaded_error", "could not be loaded"),
        ("GET", {}, 405, "invalid_request_error", "takes POST"),
    ],
)
def test_errors_have_anthropics_form(server, method, change, status, kind, words):
    reply = server.http.request(method, MESSAGES, json=ASK | change | {"stream": True})
    error = ErrorResponse.model_validate(reply.json(), strict=True).error
    assert (reply.status_code, error.type, words in error.message) == (status, kind, True)
