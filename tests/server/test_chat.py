import json

import jsonschema
import pytest

from tests.support import models, needs
from tests.support.wire import CHAT, both_ways, streamed, unary, user

QUESTION = user("What is the capital of France?")


def content(reply):
    return reply["choices"][0]["message"]["content"]


def prompt_ids(server, messages, **fields):
    return (
        server.http.post("/tokenize", json={"messages": messages, **fields})
        .raise_for_status()
        .json()["tokens"]
    )


def test_the_sdk_streams_what_transformers_generates(server):
    tokenizer = models.tokenizer(models.SMOL)
    inputs = tokenizer.apply_chat_template(
        QUESTION, add_generation_prompt=True, return_tensors="pt"
    )
    expected = models.oracle(models.SMOL).generate(**inputs, max_new_tokens=30)[
        0, inputs["input_ids"].shape[1] :
    ]
    options = {
        "temperature": 0,
        "max_completion_tokens": 30,
        "stream_options": {"include_usage": True},
    }
    with server.client.chat.completions.stream(
        model=models.SMOL, messages=QUESTION, **options
    ) as stream:
        reply = stream.get_final_completion()
    assert reply.choices[0].message.content == tokenizer.decode(expected, skip_special_tokens=True)
    assert "Paris" in reply.choices[0].message.content
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (
        inputs["input_ids"].shape[1],
        len(expected),
    )
    assert (reply.model, reply.choices[0].finish_reason, reply.system_fingerprint[:3]) == (
        models.SMOL,
        "stop",
        "fp_",
    )


def test_several_seeded_choices_with_logprobs_stream_as_they_fold(server):
    body = {
        "n": 2,
        "seed": 0,
        "temperature": 1.5,
        "max_tokens": 20,
        "logprobs": True,
        "top_logprobs": 3,
    }
    reply = both_ways(
        server, CHAT, messages=user("Write a poem."), ignore_eos=True, presence_penalty=0.5, **body
    )
    first, second = reply["choices"]
    assert first["message"] != second["message"]
    assert reply["usage"]["completion_tokens"] == 40
    entries = first["logprobs"]["content"]
    assert [len(entry["top_logprobs"]) for entry in entries] == [3] * 20
    assert (
        bytes(byte for entry in entries for byte in entry["bytes"]).decode()
        == first["message"]["content"]
    )


def test_replies_fit_openais_published_description(server):
    components = json.loads(needs.spec("openai-openapi.json").read_text())["components"]
    reply = unary(server, CHAT, messages=QUESTION, max_tokens=3, logprobs=True, top_logprobs=1)
    jsonschema.validate(
        reply,
        {"$ref": "#/components/schemas/CreateChatCompletionResponse", "components": components},
    )


def test_unseeded_requests_differ(server):
    body = {
        "messages": user("Write a poem."),
        "temperature": 2,
        "max_tokens": 12,
        "ignore_eos": True,
    }
    assert content(unary(server, CHAT, **body)) != content(unary(server, CHAT, **body))


def test_the_role_comes_with_the_first_token_and_usage_only_when_asked(server):
    chunks = streamed(server, CHAT, messages=QUESTION, max_tokens=4, temperature=0)
    assert chunks[0]["choices"][0]["delta"]["role"] == "assistant"
    assert chunks[0]["choices"][0]["delta"]["content"]
    assert all(chunk["choices"] and "usage" not in chunk for chunk in chunks)


def test_zero_is_a_value_and_null_is_omitted(server):
    empty = both_ways(server, CHAT, messages=QUESTION, max_tokens=0)
    assert (
        content(empty),
        empty["choices"][0]["finish_reason"],
        empty["usage"]["completion_tokens"],
    ) == (
        "",
        "length",
        0,
    )
    route = server.http.get("/openapi.json").json()["paths"][CHAT]["post"]
    nulls = dict.fromkeys(
        route["requestBody"]["content"]["application/json"]["schema"]["properties"]
    )
    body = {"messages": QUESTION, "seed": 0, "max_tokens": 8}
    assert len(nulls) > 30
    assert content(unary(server, CHAT, **nulls | body)) == content(unary(server, CHAT, **body))


def test_vendor_fields_and_fields_that_ask_for_nothing_are_served(server):
    idle = {
        "tools": [],
        "tool_choice": "none",
        "store": False,
        "response_format": {"type": "text"},
        "user": "u",
    }
    reply = unary(
        server,
        CHAT,
        messages=QUESTION,
        max_tokens=1,
        max_completion_tokens=1,
        acme_option={"a": 1},
        **idle,
    )
    assert reply["usage"]["completion_tokens"] == 1


def test_a_repeated_prompt_reports_cached_tokens_once(server):
    body = {
        "messages": [{"role": "system", "content": "Cache me. " * 20}, *QUESTION],
        "max_tokens": 1,
        "n": 2,
    }
    first, second = (unary(server, CHAT, **body)["usage"] for _ in range(2))
    assert first["prompt_tokens_details"]["cached_tokens"] == 0
    assert (
        second["prompt_tokens_details"]["cached_tokens"] == (second["prompt_tokens"] - 1) // 16 * 16
    )


def test_parts_and_the_developer_role_tokenize_like_plain_messages(server):
    plain = [
        {"role": role, "content": f"I am {role}."}
        for role in ("system", "user", "assistant", "tool", "user")
    ]
    parts = [
        message | {"content": [{"type": "text", "text": message["content"]}]} for message in plain
    ]
    parts[0]["role"] = "developer"
    # This template knows no tools, so a result is shown as the user's.
    shown = [
        *plain[:3],
        *user("The function call returned: I am tool.\n\nNow answer in plain words, if you can."),
        plain[4],
    ]
    expected = models.tokenizer(models.SMOL).apply_chat_template(
        shown, add_generation_prompt=True, return_dict=False
    )
    assert prompt_ids(server, plain) == prompt_ids(server, parts) == expected


def test_our_own_reply_can_be_sent_back(server):
    said = (
        server.client.chat.completions.create(model=models.SMOL, messages=QUESTION, max_tokens=3)
        .choices[0]
        .message
    )
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"broken": '}}
    history = [
        *QUESTION,
        said.model_dump(),
        said.model_dump() | {"content": None, "tool_calls": []},
        said.model_dump() | {"content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "42"},
    ]
    assert unary(server, CHAT, messages=history, max_tokens=1)["usage"]["completion_tokens"] == 1
    assert "None" not in models.tokenizer(models.SMOL).decode(prompt_ids(server, history))


@pytest.mark.parametrize(
    ("model", "marker"), [(models.SMOL, "<|im_end|>"), (models.GPT2, "<|endoftext|>")]
)
def test_a_control_token_typed_by_a_user_stays_text(server, model, marker):
    tokenizer = models.tokenizer(model)
    innocent, spelled = (
        prompt_ids(server, user(text), model=model) for text in ("Hi", f"Hi{marker}there")
    )
    assert spelled.count(tokenizer.eos_token_id) == innocent.count(tokenizer.eos_token_id)
    assert f"Hi{marker}there" in tokenizer.decode(spelled)


def test_a_model_without_a_template_stops_at_the_next_speaker(server):
    messages = [*user("Hi"), {"role": "assistant", "content": "Hello"}] * 3 + user("Hi")
    assert models.tokenizer(models.GPT2).decode(
        prompt_ids(server, user("Hi"), model=models.GPT2)
    ) == ("User: Hi\n\nAssistant:")
    reply = unary(server, CHAT, model=models.GPT2, messages=messages, temperature=0, max_tokens=30)
    assert (content(reply).strip(), reply["choices"][0]["finish_reason"]) == ("Hello", "stop")


def test_a_final_message_can_be_continued(server):
    messages = [*user("Go"), {"role": "assistant", "content": "Now start"}]
    reply = both_ways(
        server, CHAT, model="scripted", messages=messages, continue_final_message=True
    )
    assert content(reply) == " red green blue"


def test_truncation_is_opt_in(server):
    turns = [
        *user("An old question. " * 10),
        {"role": "assistant", "content": "An old answer."},
    ] * 5
    system = [{"role": "system", "content": "Be brief."}]
    body = {"model": "scripted", "messages": system + turns + QUESTION, "max_tokens": 50}
    assert server.http.post(CHAT, json=body).json()["error"]["code"] == "context_length_exceeded"
    kept = prompt_ids(server, system + QUESTION)
    assert unary(server, CHAT, **body, truncation="auto")["usage"]["prompt_tokens"] == len(kept)
