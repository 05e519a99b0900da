"""Anthropic's Messages as coding agents use them: every block that they replay, and their tools."""

import re

import pytest

from deployments.contracts.events import Tokenized
from deployments.contracts.failures import RequestError
from deployments.ingress.api.anthropic.body import MessagesBody
from deployments.ingress.api.anthropic.errors import anthropic_error
from deployments.ingress.http.body import validate
from deployments.ingress.http.images import count_images
from tests.ingress.api.scripts import CITY_SCHEMA, GREETING, post
from tests.support.replies import FakeModel
from tests.support.wire import MESSAGES, user


def text(words):
    return {"type": "text", "text": words}


def assistant(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def result(content):
    return {"type": "tool_result", "tool_use_id": "1", "content": content}


def tool(name, **fields):
    return {"name": name, "input_schema": CITY_SCHEMA} | fields


CALL = {"type": "tool_use", "id": "1", "name": "read", "input": {}}
PDF = {"type": "document", "source": {"type": "base64", "data": "AAAA"}}
IMAGE = {"type": "image", "source": {"type": "base64", "data": "AAAA"}}
STORED_IMAGE = {"type": "image", "source": {"type": "file", "file_id": "file_1"}}
AUDIO = {"type": "audio", "data": "AAAA"}
PAGE = {"type": "document", "source": {"type": "text", "data": "Rain"}}
FUTURE = {"type": "hologram", "id": 7, "name": ["a"], "input": "b", "text": {}, "is_error": "c"}


def request_for(messages, **fields):
    return validate({"messages": messages, "max_tokens": 9} | fields, MessagesBody).to_request()


def chat_for(messages, **fields):
    return request_for(messages, **fields).prompts[0]


def turns(messages, **fields):
    return [(each["role"], each["content"]) for each in chat_for(messages, **fields).messages]


def offered(messages, tools, **fields):
    return [each.name for each in chat_for(messages, tools=tools, **fields).tools]


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        (
            {"type": "search_result", "title": "Oslo", "source": "wiki", "content": [text("Rain")]},
            "title: Oslo\nsource: wiki\nRain",
        ),
        (
            {"type": "document", "source": {"type": "content", "content": [text("A"), text("B")]}},
            "A\nB",
        ),
        ({"type": "document", "source": {"type": "content", "content": "Rain"}}, "Rain"),
        (PAGE | {"title": "Oslo", "context": "Today"}, "title: Oslo\ncontext: Today\nRain"),
        ({"type": "tool_reference", "tool_name": "grep"}, "The tool grep is now available."),
        (FUTURE, "[Content of the type 'hologram' was left out: this model cannot read it.]"),
    ],
)
def test_a_blocks_text_reaches_the_model_from_a_user_and_from_a_tool(block, expected):
    assert turns(user([block])) == [("user", expected)]
    assert turns(user([result([block])])) == [("tool", expected)]


def test_an_image_within_a_document_is_an_image():
    document = {"type": "document", "source": {"type": "content", "content": [IMAGE]}}
    assert count_images(chat_for(user([document]))) == 1


@pytest.mark.parametrize("media", [PDF, STORED_IMAGE, AUDIO])
def test_media_is_a_note_from_a_tool_and_refused_from_a_user(media):
    ((_, note),) = turns(user([result([media])]))
    assert "was left out" in note
    with pytest.raises(RequestError, match=re.escape("messages[0].content[0]")):
        turns(user([media]))


def test_media_beside_a_result_belongs_to_that_result():
    content = [result("Read"), PDF, IMAGE, text("Go on")]
    (_, returned), question = turns(user(content))
    assert returned.startswith("Read\n[A document was left out")
    assert "AAAA" in returned
    assert question == ("user", "Go on")


@pytest.mark.parametrize(
    ("kind", "content", "expected"),
    [
        (
            "web_search",
            [{"type": "web_search_result", "title": "Oslo", "url": "u", "encrypted_content": "x"}],
            "title: Oslo\nurl: u",
        ),
        ("web_search", {"type": "error", "error_code": "unavailable"}, "error_code: unavailable"),
        ("web_fetch", {"type": "web_fetch_result", "url": "u", "content": PAGE}, "url: u\nRain"),
        (
            "web_fetch",
            {"type": "web_fetch_result", "content": PDF},
            "[A document was left out: this model cannot read it.]",
        ),
        (
            "bash_code_execution",
            {"type": "result", "stdout": "4", "stderr": "", "return_code": 0, "content": []},
            "stdout: 4\nreturn_code: 0",
        ),
        ("advisor", {"type": "advisor_result", "text": "Wait"}, "Wait"),
        ("mcp", [text("Rain")], "Rain"),
    ],
)
def test_a_tool_that_anthropic_ran_becomes_a_call_and_its_result(kind, content, expected):
    use_type = "mcp_tool_use" if kind == "mcp" else "server_tool_use"
    use = {"type": use_type, "id": "s", "name": kind, "input": {"query": "Oslo"}}
    outcome = {"type": f"{kind}_tool_result", "tool_use_id": "s", "content": content}
    messages = [*user("Hi"), assistant(text("Looking"), use, CALL, outcome, text("Found"))]
    _, looking, returned, found = chat_for(messages).messages
    assert looking["content"] == "Looking"
    assert [call["function"] for call in looking["tool_calls"]] == [
        {"name": kind, "arguments": {"query": "Oslo"}}
    ]
    assert returned == {"role": "tool", "tool_call_id": "s", "content": expected}
    assert (found["content"], [call["id"] for call in found["tool_calls"]]) == ("Found", ["1"])


def test_a_reply_keeps_its_reasoning_and_loses_what_no_model_can_read():
    reply = assistant(
        {"type": "thinking", "thinking": "Hmm", "signature": "s"},
        {"type": "redacted_thinking", "data": "x"},
        {"type": "server_tool_use", "id": "unanswered", "name": "web_search", "input": {}},
        {"type": "fallback", "to": {"model": "other"}},
        {"type": "compaction", "content": None},
        FUTURE,
        text("Yes"),
    )
    _, replayed, _ = chat_for([*user("Hi"), reply, *user("So?")]).messages
    assert replayed == {"role": "assistant", "content": "Yes", "reasoning_content": "Hmm"}


def test_a_compaction_stands_for_all_before_it():
    compacted = assistant({"type": "compaction", "content": "We met."}, text("Yes"))
    assert turns([*user("Old"), compacted, *user("So?")], system="Be brief.") == [
        ("system", "Be brief."),
        ("user", "This is a summary of the conversation so far:\n\nWe met."),
        ("assistant", "Yes"),
        ("user", "So?"),
    ]


def test_system_messages_stay_in_place_until_they_are_cleared():
    messages = [
        *user("One"),
        {"role": "system", "content": "Kept"},
        {"role": "system", "content": "Cleared", "clear_at": "next_user_message"},
        {"role": "system", "output_config": {"effort": "low"}},
        *user("Two"),
        {"role": "system", "content": "Current", "clear_at": "next_user_message"},
    ]
    chat = chat_for(messages, output_config={"effort": "max"})
    assert [message["content"] for message in chat.messages] == ["One", "Kept", "Two", "Current"]
    assert chat.template_kwargs["reasoning_effort"] == "low"


def test_only_the_billing_line_is_dropped_from_a_system_prompt_in_one_piece():
    system = "x-anthropic-billing-header: cc_version=2; cch=1;\n\nBe brief."
    assert turns(user("Hi"), system=system)[0] == ("system", "Be brief.")


def test_a_deferred_tool_is_offered_once_it_is_found_called_or_forced():
    tools = [tool("search"), tool("read", defer_loading=True), tool("grep", defer_loading=True)]
    found = user([result([{"type": "tool_reference", "tool_name": "grep"}])])
    forced = {"type": "tool", "name": "read"}
    assert offered(user("Hi"), tools) == ["search"]
    assert offered(found, tools) == ["search", "grep"]
    assert offered([assistant(CALL)], tools) == ["search", "read"]
    assert offered(user("Hi"), tools, tool_choice=forced) == ["search", "read"]


def test_deferred_tools_are_all_offered_if_the_model_could_not_find_them():
    hosted_search = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
    deferred = tool("grep", defer_loading=True)
    assert offered(user("Hi"), [hosted_search, tool("read"), deferred]) == ["read", "grep"]
    assert offered(user("Hi"), [deferred]) == ["grep"]


def test_messages_add_and_remove_tools():
    changes = [
        {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "read"}},
        {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "grep"}},
        {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool("new")}},
        {"type": "tool_addition", "tool": {"type": "mcp_toolset_reference", "server_name": "s"}},
        {"type": "tool_removal", "tool": {"type": "mcp_tool_reference", "name": "grep"}},
    ]
    tools = [tool("read"), tool("grep", defer_loading=True)]
    in_place = [*user("Hi"), {"role": "system", "content": changes}]
    compacted = [assistant({"type": "compaction", "content": "We met.", "tool_changes": changes})]
    assert offered(in_place, tools) == offered(compacted, tools) == ["grep", "new"]
    assert turns(in_place) == [("user", "Hi")]


def test_added_tools_count_towards_the_limit():
    definitions = [{"definition": tool(f"t{number}")} for number in range(513)]
    additions = [{"type": "tool_addition", "tool": each} for each in definitions]
    with pytest.raises(RequestError, match="513 tools"):
        chat_for([*user("Hi"), {"role": "system", "content": additions}])


def test_a_result_that_is_not_made_of_blocks_is_noted_once():
    ((_, returned),) = turns(user([result([text("Rain"), 1, 2])]))
    assert returned.startswith("Rain\n[Content that is not in a block")
    assert returned.count("was left out") == 1


def test_a_schema_is_enforced_under_its_earlier_name():
    output_format = {"type": "json_schema", "schema": CITY_SCHEMA}
    assert request_for(user("Hi"), output_format=output_format).constraint.value == CITY_SCHEMA


@pytest.mark.parametrize(
    "fields",
    [
        {"thread": {"type": "continue", "previous_message_id": "msg_1"}},
        {"compaction": {"type": "summarize"}},
    ],
)
def test_what_would_get_a_wrong_answer_is_refused(fields):
    with pytest.raises(RequestError, match="is not supported"):
        request_for(user("Hi"), **fields)


def test_an_overlong_prompt_is_refused_with_the_numbers_that_agents_compact_by():
    model = FakeModel(context=64)
    request = request_for(user("word " * 100))
    with pytest.raises(RequestError) as refusal:
        model.plans(request)
    tokens = len(model.encode(request.prompts[0]))
    message = anthropic_error(refusal.value.failure)["error"]["message"]
    assert message == f"prompt is too long: {tokens} tokens > 63 maximum"


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("route", "script"), [("", GREETING), ("/count_tokens", [Tokenized([1], [], 100)])]
)
async def test_claude_codes_settings_are_served(route, script):
    body = {
        "messages": user([text("Hi") | {"cache_control": {"type": "ephemeral", "ttl": "1h"}}]),
        "max_tokens": 128_000,
        "thinking": {"type": "adaptive", "display": "omitted"},
        "output_config": {"effort": "xhigh", "task_budget": {"type": "tokens", "total": 9}},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "metadata": {"user_id": "{}"},
        "tools": [
            tool("read", eager_input_streaming=True),
            {"type": "web_search_20250305", "name": "web_search"},
            {"type": "mcp_toolset", "mcp_server_name": "s"},
        ],
    }
    reply, _ = await post(f"{MESSAGES}{route}?beta=true", body, script)
    assert reply.status_code == 200
