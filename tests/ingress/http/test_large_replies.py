"""A large reply must not hold the event loop, which every other key's stream needs.

The tests count the JSON that is encoded in one round of the loop, and so measure no time.
"""

import asyncio
from unittest import mock

import numpy as np
import pydantic_core
import pytest

from deployments.contracts.events import (
    Candidate,
    Delta,
    Encodings,
    PromptLogprobs,
    Tokenized,
    TokenLogprobs,
)
from deployments.ingress.http.large_replies import paced_writes
from tests.support.ingress import ACCEPTED, COMPLETION, USER, running_ingress
from tests.support.wire import CHAT, COMPLETIONS, frames, user

pytestmark = pytest.mark.anyio

MOST_CHARACTERS_A_ROUND = 200_000
TOKENS = 2000
ALTERNATIVES = tuple((number, b"token%d" % number, -1.2345678) for number in range(20))
LOGPROBS = [TokenLogprobs(Candidate(1, b"a", -0.5), ALTERNATIVES, 0)] * TOKENS
SCORED_PROMPT = [ACCEPTED, PromptLogprobs({0: LOGPROBS}), [Delta(0, finish_reason="length")]]
LONG_ANSWER = [ACCEPTED, [Delta(0, [1] * TOKENS, "a", LOGPROBS, finish_reason="length")]]
VECTORS = np.linspace(0, 1, 2048 * 32, dtype="<f4").reshape(2048, 32)
TOKEN_IDS = list(range(100_000))


async def post_and_count(path, body, script):
    """Returns the reply, and the most characters that one round of the loop encoded."""
    rounds = [0]
    encode = pydantic_core.to_json

    def counting_encode(value):
        text = encode(value)
        rounds[-1] += len(text)
        return text

    async def count_rounds():
        while True:
            await asyncio.sleep(0)
            rounds.append(0)

    async with running_ingress(script) as ingress:
        counter = asyncio.create_task(count_rounds())
        with mock.patch.object(pydantic_core, "to_json", counting_encode):
            reply = await ingress.http.post(path, json=body, headers=USER)
        counter.cancel()
    assert reply.status_code == 200, reply.text
    assert sum(rounds) >= len(reply.text) * 0.9, "the count missed some of the encoding"
    return reply, max(rounds)


async def only_object(path, body, script):
    """The reply's JSON, or its stream's first frame, which must have been built in pieces."""
    reply, most_characters = await post_and_count(path, body, script)
    assert len(reply.text) > 4 * MOST_CHARACTERS_A_ROUND
    assert most_characters < MOST_CHARACTERS_A_ROUND
    if body.get("stream"):
        return frames(reply.text)[0]
    assert reply.headers["content-type"] == "application/json"
    return reply.json()


@pytest.mark.parametrize("stream", [False, True])
async def test_an_echoed_prompts_logprobs(stream):
    body = COMPLETION | {"echo": True, "logprobs": 20, "stream": stream}
    reply = await only_object(COMPLETIONS, body, SCORED_PROMPT)
    top = {f"token{number}": -1.2345678 for number in range(20)} | {"a": -0.5}
    assert reply["choices"][0]["logprobs"]["top_logprobs"] == [top] * TOKENS


@pytest.mark.parametrize("stream", [False, True])
async def test_a_long_chat_answers_logprobs(stream):
    body = {"messages": user("Hi"), "logprobs": True, "top_logprobs": 20, "stream": stream}
    reply = await only_object(CHAT, body | {"model": "m"}, LONG_ANSWER)
    entries = reply["choices"][0]["logprobs"]["content"]
    assert [len(entry["top_logprobs"]) for entry in entries] == [20] * TOKENS


@pytest.mark.parametrize("stream", [False, True])
async def test_sglangs_input_logprobs(stream):
    body = {
        "text": "Count",
        "return_logprob": True,
        "logprob_start_len": 0,
        "top_logprobs_num": 20,
        "return_text_in_logprobs": True,
        "stream": stream,
    }
    reply = await only_object("/generate", body, SCORED_PROMPT)
    top = [[-1.2345678, number, f"token{number}"] for number in range(20)]
    assert reply["meta_info"]["input_top_logprobs"] == [top] * TOKENS


async def test_many_prompts():
    deltas = [Delta(index, [1], "a" * 500, finish_reason="stop") for index in range(2048)]
    reply = await only_object(
        COMPLETIONS, COMPLETION | {"prompt": ["a"] * 2048}, [ACCEPTED, deltas]
    )
    assert [choice["index"] for choice in reply["choices"]] == list(range(2048))


async def test_a_long_texts_tokens():
    tokenized = Tokenized(TOKEN_IDS, [b"ab"] * len(TOKEN_IDS), 100)
    reply = await only_object("/tokenize", COMPLETION | {"return_token_strs": True}, [tokenized])
    assert reply["tokens"] == TOKEN_IDS
    assert reply["token_strs"] == ["ab"] * len(TOKEN_IDS)


async def test_many_embeddings():
    encodings = Encodings(VECTORS.tobytes(), [1] * len(VECTORS))
    reply = await only_object("/v1/embeddings", {"model": "m", "input": ["a"] * 2048}, [encodings])
    assert [entry["embedding"] for entry in reply["data"]] == VECTORS.tolist()


async def test_a_late_embedding_that_json_cannot_hold_is_still_an_http_error():
    vectors = VECTORS.copy()
    vectors[-1, -1] = np.nan
    async with running_ingress([Encodings(vectors.tobytes(), [1] * 2048)]) as ingress:
        body = {"model": "m", "input": ["a"] * 2048}
        reply = await ingress.http.post("/v1/embeddings", json=body, headers=USER)
    assert reply.status_code == 500
    assert reply.json()["error"]["code"] == "internal_error"


async def test_a_keys_replies_take_turns_after_their_first_write():
    pieces_built = []

    def pieces():
        for _ in range(5):
            pieces_built.append(1)
            yield "a" * 100_000

    async def read(writes):
        return [text async for text in writes]

    context = mock.Mock()
    readers = asyncio.gather(*(read(paced_writes(context, pieces())) for _ in range(8)))
    await asyncio.sleep(0)
    while not readers.done():
        pieces_built.clear()
        await asyncio.sleep(0)
        assert len(pieces_built) <= 1
    assert [len(writes) for writes in await readers] == [5] * 8


async def test_a_small_reply_still_states_its_length():
    async with running_ingress([Tokenized([1], [], 100)]) as ingress:
        reply = await ingress.http.post("/tokenize", json=COMPLETION, headers=USER)
    assert reply.json()["tokens"] == [1]
    assert int(reply.headers["content-length"]) == len(reply.content)
