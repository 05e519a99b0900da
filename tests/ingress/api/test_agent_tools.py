"""The tools of coding agents, and the items that they send back, in Responses and in chat."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai.types.chat import ChatCompletion
from openai.types.responses import Response, ResponseItemList, ResponseStreamEvent

from deployments.contracts.events import CallDelta, Delta
from deployments.contracts.requests import ToolChoice
from deployments.ingress.api.common.custom_tools import InputReader
from tests.ingress.api.scripts import CITY_SCHEMA, GREETING, WEATHER, post
from tests.support.codex import APPLY_PATCH, PATCH, PATCH_GRAMMAR
from tests.support.ingress import ACCEPTED, USER, running_ingress
from tests.support.wire import CHAT, RESPONSES, error_of, named_events, user, without_ids

pytestmark = pytest.mark.anyio

FUNCTION = {"type": "function"} | WEATHER
NOTE = {"type": "custom", "name": "note"}
SKY = {"type": "namespace", "name": "sky", "description": "Looks up.", "tools": [FUNCTION, NOTE]}
SEARCH = {"type": "tool_search", "execution": "client", "parameters": CITY_SCHEMA}
ASK = {"model": "m", "input": "Hi", "tools": [SKY, APPLY_PATCH, SEARCH, {"type": "web_search"}]}
CALLS = [
    ("sky__weather", {"city": "Oslo"}),
    ("apply_patch", {"input": PATCH}),
    ("sky__note", {"input": ""}),
    ("tool_search", {"city": "Rome"}),
]
CALL_ITEMS = [
    {"type": "function_call", "namespace": "sky", "name": "weather"}
    | {"arguments": '{"city": "Oslo"}'},
    {"type": "custom_tool_call", "name": "apply_patch", "input": PATCH},
    {"type": "custom_tool_call", "namespace": "sky", "name": "note", "input": ""},
    {"type": "tool_search_call", "execution": "client", "arguments": {"city": "Rome"}},
]


def calling(calls):
    """A script that writes the calls' arguments five characters at a time."""
    deltas = []
    for position, (name, arguments) in enumerate(calls):
        text = json.dumps(arguments)
        pieces = [CallDelta(position, None, text[at : at + 5]) for at in range(0, len(text), 5)]
        deltas += [Delta(0, [1], calls=[each]) for each in [CallDelta(position, name, ""), *pieces]]
    return [ACCEPTED, deltas, [Delta(0, [2], finish_reason="tool_calls")]]


def calls_in(message):
    return [tuple(call["function"].values()) for call in message["tool_calls"]]


async def chat_for(path=RESPONSES, **body):
    reply, requests = await post(path, body, GREETING)
    assert reply.status_code == 200, reply.text
    return requests[0].prompts[0]


async def test_every_type_of_tool_reaches_the_model_as_a_function():
    weather, note, patch, search = (await chat_for(**ASK)).tools
    assert [tool.name for tool in (weather, patch, note, search)] == [name for name, _ in CALLS]
    assert "Looks up." in weather.description
    assert (patch.grammar, note.grammar) == (PATCH_GRAMMAR, None)
    assert PATCH_GRAMMAR in patch.description
    assert note.parameters["properties"] == {"input": {"type": "string"}}


@pytest.mark.parametrize("background", [False, True])
async def test_calls_come_back_as_their_tools_were_given(answer_from_store, background):
    async with running_ingress(calling(CALLS)) as ingress:
        ingress.control.answer = answer_from_store
        body = ASK | {"stream": True, "background": background}
        stream = await ingress.http.post(RESPONSES, json=body, headers=USER)
        events = named_events(stream.text, ResponseStreamEvent)
        response = events[-1]["response"]
        stored = await ingress.http.get(f"{RESPONSES}/{response['id']}", headers=USER)
    assert stored.json() == response
    assert without_ids(response["output"]) == [{"status": "completed"} | i for i in CALL_ITEMS]
    about_patch = [each for each in events if each.get("item_id") == response["output"][1]["id"]]
    *deltas, done = about_patch
    assert {delta["type"] for delta in deltas} == {"response.custom_tool_call_input.delta"}
    assert "".join(delta["delta"] for delta in deltas) == done["input"] == PATCH


@pytest.mark.parametrize("way", ["previous_response_id", "items", "references"])
async def test_calls_go_back_to_the_model_as_it_wrote_them(answer_from_store, way):
    second_script = [replace(ACCEPTED, id="1" * 32), *GREETING[1:]]
    async with running_ingress(calling(CALLS), second_script) as ingress:
        ingress.control.answer = answer_from_store
        first = (await ingress.http.post(RESPONSES, json=ASK, headers=USER)).json()
        Response.model_validate(first, strict=True)
        calls = first["output"]
        found = {"type": "namespace", "name": "sea", "tools": [FUNCTION]}
        results = [
            {"type": f"{call['type']}_output", "call_id": call["call_id"], "output": "Done"}
            for call in calls[:3]
        ] + [{"type": "tool_search_output", "call_id": calls[3]["call_id"], "tools": [found]}]
        history = {
            "previous_response_id": {"previous_response_id": first["id"], "input": results},
            "items": {"input": user("Hi") + calls + results},
            "references": {"input": user("Hi") + [{"id": call["id"]} for call in calls] + results},
        }
        second = await ingress.http.post(RESPONSES, json=ASK | history[way], headers=USER)
        path = f"{RESPONSES}/{second.json()['id']}/input_items"
        listed = await ingress.http.get(path, headers=USER)
    ResponseItemList.model_validate(listed.json())
    (chat,) = ingress.model.requests[1].prompts
    _, turn, *answers = chat.messages
    assert calls_in(turn) == CALLS
    assert [each["tool_call_id"] for each in answers] == [call["call_id"] for call in calls]
    assert chat.tools[-1].name == "sea__weather"
    assert "sea__weather" in answers[-1]["content"]


async def test_an_item_adds_tools_and_its_newest_definition_wins():
    def adding(*tools):
        namespace = {"type": "namespace", "name": "functions", "tools": list(tools)}
        malformed = [5, {"type": "function"}]
        return {"type": "additional_tools", "role": "developer", "tools": [namespace, *malformed]}

    items = [adding(NOTE, FUNCTION), *user("Hi"), adding(NOTE | {"description": "New"})]
    reply, (request,) = await post(RESPONSES, {"input": items}, calling([("note", {"input": "a"})]))
    (chat,) = request.prompts
    assert chat.messages == user("Hi")
    assert [tool.description for tool in chat.tools] == [WEATHER["description"], "New"]
    (call,) = reply.json()["output"]
    assert (call["namespace"], call["name"], call["input"]) == ("functions", "note", "a")


@pytest.mark.parametrize(
    ("choice", "names"),
    [
        ({"type": "custom", "name": "apply_patch"}, ["apply_patch"]),
        ({"type": "function", "name": "weather"}, ["sky__weather"]),
        ({"type": "custom", "name": "note", "namespace": "sky"}, ["sky__note"]),
        (
            {"type": "allowed_tools", "tools": [{"type": "namespace", "name": "sky"}, SEARCH]},
            ["sky__weather", "sky__note", "tool_search"],
        ),
    ],
)
async def test_tool_choice_names_any_type_of_tool(choice, names):
    chat = await chat_for(**ASK, tool_choice=choice)
    assert [tool.name for tool in chat.callable_tools] == names


@pytest.mark.parametrize(
    ("tools", "param"),
    [
        ([SKY | {"tools": [{"type": "custom"}]}], "tools[0].tools[0].name"),
        ([NOTE | {"format": {"type": "grammar"}}], "tools[0].format"),
        ([SKY, NOTE | {"name": "sky__note"}], "tools"),
        ([SKY | {"tools": [NOTE] * 300}] * 2, "tools"),
    ],
)
async def test_a_wrong_tool_is_named(tools, param):
    reply, _ = await post(RESPONSES, ASK | {"tools": tools})
    assert error_of(reply, 400)["param"] == param


@pytest.mark.parametrize(
    "item",
    [
        {"type": "reasoning", "summary": [], "content": None, "encrypted_content": "gAAA"},
        {"type": "web_search_call", "action": {"type": "search", "query": "a"}},
        {"type": "image_generation_call", "id": "ig_1", "result": "AAAA"},
        {"type": "tool_search_call", "execution": "server", "arguments": {}},
        {"type": "configuration_update", "reasoning": {"effort": "low"}},
        {"type": "next_year", "role": "critic", "content": 5, "name": [], "id": {}},
    ],
    ids=lambda item: item["type"],
)
async def test_an_item_that_says_nothing_to_the_model_is_left_out(item):
    assert (await chat_for(input=[*user("a"), item, *user("b")])).messages == user("a") + user("b")


SEALED = {"type": "encrypted_content", "encrypted_content": "gAAA"}
TEXT = {"type": "input_text", "text": "Seen"}


def output(*parts, item_type="function_call_output"):
    return {"type": item_type, "call_id": "c", "output": [TEXT, *parts]}


@pytest.mark.parametrize(
    ("item", "role", "words"),
    [
        ({"type": "compaction", "encrypted_content": "gAAA"}, "user", "summary of earlier turns"),
        ({"type": "agent_message", "author": "/a", "content": [TEXT, SEALED]}, "user", "/a:\nSeen"),
        ({"type": "function_call_output", "name": "f", "output": "Seen"}, "user", "f:\nSeen"),
        ({"role": "assistant", "content": [{"type": "output_audio"}]}, "assistant", "left out"),
        (output({"type": "input_file", "file_data": "JVBERg=="}), "tool", "left out"),
        (output({"type": "input_image", "file_id": "file_1"}), "tool", "left out"),
        (
            output({"type": "input_image", "image_url": "data:image/png;base64,"}),
            "tool",
            "left out",
        ),
        (output(SEALED, item_type="custom_tool_call_output"), "tool", "Seen\n[Content"),
    ],
)
async def test_what_the_model_cannot_read_becomes_a_note(item, role, words):
    (message,) = (await chat_for(input=[item])).messages
    assert message["role"] == role
    assert words in message["content"]


@pytest.mark.parametrize(
    "result",
    [
        {"type": "function_call_output", "call_id": "c"},
        {"type": "local_shell_call_output", "id": "c"},
    ],
)
async def test_a_shell_call_stays_with_its_result(result):
    call = {"type": "local_shell_call", "call_id": "c", "action": {"command": ["ls"]}}
    turn, answer = (await chat_for(input=[call, result | {"output": "a.py"}])).messages
    assert calls_in(turn) == [("local_shell", {"command": ["ls"]})]
    assert answer == {"role": "tool", "tool_call_id": "c", "content": "a.py"}


async def test_broken_text_from_a_tool_is_replaced():
    body = {"model": "m", "input": [output() | {"output": "a\ud83d"}]}
    async with running_ingress(GREETING) as ingress:
        await ingress.http.post(RESPONSES, content=json.dumps(body), headers=USER)
    assert ingress.model.requests[0].prompts[0].messages[0]["content"] == "a\ufffd"


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning": "Hm"},
        {"reasoning_content": "Hm"},
        {"content": [{"type": "thinking", "thinking": "Hm"}, TEXT]},
        {"content": [{"type": "reasoning_text", "text": "Hm"}, TEXT]},
    ],
)
async def test_reasoning_inside_a_message_is_reasoning(fields):
    chat = await chat_for(input=[{"role": "assistant", "content": "Seen"} | fields])
    assert chat.messages == [{"role": "assistant", "content": "Seen", "reasoning_content": "Hm"}]


CHAT_FORMAT = {"type": "grammar", "grammar": {"syntax": "regex", "definition": "(?s).*"}}
CHAT_ASK = {
    "messages": user("Hi"),
    "tools": [
        {"type": "function", "function": WEATHER},
        {"type": "custom", "custom": {"name": "apply_patch", "format": CHAT_FORMAT}},
    ],
}
CHAT_CALLS = [("weather", {"city": "Oslo"}), ("apply_patch", {"input": PATCH})]


async def test_chat_calls_a_custom_tool_and_takes_the_call_back():
    reply, (request,) = await post(CHAT, CHAT_ASK, calling(CHAT_CALLS))
    tool = request.prompts[0].tools[1]
    assert (tool.grammar_syntax, tool.grammar) == ("regex", "(?s).*")
    message = ChatCompletion.model_validate(reply.json()).choices[0].message
    assert [call.type for call in message.tool_calls] == ["function", "custom"]
    assert message.tool_calls[1].custom.input == PATCH

    choice = {"type": "custom", "custom": {"name": "apply_patch"}}
    body = CHAT_ASK | {"messages": [message.model_dump()], "tool_choice": choice}
    chat = await chat_for(CHAT, **body)
    assert calls_in(chat.messages[0]) == CHAT_CALLS
    assert chat.tool_choice == ToolChoice("required", frozenset(["apply_patch"]), parallel=False)


async def test_chat_streams_the_input_of_a_custom_tool():
    reply, _ = await post(CHAT, CHAT_ASK | {"stream": True}, calling(CHAT_CALLS[1:]))
    frames = [frame.removeprefix("data: ") for frame in reply.text.split("\n\n")[:-3]]
    pieces = [json.loads(frame)["choices"][0]["delta"]["tool_calls"][0] for frame in frames]
    assert (pieces[0]["type"], pieces[0]["custom"]["name"]) == ("custom", "apply_patch")
    assert "".join(piece["custom"]["input"] for piece in pieces) == PATCH


@given(st.text('a"\\/\n:ué🦩\ud83e\udda9'), st.booleans(), st.integers(1, 9))
def test_the_input_is_the_same_however_its_arguments_are_split(text, upper_case, size):
    arguments = json.dumps({"input": text})
    if upper_case:
        arguments = arguments.replace("d83e", "D83E").replace("dda9", "DDA9")
    reader = InputReader()
    pieces = [reader.add(arguments[at : at + size]) for at in range(0, len(arguments), size)]
    assert "".join(pieces) == text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
