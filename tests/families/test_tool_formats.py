"""A model with a real chat template makes its calls, in its own syntax, for every protocol."""

import json
from itertools import pairwise

import anthropic
import httpx
import openai
import pytest

from deployments.contracts.requests import Chat, Tool
from tests.families.hosts import behind_an_ingress, on_ray
from tests.support import agent, models
from tests.support.replies import FakeModel
from tests.support.templates import (
    QUESTION,
    REAL,
    THINKING,
    source_of,
    tokenizer_for,
    written_by,
)
from tests.support.wire import CHAT

pytestmark = pytest.mark.anyio

FAMILIES = [name for name, template in REAL.items() if template.most_calls]
# These have tags, JSON with an id, channels, and tags that show each value's type.
USUALLY_ON_RAY = [
    "GLM-4.7-Flash",
    "Mistral-Small-3.2-24B-Instruct-2506",
    "openai-gpt-oss-120b",
    "deepseek-ai-DeepSeek-V4",
]
BEHIND_AN_INGRESS = [
    "ByteDance-Seed-OSS",
    "CohereForAI-c4ai-command-r7b-12-2024-tool_use",
    "google-gemma-4-31B-it",
    "moonshotai-Kimi-K2",
]
ARGUMENTS = {"city": 'The "old" town'}
TOOL = Tool(**agent.WEATHER)
ASK = {"model": "m", "temperature": 0, "extra_body": {"chat_template_kwargs": THINKING}}


def save_writer_of(pieces, name, folder):
    """Saves a model that writes these tokens after the template's prompt."""
    words = tokenizer_for(source_of(name), more_tokens=pieces)
    prompt = FakeModel(words=words).encode(Chat([QUESTION], template_kwargs=THINKING))
    script = [prompt[-1], *words.convert_tokens_to_ids(pieces)]
    models.save_scripted(folder, words, [script], context=4096)


def save_caller(name, folder):
    """Returns the reasoning that the model writes before its call."""
    reasoning = "Ask the sky." if REAL[name].reasoning_field else ""
    text = written_by(name, [TOOL], [(TOOL.name, ARGUMENTS)], reasoning=reasoning)
    # Where a grammar leaves no choice, it wants the usual tokens. So the cuts fall in free text.
    words = ("sky", "old", "town") if reasoning else ("old", "town")
    edges = [0, *(text.index(word) + 2 for word in words), len(text)]
    save_writer_of([text[start:end] for start, end in pairwise(edges)], name, folder)
    return reasoning


async def assert_calls_in_every_protocol(http, reasoning):
    async def through(request):
        reply = await http.request(
            request.method, request.url.path, json=json.loads(request.content)
        )
        content_type = {"content-type": reply.headers["content-type"]}
        return httpx.Response(reply.status_code, headers=content_type, content=reply.content)

    options = {"api_key": "unused", "max_retries": 0, "base_url": "http://127.0.0.1/v1"}
    transport = httpx.AsyncClient(transport=httpx.MockTransport(through))
    client = openai.AsyncOpenAI(**options, http_client=transport)
    tools = [{"type": "function", "function": agent.WEATHER | {"strict": True}}]
    async with client.chat.completions.stream(**ASK, messages=[QUESTION], tools=tools) as stream:
        streamed = await stream.get_final_completion()
    whole = await client.chat.completions.create(**ASK, messages=[QUESTION], tools=tools)
    for (choice,) in (streamed.choices, whole.choices):
        (call,) = choice.message.tool_calls
        assert (call.function.name, json.loads(call.function.arguments)) == (TOOL.name, ARGUMENTS)
        assert (choice.message.content or "", choice.finish_reason) == ("", "tool_calls")
        assert getattr(choice.message, "reasoning_content", "") == reasoning

    result = {"role": "tool", "tool_call_id": call.id, "content": "Sunny"}
    history = [QUESTION, whole.choices[0].message.model_dump(), result]
    await client.chat.completions.create(**ASK, messages=history, tools=tools, max_tokens=1)

    response = await client.responses.create(
        model="m",
        temperature=0,
        input=[QUESTION],
        tools=[{"type": "function", **agent.WEATHER}],
        reasoning={"effort": "high"},
    )
    assert json.loads(response.output[-1].arguments) == ARGUMENTS

    body = {
        "model": "m",
        "temperature": 0,
        "max_tokens": 50,
        "messages": [QUESTION],
        "thinking": {"type": "adaptive"},
        "tools": [{"name": TOOL.name, "input_schema": TOOL.parameters}],
    }
    reply = await http.post("/v1/messages", json=body)
    assert anthropic.types.Message.model_validate(reply.json()).content[-1].input == ARGUMENTS


@pytest.mark.parametrize("name", BEHIND_AN_INGRESS)
async def test_a_template_behind_an_ingress(tmp_path, name):
    reasoning = save_caller(name, tmp_path)
    async with behind_an_ingress(tmp_path) as (http, _):
        await assert_calls_in_every_protocol(http, reasoning)


async def test_a_template_on_ray(server, tmp_path, name_on_ray):
    reasoning = save_caller(name_on_ray, tmp_path)
    async with on_ray(server, tmp_path) as (http, listed):
        assert listed["tool_format"] == REAL[name_on_ray].tool_format
        await assert_calls_in_every_protocol(http, reasoning)


async def test_an_end_of_turn_that_only_the_template_knows(tmp_path):
    llama = "meta-llama-Llama-3.3-70B-Instruct"
    save_writer_of(["Quite so.", "<|eot_id|>", " On and on"], llama, tmp_path)
    async with behind_an_ingress(tmp_path) as (http, _):
        reply = await http.post(CHAT, json={"messages": [QUESTION], "temperature": 0})
    assert reply.json()["choices"][0]["message"]["content"] == "Quite so."
