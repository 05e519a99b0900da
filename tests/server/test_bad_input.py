import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deployments.ingress.api.anthropic.body import MessagesBody
from deployments.ingress.api.openai.chat import ChatBody
from deployments.ingress.api.openai.completions import CompletionBody
from deployments.ingress.api.responses.body import ResponseBody
from tests.support.wire import CHAT, COMPLETIONS, MESSAGES, RESPONSES, error_of, user

JSON = {"content-type": "application/json"}
GOOD = {
    CHAT: {"model": "scripted", "messages": user("Hi"), "max_tokens": 1},
    COMPLETIONS: {"model": "scripted", "prompt": "Now start", "max_tokens": 1},
    RESPONSES: {"model": "scripted", "input": "Hi", "max_output_tokens": 1, "store": False},
    "/tokenize": {"prompt": "Hi"},
    "/detokenize": {"tokens": [5]},
}
IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}
BAD_ANYWHERE = [
    ("temperature", -1), ("temperature", "hot"), ("temperature", True),
    ("top_p", 1.5), ("top_k", -2), ("min_p", 2), ("n", 0), ("n", 129),
    ("max_tokens", -2), ("max_tokens", 1.5), ("max_tokens", 51), ("max_tokens", 10**30),
    ("min_tokens", 2), ("seed", 2**70), ("frequency_penalty", 3), ("repetition_penalty", 0),
    ("model", 5), ("stop", ["a"] * 65), ("stop", {"a": 1}), ("stop_token_ids", [49152]),
    ("logit_bias", {"-1": 1}), ("logit_bias", {"99999999999999999999": 1}), ("logit_bias", [1]),
    ("stream", "maybe"), ("stream_options", 3), ("generation_config", "{"),
    ("truncation", "left"), ("truncate_prompt_tokens", 0),
    ("regex", "(a"), ("choice", []), ("grammar", "start: nothing"), ("guided_json", "{"),
]  # fmt: skip
BAD_FIELDS = [
    *((path, {name: value}, name) for path in (CHAT, COMPLETIONS) for name, value in BAD_ANYWHERE),
    (CHAT, {"max_completion_tokens": 2}, "max_tokens"),
    (CHAT, {"max_tokens": None, "max_completion_tokens": 51}, "max_completion_tokens"),
    (CHAT, {"messages": None}, "messages"),
    (CHAT, {"messages": []}, "messages"),
    (CHAT, {"messages": ["Hi"]}, "messages[0]"),
    (CHAT, {"messages": user("Hi") * 10_001}, "messages"),
    (CHAT, {"messages": [{"role": "wizard", "content": "Hi"}]}, "messages[0].role"),
    (CHAT, {"messages": user(None)}, "messages[0].content"),
    (CHAT, {"messages": user(5)}, "messages[0].content"),
    (CHAT, {"messages": user([IMAGE])}, "messages[0].content[0]"),
    (CHAT, {"messages": user([{"type": "input_audio"}])}, "messages[0].content[0].type"),
    (CHAT, {"messages": user([{"type": "text"}])}, "messages[0].content[0].text"),
    (CHAT, {"top_logprobs": 2}, "top_logprobs"),
    (CHAT, {"logprobs": True, "top_logprobs": 21}, "top_logprobs"),
    (CHAT, {"functions": [{"name": "f"}]}, "functions"),
    (CHAT, {"tools": [{"function": {"name": "a b"}}]}, "tools[0].function.name"),
    (CHAT, {"tools": [{"function": {"name": "f"}}] * 2}, "tools"),
    (
        CHAT,
        {"tools": [{"function": {"name": "f", "parameters": {"type": "array"}}}]},
        "tools[0].function.parameters",
    ),
    (CHAT, {"tool_choice": "required"}, "tool_choice"),
    (CHAT, {"tool_choice": {"type": "function", "function": {"name": "f"}}}, "tool_choice"),
    (CHAT, {"tool_choice": {"type": "function"}}, "tool_choice.function"),
    (CHAT, {"response_format": {"type": "json_schema"}}, "response_format.json_schema.schema"),
    (CHAT, {"response_format": {"type": "xml"}}, "response_format.type"),
    (CHAT, {"response_format": {"type": "json_object"}, "regex": "a"}, "regex"),
    (CHAT, {"reasoning_effort": "utmost"}, "reasoning_effort"),
    (CHAT, {"chat_template_kwargs": {"chat_template": "{{ 1 }}"}}, "chat_template_kwargs"),
    (CHAT, {"modalities": ["audio"]}, "modalities"),
    (CHAT, {"generation_config": {"num_beams": 4}}, "generation_config.num_beams"),
    (COMPLETIONS, {"prompt": None}, "prompt"),
    (COMPLETIONS, {"prompt": [5, "a"]}, "prompt"),
    (COMPLETIONS, {"prompt": [True]}, "prompt"),
    (COMPLETIONS, {"prompt": []}, "prompt"),
    (COMPLETIONS, {"prompt": [10**4000]}, "prompt"),
    (CHAT, {"prediction": {"type": "content", "content": "a"}}, "prediction"),
    ("/tokenize", {"prompt": "a " * 2**20 + "b"}, "prompt"),
    (COMPLETIONS, {"prompt": [[5], [49152]]}, "prompt"),
    (COMPLETIONS, {"prompt": [-1]}, "prompt"),
    (COMPLETIONS, {"prompt": ["a"] * 2049}, "prompt"),
    (COMPLETIONS, {"prompt": "word " * 1_000_000}, "prompt"),
    (COMPLETIONS, {"prompt": ["a"] * 100, "n": 100}, "n"),
    (COMPLETIONS, {"suffix": "end"}, "suffix"),
    (COMPLETIONS, {"best_of": 3}, "best_of"),
    (COMPLETIONS, {"logit_bias": {"5": 101}}, "logit_bias.5"),
    ("/tokenize", {"prompt": None}, "prompt"),
    (RESPONSES, {"input": None}, "input"),
    (RESPONSES, {"input": "word " * 200}, "input"),
    (RESPONSES, {"input": [{"type": "wish"}]}, "input"),
    (RESPONSES, {"input": [{"type": 5}]}, "input[0].type"),
    (RESPONSES, {"input": [{"type": "function_call", "name": "f"}]}, "input[0].call_id"),
    (
        RESPONSES,
        {"input": [{"type": "function_call_output", "call_id": "a", "output": 5}]},
        "input[0].output",
    ),
    (RESPONSES, {"input": [{"id": "msg_\0"}]}, "input[0].id"),
    (RESPONSES, {"input": user([{"type": "input_file"}])}, "input[0].content[0].type"),
    (RESPONSES, {"tools": [{"type": "function"}]}, "tools[0].name"),
    (
        RESPONSES,
        {"tools": [{"type": "web_search"}], "tool_choice": {"type": "web_search"}},
        "tool_choice",
    ),
    (RESPONSES, {"tools": [{"type": "web_search"}], "tool_choice": "required"}, "tool_choice"),
    (RESPONSES, {"text": {"format": {"type": "json_schema"}}}, "text.format.schema"),
    (RESPONSES, {"max_output_tokens": 51, "background": True, "store": True}, "max_output_tokens"),
    (RESPONSES, {"background": True}, "store"),
    (RESPONSES, {"conversation": "conv_1"}, "conversation"),
    ("/detokenize", {"tokens": [2**40]}, "tokens"),
    ("/detokenize", {"tokens": ["a"]}, "tokens[0]"),
]


@pytest.mark.parametrize(("path", "change", "param"), BAD_FIELDS, ids=lambda value: str(value)[:40])
def test_a_bad_field_is_named_before_any_frame(server, path, change, param):
    error = error_of(server.http.post(path, json=GOOD[path] | {"stream": True} | change), 400)
    assert (error["type"], error["param"]) == ("invalid_request_error", param)
    assert len(error["message"]) < 300


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "not valid JSON"),
        (b'{"prompt": "a",}', "line 1"),
        (b"[]", "JSON object"),
        (b'{"prompt": "caf\xe9"}', "not UTF-8"),
        (b'{"prompt": "\\ud83"}', "not valid JSON"),
        (b'{"prompt": "a", "temperature": NaN}', "not valid JSON"),
        (b'{"prompt": "a", "guided_json": {"maximum": 1e999}}', "too large"),
        (b'{"prompt": "a", "x": ' + b"[" * 201 + b"]" * 201 + b"}", "200 levels"),
        (b'{"x": ' + b"[" * 1_000_000, "100000 objects and arrays"),
        (b'{"x": [' + b"[]," * 100_000 + b"0]}", "100000 objects and arrays"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_body_that_is_not_a_json_object(server, body, words):
    assert (
        words in error_of(server.http.post(COMPLETIONS, content=body, headers=JSON), 400)["message"]
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_body_as_windows_saves_it_is_ordinary(server, encoding):
    text = json.dumps(GOOD[COMPLETIONS] | {"max_tokens": "2"}, indent=2).replace("\n", "\r\n")
    headers = {"content-type": "Application/JSON; charset=utf-8"}
    reply = server.http.post(COMPLETIONS, content=text.encode(encoding), headers=headers)
    assert reply.json()["choices"][0]["text"] == " red green"


def test_brackets_inside_text_count_for_nothing(server):
    assert (
        server.http.post(
            COMPLETIONS, json=GOOD[COMPLETIONS] | {"user": '\\"[{' * 100_000}
        ).status_code
        == 200
    )


@pytest.mark.parametrize("declared", [True, False])
def test_a_body_past_the_limit(server, declared):
    parts = [b" " * 2**20] * 9
    reply = server.http.post(
        COMPLETIONS, content=b"".join(parts) if declared else iter(parts), headers=JSON
    )
    assert "8 MiB" in error_of(reply, 413)["message"]


@pytest.mark.parametrize("path", GOOD)
def test_wrong_media_type_method_and_model(server, path):
    assert (
        "application/json"
        in error_of(server.http.post(path, data={"prompt": "Hi"}), 415)["message"]
    )
    wrong_method = server.http.get(path)
    assert (error_of(wrong_method, 405)["code"], wrong_method.headers["allow"]) == (
        "method_not_allowed",
        "POST",
    )
    assert (
        error_of(server.http.post(path, json=GOOD[path] | {"model": "nope"}), 404)["code"]
        == "model_not_found"
    )


def test_health_routes_take_head_and_unknown_routes_get_the_envelope(server):
    for path in ("/health", "/ready"):
        assert (server.http.head(path).status_code, server.http.head(path).content) == (200, b"")
        assert server.http.post(path).headers["allow"] == "GET, HEAD"
    assert error_of(server.http.get("/v1/nope"), 404)["code"] == "unknown_url"


scalars = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text()
)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
)


@pytest.mark.parametrize(
    ("path", "schema"),
    [
        (CHAT, ChatBody),
        (COMPLETIONS, CompletionBody),
        (RESPONSES, ResponseBody),
        (MESSAGES, MessagesBody),
    ],
)
@settings(max_examples=200)
@given(data=st.data())
def test_no_value_in_any_field_is_a_server_error(server, path, schema, data):
    change = data.draw(
        st.dictionaries(st.sampled_from(list(schema.model_fields)), values, min_size=1, max_size=2)
    )
    reply = server.http.post(path, json=GOOD.get(path, GOOD[CHAT]) | change | {"model": "scripted"})
    assert reply.status_code in (
        (200, 400, 404) if "previous_response_id" in change else (200, 400)
    ), reply.text
    assert "server_error" not in reply.text
