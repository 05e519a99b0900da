"""Tool calls, reasoning and structured output through chat completions."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import jsonschema
import openai
import pydantic
import pytest

from tests.support import agent, models
from tests.support.wire import CHAT, COMPLETIONS, both_ways, error_of, unary, user

TOOLS = [{"type": "function", "function": function} for function in (agent.WEATHER, agent.CLOCK)]
ASK = {"model": "agent", "messages": user("The WEATHER"), "tools": TOOLS, "temperature": 0}


class Trip(pydantic.BaseModel, extra="forbid"):
    city: Literal["Paris", "Rome"]
    nights: int = pydantic.Field(ge=1, le=9)


def calls_in(choice):
    return [
        (call["function"]["name"], call["function"]["arguments"])
        for call in choice["message"].get("tool_calls", ())
    ]


def test_thinking_text_and_two_calls(server):
    reply = both_ways(server, CHAT, **ASK, n=2, logprobs=True)
    for choice in reply["choices"]:
        assert (choice["message"]["reasoning_content"], choice["message"]["content"]) == (
            agent.THOUGHT,
            agent.TEXT,
        )
        assert (calls_in(choice), choice["finish_reason"]) == (agent.CALLS, "tool_calls")
    assert (
        len({call["id"] for choice in reply["choices"] for call in choice["message"]["tool_calls"]})
        == 4
    )
    assert reply["usage"]["completion_tokens_details"] == {"reasoning_tokens": 8}
    assert server.models()["agent"]["tool_format"] == "hermes"


@pytest.mark.parametrize("max_tokens", range(1, 12))
def test_a_reply_cut_anywhere(server, max_tokens):
    (choice,) = both_ways(server, CHAT, **ASK, max_tokens=max_tokens)["choices"]
    assert choice["finish_reason"] == "length"
    assert agent.TEXT.startswith(choice["message"]["content"] or "")
    assert len(calls_in(choice)) == (max_tokens >= 8) + (max_tokens >= 11)


def test_a_budget_closes_the_thinking_and_the_answer_follows(server):
    (choice,) = both_ways(server, CHAT, **ASK, thinking_token_budget=1)["choices"]
    assert choice["message"]["reasoning_content"] == "They ask"
    assert (choice["message"]["content"], calls_in(choice)) == (agent.TEXT, agent.CALLS)


def test_tool_choice(server):
    def choice(**options):
        return unary(server, CHAT, **ASK | options)["choices"][0]

    none = choice(tool_choice="none")
    assert (none["message"]["content"], calls_in(none), none["finish_reason"]) == (
        agent.TEXT,
        [],
        "stop",
    )
    assert calls_in(choice(parallel_tool_calls=False)) == agent.CALLS[:1]
    assert "<tool_call>" in choice(tools=None)["message"]["content"]


def test_the_sdk_streams_a_loop_of_two_turns(server):
    tools = [
        {"type": "function", "function": tool["function"] | {"strict": True}} for tool in TOOLS
    ]
    with server.client.chat.completions.stream(**ASK | {"tools": tools}) as stream:
        done = [
            event.parsed_arguments
            for event in stream
            if event.type == "tool_calls.function.arguments.done"
        ]
        message = stream.get_final_completion().choices[0].message
    assert done == [json.loads(arguments) for _, arguments in agent.CALLS]
    results = [
        {"role": "tool", "tool_call_id": call.id, "content": "SUNNY"} for call in message.tool_calls
    ]
    history = [*ASK["messages"], message.model_dump(), *results]
    assert (
        unary(server, CHAT, **ASK | {"messages": history})["choices"][0]["message"]["content"]
        == "It is sunny in Paris."
    )
    prompt = server.http.post(
        "/tokenize", json=ASK | {"messages": history, "return_token_strs": True}
    ).json()
    assert all(
        text in "".join(prompt["token_strs"])
        for text in (agent.THOUGHT, '"offset": 12', "The weather in a city")
    )


@pytest.mark.parametrize(
    "option", [{"reasoning_effort": "high"}, {"chat_template_kwargs": {"reasoning_effort": "high"}}]
)
def test_options_reach_the_template(server, option):
    prompt = server.http.post("/tokenize", json=ASK | option | {"return_token_strs": True}).json()
    assert "(high)" in "".join(prompt["token_strs"])


def test_a_real_model_without_a_tool_template_makes_the_named_call_in_pieces(server):
    tools = [*TOOLS, openai.pydantic_function_tool(Trip)]
    body = {
        "messages": user("Book Rome."),
        "tools": tools,
        "tool_choice": {"type": "function", "function": {"name": "Trip"}},
    }
    (call,) = (
        server.client.chat.completions.parse(model=models.SMOL, **body | {"tools": tools[2:]})
        .choices[0]
        .message.tool_calls
    )
    assert isinstance(call.function.parsed_arguments, Trip)
    ((name, arguments),) = calls_in(both_ways(server, CHAT, **body, seed=1)["choices"][0])
    assert (name, bool(Trip.model_validate_json(arguments))) == ("Trip", True)


def test_the_sdk_parses_structured_output(server):
    options = {"model": models.SMOL, "messages": user("Plan a trip."), "response_format": Trip}
    assert isinstance(
        server.client.chat.completions.parse(**options).choices[0].message.parsed, Trip
    )
    with server.client.chat.completions.stream(**options) as stream:
        assert isinstance(stream.get_final_completion().choices[0].message.parsed, Trip)


@pytest.mark.parametrize(
    ("option", "pattern"),
    [
        ({"regex": r"[0-9]{3}-é"}, r"[0-9]{3}-é"),
        ({"guided_choice": ["yes", "no"], "min_tokens": 5, "ignore_eos": True}, "yes|no"),
        ({"structured_outputs": {"grammar": 'root ::= "(" [ab]{2} ")"'}}, r"\([ab]{2}\)"),
    ],
)
def test_the_extensions(server, option, pattern):
    reply = both_ways(
        server, COMPLETIONS, model=models.GPT2, prompt="Code: ", seed=0, n=3, **option
    )
    assert all(
        re.fullmatch(pattern, choice["text"]) and choice["finish_reason"] == "stop"
        for choice in reply["choices"]
    )


def test_json_after_thinking(server):
    body = ASK | {
        "tools": None,
        "response_format": {"type": "json_object"},
        "logit_bias": {"109": 9},
    }  # a closing brace
    message = both_ways(server, CHAT, **body)["choices"][0]["message"]
    assert (message["reasoning_content"], json.loads(message["content"])) == (agent.THOUGHT, {})


def test_an_unenforceable_schema_is_refused_before_any_frame(server):
    form = {
        "type": "json_schema",
        "json_schema": {
            "name": "a",
            "schema": {"type": "array", "uniqueItems": True, "minItems": 2},
        },
    }
    error = error_of(
        server.http.post(CHAT, json=ASK | {"response_format": form, "stream": True}), 400
    )
    assert (error["param"], error["code"], "uniqueItems" in error["message"]) == (
        "response_format",
        "unsupported_constraint",
        True,
    )


def closed(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


SCHEMAS = [
    Trip.model_json_schema(),
    closed(
        name={"type": "string", "maxLength": 12},
        age={"type": "integer", "minimum": 0, "maximum": 120},
    ),
    closed(
        day={"type": "string", "format": "date"},
        code={"type": "string", "pattern": "^[A-Z]{2}-[0-9]{2}$"},
    ),
    {
        "type": "array",
        "items": {"type": "number", "exclusiveMinimum": -1, "maximum": 1},
        "minItems": 2,
        "maxItems": 3,
    },
    {
        "type": "array",
        "prefixItems": [{"type": "boolean"}, {"enum": [1, "é\n", None]}],
        "items": False,
    },
    {"anyOf": [closed(cat={"const": True}), closed(dog={"type": "integer", "multipleOf": 5})]},
    closed(next={"anyOf": [{"type": "null"}, {"$ref": "#"}]}),
    {"allOf": [{"type": "string", "minLength": 2}, {"maxLength": 6}]},
    {"type": "object", "additionalProperties": {"type": "integer"}, "maxProperties": 2},
    {"type": "object"},
]


def test_200_sampled_replies_all_validate_or_run_out(server):
    def sample(schema):
        form = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
        body = {
            "messages": user("Give JSON."),
            "response_format": form,
            "temperature": 1.2,
            "max_tokens": 100,
        }
        return [(schema, choice) for choice in unary(server, CHAT, **body, n=20, seed=0)["choices"]]

    with ThreadPoolExecutor(4) as pool:
        replies = [pair for pairs in pool.map(sample, SCHEMAS) for pair in pairs]
    finished = [
        (schema, choice) for schema, choice in replies if choice["finish_reason"] != "length"
    ]
    assert (len(replies), len(finished) > 150) == (200, True)
    for schema, choice in finished:
        jsonschema.validate(
            json.loads(choice["message"]["content"]),
            schema,
            format_checker=jsonschema.FormatChecker(),
        )
