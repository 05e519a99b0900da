"""What agents send back with every turn, in each protocol: reasoning, and what tools returned."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic_core import from_json

from deployments.contracts.events import CallDelta, Delta, Tokenized
from deployments.text import without_lone_surrogates
from tests.ingress.api.scripts import GREETING, THOUGHT_AND_CALL, post
from tests.ingress.api.test_assistants import start_conversation
from tests.support.ingress import ACCEPTED, USER, running_ingress
from tests.support.wire import CHAT, COMPLETIONS, MESSAGES, RESPONSES, user

pytestmark = pytest.mark.anyio

CHAT_ROUTES = [CHAT, "/api/v1/chat/completions", "/tokenize"]
CUT = "cut \ud83d"
MENDED = "cut \ufffd"


async def prompt_for(path, body):
    """The prompt that reaches the model. Unlike httpx, `json.dumps` can write a lone surrogate."""
    script = [Tokenized([1], [], 100)] if path == "/tokenize" else GREETING
    async with running_ingress(script) as ingress:
        reply = await ingress.http.post(path, content=json.dumps(body), headers=USER)
    assert reply.status_code == 200, reply.text
    (request,) = ingress.model.requests
    return request if path == "/tokenize" else request.prompts[0]


def tool_loop(result, arguments="{}"):
    call = {"id": "1", "function": {"name": "read", "arguments": arguments}}
    return [
        *user("Hi"),
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": result},
    ]


def with_answer(part):
    return {"content": [part, {"type": "text", "text": "Yes"}]}


@pytest.mark.parametrize("path", CHAT_ROUTES)
async def test_reasoning_is_read_under_each_of_its_names(path):
    forms = [
        {"reasoning_content": "Hmm"},
        {"reasoning": "Hmm"},
        {"reasoning": "Hmm", "reasoning_content": "Hmm"},
        {"thinking": "Hmm"},
        {"thinking_blocks": [{"type": "thinking", "thinking": "Hmm", "signature": "s"}]},
        {"reasoning_details": [{"type": "reasoning.encrypted", "data": "x"}, {"text": "Hmm"}]},
        with_answer({"type": "thinking", "thinking": "Hmm"}),
        with_answer({"type": "thinking", "thinking": [{"type": "text", "text": "Hmm"}]}),
        with_answer({"type": "reasoning", "text": "Hmm"}),
        with_answer({"type": "redacted_thinking", "data": "x"}) | {"reasoning": "Hmm"},
    ]
    replies = [{"role": "assistant", "content": "Yes"} | form for form in forms]
    chat = await prompt_for(path, {"messages": replies})
    expected = {"role": "assistant", "content": "Yes", "reasoning_content": "Hmm"}
    assert chat.messages == [expected] * len(forms)


@given(st.lists(st.sampled_from(["\ud83d", "\ude00", "\\", "ud83d", "ude00", '"', "é"])))
def test_only_lone_surrogates_are_replaced(pieces):
    text = "".join(pieces)
    expected = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    assert from_json(without_lone_surrogates(json.dumps(text))) == expected


@pytest.mark.parametrize("path", CHAT_ROUTES)
async def test_a_lone_surrogate_is_replaced_wherever_it_is_in_a_chat(path):
    function = {"name": "read", "description": CUT, "parameters": json.dumps({"title": CUT})}
    body = {"messages": tool_loop(CUT, json.dumps({CUT: CUT})), "tools": [{"function": function}]}
    chat = await prompt_for(path, body)
    assert chat.messages[1]["tool_calls"][0]["function"]["arguments"] == {MENDED: MENDED}
    assert chat.messages[2]["content"] == MENDED
    assert (chat.tools[0].description, chat.tools[0].parameters) == (MENDED, {"title": MENDED})


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (MESSAGES, {"messages": user(CUT), "max_tokens": 9}),
        (RESPONSES, {"input": CUT, "store": False}),
        (COMPLETIONS, {"prompt": CUT}),
        ("/generate", {"text": CUT}),
    ],
)
async def test_a_lone_surrogate_is_replaced_in_every_protocol(path, body):
    assert MENDED in repr(await prompt_for(path, body))


async def test_a_call_in_which_the_model_wrote_a_lone_surrogate_keeps_its_input():
    call = CallDelta(0, "read", json.dumps({"path": CUT}))
    script = [ACCEPTED, [Delta(0, [1], calls=[call], finish_reason="tool_calls")]]
    reply, _ = await post(MESSAGES, {"messages": user("Hi"), "max_tokens": 9}, script)
    assert reply.json()["content"][0]["input"] == {"path": MENDED}


async def test_a_thread_takes_replayed_reasoning_and_broken_output(answer_from_store):
    async with running_ingress(THOUGHT_AND_CALL, GREETING) as ingress:
        ingress.control.answer = answer_from_store
        threads, thread, new_run = await start_conversation(ingress)
        earlier = with_answer({"type": "thinking", "thinking": "Hmm"})
        await threads.messages.create(thread.id, role="assistant", **earlier)
        *_, waiting = [event async for event in await threads.runs.create(**new_run, stream=True)]
        (call,) = waiting.data.required_action.submit_tool_outputs.tool_calls
        body = {"tool_outputs": [{"tool_call_id": call.id, "output": CUT}], "stream": True}
        path = f"/v1/threads/{thread.id}/runs/{waiting.data.id}/submit_tool_outputs"
        await ingress.http.post(path, content=json.dumps(body), headers=USER)
    history = ingress.model.requests[1].prompts[0].messages
    assert [message["content"] for message in history[2:]] == ["Yes", MENDED]


@pytest.mark.parametrize("path", CHAT_ROUTES)
async def test_media_from_a_tool_becomes_a_note(path):
    result = [
        {"type": "text", "text": "Found:"},
        {"type": "file", "file": {"file_data": "data:application/pdf;base64,AAAA"}},
        {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}},
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
    ]
    chat = await prompt_for(path, {"messages": tool_loop(result)})
    text = chat.messages[2]["content"]
    assert text.startswith("Found:\n[Content of the type 'file' was left out")
    assert text.count("was left out") == 3
    assert "AAAA" not in text


@pytest.mark.parametrize("part_type", ["file", "input_audio", "thinking"])
async def test_what_a_user_attaches_is_still_refused(part_type):
    reply, _ = await post(CHAT, {"messages": user([{"type": part_type}])})
    assert reply.json()["error"]["param"] == "messages[0].content[0].type"
