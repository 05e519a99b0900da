import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from openai.types import Model

from tests.support import models
from tests.support.server import eventually
from tests.support.wire import COMPLETIONS, both_ways, error_of, frames, unary


def scripted(server, prompt="Now start", **body):
    reply = both_ways(server, COMPLETIONS, model="scripted", prompt=prompt, seed=1, **body)
    return (
        reply["choices"][0]["text"],
        reply["choices"][0]["finish_reason"],
        reply["usage"]["completion_tokens"],
    )


def token(text):
    (token_id,) = models.tokenizer(models.SMOL).encode(text)
    return token_id


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({}, (" red green blue", "stop", 4)),  # ends on an id that only the generation config lists
        ({"stop": ["een bl"]}, (" red gr", "stop", 3)),
        ({"stop": "green"}, (" red ", "stop", 2)),
        ({"stop": ["", "1", "2", "3", "4", "blue sky"]}, (" red green blue", "stop", 4)),
        ({"stop": ["green tea"], "max_tokens": 2}, (" red green", "length", 2)),
        ({"stop": ["red", "blue"], "min_tokens": 2}, (" red green ", "stop", 3)),
        (
            {"generation_config": json.dumps({"max_new_tokens": 1, "do_sample": False})},
            (" red", "length", 1),
        ),
        (
            {"generation_config": {"max_new_tokens": 1}, "max_tokens": 2},
            (" red green", "length", 2),
        ),
        ({"echo": True}, ("Now start red green blue", "stop", 4)),
        ({"echo": True, "max_tokens": 0}, ("Now start", "length", 0)),
    ],
)
def test_where_a_reply_ends(server, body, expected):
    assert scripted(server, **body) == expected


def test_stop_token_ids_and_logit_bias(server):
    assert scripted(server, stop_token_ids=[token(" green")]) == (" red", "stop", 2)
    assert scripted(server, logit_bias={str(token(" tea")): 100}, max_tokens=2) == (
        " tea tea",
        "length",
        2,
    )


def test_ignore_eos_and_min_tokens_go_past_the_end(server):
    assert scripted(server, ignore_eos=True)[1:] == ("length", 50)
    assert scripted(server, min_tokens=9, max_tokens=9)[1:] == ("length", 9)


@pytest.mark.parametrize("cut", [{"top_k": 1}, {"top_p": 0}, {"min_p": 1}])
def test_each_cut_off_can_make_sampling_greedy(server, cut):
    body = {"prompt": "The sea is", "max_tokens": 12}
    greedy = unary(server, COMPLETIONS, **body, temperature=0)["choices"]
    assert unary(server, COMPLETIONS, **body, temperature=2, **cut)["choices"] == greedy


@pytest.mark.parametrize(
    "penalty", [{"frequency_penalty": 2}, {"presence_penalty": 2}, {"repetition_penalty": 2}]
)
def test_each_penalty_changes_a_repetitive_reply(server, penalty):
    body = {"prompt": "One fish, two fish, one fish, two fish,", "max_tokens": 40, "temperature": 0}
    assert (
        unary(server, COMPLETIONS, **body, **penalty)["choices"]
        != unary(server, COMPLETIONS, **body)["choices"]
    )


def test_characters_split_across_tokens_arrive_whole(server):
    assert scripted(server, "Now spell", logprobs=1)[0] == "🦩 龘ñ"
    assert scripted(server, "Now spell", max_tokens=1)[0] == ""


@pytest.mark.parametrize("model", [models.SMOL, models.GPT2])
def test_prompt_logprobs_as_evaluation_harnesses_ask_for_them(server, model):
    prompts = [[5, 6, 7, 8], [5, 9], list(range(300, 340)), list(range(300, 340))]
    reply = server.client.completions.create(
        model=model, prompt=prompts, echo=True, logprobs=1, max_tokens=1, temperature=0
    )
    assert reply.usage.prompt_tokens == 86
    for prompt, choice in zip(prompts, reply.choices, strict=True):
        expected = models.plain_logprobs(models.oracle(model), prompt)
        wanted = [*expected[range(len(prompt) - 1), prompt[1:]].tolist(), expected[-1].max().item()]
        logprobs = choice.logprobs
        assert (logprobs.token_logprobs[0], logprobs.top_logprobs[0]) == (None, None)
        assert logprobs.token_logprobs[1:] == pytest.approx(wanted, abs=0.02)
        assert logprobs.token_logprobs[-1] == max(logprobs.top_logprobs[-1].values())
        assert len(logprobs.tokens) == len(logprobs.text_offset) == len(prompt) + 1


def test_echoed_offsets_point_at_their_tokens_in_a_stream_too(server):
    body = {
        "model": "scripted",
        "prompt": "Café time. Now start",
        "echo": True,
        "logprobs": 0,
        "max_tokens": 3,
    }
    choice = server.http.post(COMPLETIONS, json=body).json()["choices"][0]
    tokens, offsets = choice["logprobs"]["tokens"], choice["logprobs"]["text_offset"]
    assert [
        choice["text"][start:end] for start, end in zip(offsets, [*offsets[1:], None], strict=True)
    ] == tokens
    chunks = frames(server.http.post(COMPLETIONS, json=body | {"stream": True}).text)
    assert [
        offset for chunk in chunks for offset in chunk["choices"][0]["logprobs"]["text_offset"]
    ] == offsets


def test_a_batch_numbers_its_choices_by_prompt_and_equals_the_prompts_alone(server):
    prompts, body = (
        ["The moon", "A recipe for soup:"],
        {"n": 2, "seed": 3, "max_tokens": 8, "logprobs": 2},
    )
    together = both_ways(server, COMPLETIONS, prompt=prompts, **body)["choices"]
    alone = [
        choice
        for prompt in prompts
        for choice in unary(server, COMPLETIONS, prompt=prompt, **body)["choices"]
    ]
    assert together == [choice | {"index": index} for index, choice in enumerate(alone)]


def test_logprobs_are_bit_identical_among_other_clients(server):
    def ask(index):
        body = {
            "prompt": f"Story {index}: " + "once " * 7 * index,
            "seed": index,
            "max_tokens": 16,
            "logprobs": 3,
        }
        return unary(server, COMPLETIONS, **body)["choices"]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, range(8))) == list(map(ask, range(8)))


@pytest.mark.parametrize("prompt", ["", [[]]])
def test_an_empty_prompt_starts_from_bos(server, prompt):
    assert unary(server, COMPLETIONS, prompt=prompt, max_tokens=1)["usage"]["prompt_tokens"] == 1


def test_one_token_over_the_window_is_refused_before_any_frame_unless_trimming_is_asked(server):
    body = {"model": "scripted", "prompt": [5] * 118, "max_tokens": 10, "ignore_eos": True}
    assert unary(server, COMPLETIONS, **body)["usage"]["total_tokens"] == 128
    body["prompt"].append(5)
    error = error_of(server.http.post(COMPLETIONS, json=body | {"stream": True}), 400)
    assert (error["code"], error["param"]) == ("context_length_exceeded", "prompt")
    assert unary(server, COMPLETIONS, **body, truncation="auto")["usage"]["prompt_tokens"] == 118
    assert (
        unary(server, COMPLETIONS, **body, truncate_prompt_tokens=7)["usage"]["prompt_tokens"] == 7
    )


def test_a_draft_model_guesses_and_changes_nothing(server):
    # The prompt is too short for lookup to guess, so any guess is the draft model's.
    body = {"prompt": "Now start", "max_tokens": 4, "temperature": 0, "logprobs": 1}
    guessed = server.metric("rayloom_draft_tokens_total", model="narrow")
    assert (
        unary(server, COMPLETIONS, model="narrow", **body)["choices"]
        == unary(server, COMPLETIONS, **body)["choices"]
    )
    eventually(lambda: server.metric("rayloom_draft_tokens_total", model="narrow") > guessed)


def test_tokenize_and_detokenize(server):
    text = "Hello 🦩<|im_end|>"
    reply = server.http.post("/tokenize", json={"prompt": text, "return_token_strs": True}).json()
    assert reply["tokens"] == models.tokenizer(models.SMOL).encode(text)
    assert (reply["count"], reply["max_model_len"], reply["token_strs"][0]) == (
        len(reply["tokens"]),
        8192,
        "Hello",
    )
    assert server.http.post("/detokenize", json={"tokens": reply["tokens"]}).json() == {
        "prompt": text
    }


def test_models_are_listed_and_found_with_a_raw_or_escaped_slash(server):
    listed = [
        Model.model_validate(model).id for model in server.http.get("/v1/models").json()["data"]
    ]
    assert listed == [
        models.SMOL,
        models.GPT2,
        "scripted",
        "agent",
        "narrow",
        "vision",
        models.EMBEDDER,
        models.RERANKER,
    ]
    assert server.client.models.retrieve(models.GPT2).id == models.GPT2
    for spelling in (models.GPT2, models.GPT2.replace("/", "%2F")):
        assert server.http.get(f"/v1/models/{spelling}").json()["id"] == models.GPT2
    assert error_of(server.http.get("/v1/models/nope"), 404)["code"] == "model_not_found"
