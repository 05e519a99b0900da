"""Chat completions and completions: from a body to a request, and from deltas to a reply."""

import math

import pytest
from openai.types.chat import ChatCompletion

from deployments.contracts.events import Candidate, Delta, TokenLogprobs
from deployments.contracts.requests import Text, Tool
from tests.ingress.api.scripts import (
    BROKEN_OFF,
    CITY_SCHEMA,
    GREETING,
    THOUGHT_AND_CALL,
    WEATHER,
    post,
)
from tests.support.ingress import ACCEPTED
from tests.support.wire import CHAT, COMPLETIONS, error_of, fold, frames, user

pytestmark = pytest.mark.anyio

HI = {"messages": user("Hi")}


async def test_a_chat_becomes_a_request():
    body = HI | {
        "max_completion_tokens": 9,
        "temperature": 0.5,
        "stop": "END",
        "seed": 3,
        "logit_bias": {"7": -1},
        "tools": [{"type": "function", "function": WEATHER}],
        "tool_choice": "required",
        "parallel_tool_calls": False,
    }
    _, (request,) = await post(CHAT, body, THOUGHT_AND_CALL)
    (chat,) = request.prompts
    assert chat.messages == user("Hi")
    assert chat.tools == (Tool("weather", "Today's weather.", CITY_SCHEMA),)
    assert (chat.tool_choice.mode, chat.tool_choice.parallel) == ("required", False)
    sampling = request.sampling
    assert (sampling.max_tokens, sampling.temperature, sampling.seed) == (9, 0.5, 3)
    assert (sampling.stop, sampling.logit_bias) == (("END",), {7: -1})
    assert sampling.top_p is None, "a setting that is left out is the model's to choose"


async def test_reasoning_and_a_call_become_one_message():
    reply, _ = await post(CHAT, HI, THOUGHT_AND_CALL)
    completion = ChatCompletion.model_validate(reply.json(), strict=True)
    (choice,) = completion.choices
    assert choice.finish_reason == "tool_calls"
    assert (choice.message.content, choice.message.reasoning_content) == (None, "Look it up.")
    (call,) = choice.message.tool_calls
    assert (call.function.name, call.function.arguments) == ("weather", '{"city":"Oslo"}')
    assert completion.usage.total_tokens == 6
    assert completion.usage.completion_tokens_details.reasoning_tokens == 1


@pytest.mark.parametrize(
    ("path", "body", "script"),
    [(CHAT, HI, GREETING), (CHAT, HI, THOUGHT_AND_CALL), (COMPLETIONS, {"prompt": "Hi"}, GREETING)],
)
async def test_a_stream_adds_up_to_the_whole_reply(path, body, script):
    whole, _ = await post(path, body, script)
    streaming = {"stream": True, "stream_options": {"include_usage": True}}
    stream, _ = await post(path, body | streaming, script)
    *chunks, last = frames(stream.text)
    assert fold(chunks) == whole.json()["choices"]
    assert last["usage"] == whole.json()["usage"]


async def test_a_failure_in_a_stream_is_its_last_frame():
    reply, _ = await post(CHAT, HI | {"stream": True}, BROKEN_OFF)
    first, last = frames(reply.text)
    assert first["choices"][0]["delta"] == {"role": "assistant", "content": "Hel"}
    assert last["error"]["code"] == "generation_failed"


@pytest.mark.parametrize(
    ("given", "prompts"),
    [("a", [Text("a")]), ([1, 2], [[1, 2]]), (["a", [1]], [Text("a"), [1]])],
)
async def test_each_form_of_prompt(given, prompts):
    endings = [Delta(index, finish_reason="stop") for index in range(len(prompts))]
    _, (request,) = await post(COMPLETIONS, {"prompt": given}, [ACCEPTED, endings])
    assert request.prompts == prompts


async def test_logprobs_spell_out_what_json_cannot_hold():
    half_a_character = Candidate(1, b"\xe9", -math.inf)
    logprobs = [TokenLogprobs(half_a_character, [(2, b"b", -0.25)], text_offset=4)]
    script = [ACCEPTED, [Delta(0, [1], "", logprobs, finish_reason="length")]]
    reply, _ = await post(COMPLETIONS, {"prompt": "a", "logprobs": 1}, script)
    assert reply.json()["choices"][0]["logprobs"] == {
        "tokens": ["bytes:\\xe9"],
        "token_logprobs": [-9999],
        "top_logprobs": [{"b": -0.25, "bytes:\\xe9": -9999}],
        "text_offset": [4],
    }


@pytest.mark.parametrize(
    ("path", "body", "param"),
    [
        (CHAT, {}, "messages"),
        (CHAT, HI | {"top_logprobs": 2}, "top_logprobs"),
        (CHAT, HI | {"modalities": ["audio"]}, "modalities"),
        (COMPLETIONS, {"prompt": [True]}, "prompt"),
        (COMPLETIONS, {"prompt": [1], "suffix": "b"}, "suffix"),
        (COMPLETIONS, {"prompt": "a", "suffix": "b", "echo": True}, "suffix"),
        (COMPLETIONS, {"prompt": ["a"] * 17, "n": 128}, "n"),
    ],
)
async def test_a_mistake_names_its_field_and_reaches_no_model(path, body, param):
    reply, requests = await post(path, body)
    assert error_of(reply, 400)["param"] == param
    assert requests == []
