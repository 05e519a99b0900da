"""The Responses API."""

import json

import openai
import pytest
from openai.types.responses import Response, ResponseItemList, ResponseStreamEvent

from tests.server.test_agents import Trip
from tests.support import agent, models
from tests.support.server import eventually
from tests.support.wire import RESPONSES, error_of, named_events, user, without_ids

TOOLS = [
    {"type": "function", "strict": True} | function for function in (agent.WEATHER, agent.CLOCK)
]
ASK = {"model": "agent", "input": "The WEATHER", "tools": TOOLS, "temperature": 0}
LONG = {"input": "Tell a story.", "background": True, "ignore_eos": True, "max_output_tokens": 4000}


def create(server, **body):
    reply = server.http.post(RESPONSES, json=body)
    assert reply.status_code == 200, reply.text
    Response.model_validate(reply.json(), strict=True)
    return reply.json()


def events_of(reply):
    assert reply.status_code == 200, reply.text
    return named_events(reply.text, ResponseStreamEvent)


def folded(events):
    """The output that the events build. No item may be used before it is added or once done."""
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert events[0]["type"] == "response.created"
    items, done = [], []
    for event in (event for event in events if "output_index" in event):
        kind = event["type"].removeprefix("response.")
        assert event["output_index"] == len(done)
        if kind == "output_item.added":
            items.append(json.loads(json.dumps(event["item"])))
            continue
        item = items[len(done)]
        assert event.get("item_id", item["id"]) == item["id"]
        if kind == "content_part.added":
            item["content"].append(event["part"])
        elif kind == "function_call_arguments.delta":
            item["arguments"] += event["delta"]
        elif kind.endswith(".delta"):
            part = item["content"][event["content_index"]]
            part["text"] += event["delta"]
            part.get("logprobs", []).extend(event.get("logprobs", []))
        elif kind == "output_item.done":
            assert event["item"] == item | {"status": event["item"]["status"]}
            done.append(event["item"])
    return done


def both_ways(server, **body):
    whole = create(server, **body)
    events = events_of(server.http.post(RESPONSES, json=body | {"stream": True}))
    last = events[-1]["response"]
    assert (events[-1]["type"], folded(events)) == (f"response.{whole['status']}", last["output"])
    assert server.http.get(f"{RESPONSES}/{last['id']}").json() == last
    last["usage"]["input_tokens_details"] = whole["usage"]["input_tokens_details"]
    assert without_ids(last) == without_ids(whole)
    return whole


def test_reasoning_text_and_calls_in_one_stream(server):
    response = both_ways(server, **ASK, metadata={"a": "\0"}, top_logprobs=1)
    thought, message, *calls = response["output"]
    assert (thought["content"][0]["text"], message["content"][0]["text"]) == (
        agent.THOUGHT,
        agent.TEXT,
    )
    assert [entry["token"] for entry in message["content"][0]["logprobs"]] == [
        "\n\nLet me",
        " check.\n",
    ]
    assert [(call["name"], call["arguments"]) for call in calls] == agent.CALLS
    assert (response["status"], response["usage"]["output_tokens_details"]) == (
        "completed",
        {"reasoning_tokens": 4},
    )


@pytest.mark.parametrize("limit", range(12))
def test_a_response_cut_anywhere_is_incomplete(server, limit):
    response = both_ways(server, **ASK, max_output_tokens=limit)
    assert (response["status"], response["incomplete_details"]) == (
        "incomplete",
        {"reason": "max_output_tokens"},
    )
    assert response["output"][-1]["status"] == "incomplete"


def test_the_sdk_helpers(server):
    options = {"model": models.SMOL, "input": "Plan a trip.", "text_format": Trip}
    assert isinstance(server.client.responses.parse(**options).output_parsed, Trip)
    with server.client.responses.stream(**options) as stream:
        assert isinstance(stream.get_final_response().output_parsed, Trip)
    with server.client.responses.stream(**ASK) as stream:
        calls = stream.get_final_response().output[2:]
    assert [call.parsed_arguments for call in calls] == [
        json.loads(arguments) for _, arguments in agent.CALLS
    ]


def test_three_ways_to_continue_give_one_prompt(server):
    first = create(server, **ASK, instructions="Not carried over.")
    results = [
        {"type": "function_call_output", "call_id": call["call_id"], "output": "SUNNY"}
        for call in first["output"][2:]
    ]
    references = [{"type": "item_reference", "id": item["id"]} for item in first["output"]]
    ways = [
        {"input": [*user("The WEATHER"), *earlier, *results]}
        for earlier in (first["output"], references)
    ]
    replies = [
        create(server, **ASK | way)
        for way in (*ways, {"input": results, "previous_response_id": first["id"]})
    ]
    assert {reply["output"][0]["content"][0]["text"] for reply in replies} == {
        "It is sunny in Paris."
    }
    counted = server.client.responses.input_tokens.count(
        model="agent", tools=TOOLS, **ways[0]
    ).input_tokens
    assert {reply["usage"]["input_tokens"] for reply in replies} == {counted}

    server.client.responses.delete(first["id"])
    path = f"{RESPONSES}/{replies[2]['id']}/input_items"
    ResponseItemList.model_validate(server.http.get(path).json(), strict=True)
    kinds = [
        item.type
        for item in server.client.responses.input_items.list(replies[2]["id"], limit=2, order="asc")
    ]
    assert kinds == [
        "message",
        "reasoning",
        "message",
        *["function_call"] * 2,
        *["function_call_output"] * 2,
    ]
    assert server.http.get(path).json()["data"][0]["type"] == "function_call_output"
    assert error_of(server.http.get(path, params={"limit": 0}), 400)["param"] == "limit"
    gone = server.http.post(RESPONSES, json=ASK | {"previous_response_id": first["id"]})
    assert error_of(gone, 404)["param"] == "previous_response_id"


def test_what_a_coding_agent_sends(server):
    def count(**body):
        return server.client.responses.input_tokens.count(model=models.SMOL, **body).input_tokens

    assert count(input="Hi") == count(
        input=user([{"type": "input_text", "text": "Hi"}]), tools=[{"type": "web_search"}]
    )
    developer = [{"role": "developer", "content": "one two"}, *user("Hi")]
    both = count(instructions="Brief", input=developer)
    assert count(instructions="Brief and clear", input=developer) == both + 2
    assert (
        count(instructions="Brief", input=[developer[0] | {"content": "one"}, *user("Hi")])
        == both - 1
    )


def test_truncation(server):
    body = {"model": "scripted", "input": user("word " * 30) * 6, "max_output_tokens": 1}
    assert (
        error_of(server.http.post(RESPONSES, json=body), 400)["code"] == "context_length_exceeded"
    )
    assert create(server, **body, truncation="auto")["usage"]["input_tokens"] < 128


def test_what_is_not_stored_is_not_found(server):
    for response_id in (create(server, **ASK, store=False)["id"], "resp_%00"):
        for method, tail in (
            ("GET", ""),
            ("DELETE", ""),
            ("POST", "/cancel"),
            ("GET", "/input_items"),
        ):
            reply = server.http.request(method, f"{RESPONSES}/{response_id}{tail}")
            assert error_of(reply, 404)["code"] == "not_found"
    with pytest.raises(openai.BadRequestError, match="background"):
        server.client.responses.cancel(create(server, **ASK)["id"])


def test_a_background_stream_outlives_its_client_and_resumes_anywhere(server):
    stream = server.client.responses.create(
        model=models.SMOL,
        input="Hi",
        background=True,
        stream=True,
        max_output_tokens=30,
        extra_body={"ignore_eos": True},
    )
    with stream:
        response_id = next(stream).response.id
    path = f"{RESPONSES}/{response_id}"
    events = events_of(server.http.get(path, params={"stream": True}))
    assert folded(events) == server.http.get(path).json()["output"]
    assert events[-1]["response"]["usage"]["output_tokens"] == 30
    assert (
        events_of(server.http.get(path, params={"stream": True, "starting_after": 4})) == events[5:]
    )
    with server.client.responses.stream(
        response_id=create(server, **ASK, background=True)["id"], starting_after=3
    ) as resumed:
        assert resumed.get_final_response().output_text == agent.TEXT


def test_cancelling_stops_the_work_and_keeps_the_text(server):
    started = create(server, **LONG)
    assert started["status"] == "queued"
    eventually(lambda: server.client.responses.retrieve(started["id"]).output_text)
    cancelled = server.client.responses.cancel(started["id"])
    eventually(lambda: server.load_of(models.SMOL) == (0, 0), seconds=20)
    assert (cancelled.status, cancelled.output[0].status, bool(cancelled.output_text)) == (
        "cancelled",
        "incomplete",
        True,
    )
    assert (
        server.client.responses.cancel(started["id"])
        == server.client.responses.retrieve(started["id"])
        == cancelled
    )
    events = events_of(server.http.get(f"{RESPONSES}/{started['id']}", params={"stream": True}))
    assert (events[-1]["response"]["status"], events[-1]["sequence_number"]) == (
        "cancelled",
        len(events) - 1,
    )
