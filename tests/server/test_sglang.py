"""SGLang's native API."""

import pytest

from tests.server.test_lifecycle import wait_for_load
from tests.support import models
from tests.support.cases import Client
from tests.support.server import eventually
from tests.support.traffic import at_once
from tests.support.wire import CHAT, COMPLETIONS, MESSAGES, RESPONSES, frames, unary, user

COLOURS = {"model": "scripted", "text": "Now start"}
ENDLESS = {"max_new_tokens": 8000, "ignore_eos": True}


def generate(server, **body):
    reply = server.http.post("/generate", json=body)
    assert reply.status_code == 200, reply.text
    return frames(reply.text) if body.get("stream") else reply.json()


def test_one_prompt_with_unused_fields_null(server):
    reply = generate(
        server,
        **COLOURS,
        input_ids=None,
        image_data=None,
        custom_logit_processor=None,
        rid="a",
        sampling_params=None,
    )
    finish = {"type": "stop", "matched": models.SCRIPTED_END_OF_TURN}
    meta = {
        "id": "a",
        "finish_reason": finish,
        "prompt_tokens": 2,
        "completion_tokens": 4,
        "cached_tokens": 0,
    }
    ids = [*models.tokenizer(models.SMOL).encode(" red green blue"), models.SCRIPTED_END_OF_TURN]
    assert reply == {"text": " red green blue", "output_ids": ids, "meta_info": meta}


@pytest.mark.parametrize(
    ("params", "text", "finish"),
    [
        ({"stop": "een bl"}, " red gr", {"type": "stop", "matched": "een bl"}),
        (
            {"stop": ["een bl"], "no_stop_trim": True},
            " red green bl",
            {"type": "stop", "matched": "een bl"},
        ),
        (
            {"no_stop_trim": True, "skip_special_tokens": False},
            " red green blue<gh_stars>",
            {"type": "stop", "matched": 7},
        ),
        ({"max_new_tokens": 0, "top_k": -1}, "", {"type": "length", "length": 0}),
        ({"regex": " red|x"}, " red", {"type": "stop", "matched": None}),
        ({"json_schema": '{"const": 12}'}, "12", {"type": "stop", "matched": None}),
        ({"ebnf": 'root ::= "ok"'}, "ok", {"type": "stop", "matched": None}),
    ],
)
def test_sampling_params(server, params, text, finish):
    text = text.replace(
        "<gh_stars>", models.tokenizer(models.SMOL).decode([models.SCRIPTED_END_OF_TURN])
    )
    reply = generate(server, **COLOURS, sampling_params=params | {"temperature": 0})
    assert (reply["text"], reply["meta_info"]["finish_reason"]) == (text, finish)


def assert_lead_up_to(last, earlier):
    for frame in earlier:
        assert last["text"].startswith(frame["text"])
        assert frame["meta_info"]["finish_reason"] is None


def test_frames_are_cumulative_and_come_while_the_reply_is_written(server):
    body = {"text": "Count:", "rid": "counting", "sampling_params": ENDLESS, "stream": True}
    client = Client(server, "/generate", body)
    eventually(lambda: client.text.count("data:") > 3)
    server.http.post("/abort_request", json={"rid": "counting"}).raise_for_status()
    client.join(60)
    *earlier, last = frames(client.text)
    assert_lead_up_to(last, earlier)


def test_a_stream_ends_in_the_whole_reply_whose_logprobs_equal_those_of_completions(server):
    body = {
        "input_ids": [5, 600, 700, 800],
        "sampling_params": {"sampling_seed": 1, "ignore_eos": True},
        "rid": "a",
    }
    body |= {
        "return_logprob": True,
        "logprob_start_len": 0,
        "top_logprobs_num": 2,
        "return_text_in_logprobs": True,
    }
    whole, (*earlier, last) = generate(server, **body), generate(server, **body, stream=True)
    assert (last, whole["meta_info"]["completion_tokens"]) == (whole, 128)
    assert_lead_up_to(last, earlier)
    same = {
        "prompt": body["input_ids"],
        "seed": 1,
        "max_tokens": 5,
        "ignore_eos": True,
        "echo": True,
        "logprobs": 2,
    }
    expected, meta = (
        server.http.post(COMPLETIONS, json=same).json()["choices"][0]["logprobs"],
        whole["meta_info"],
    )
    entries = meta["input_token_logprobs"] + meta["output_token_logprobs"][:5]
    assert [(value, text) for value, _, text in entries] == list(
        zip(expected["token_logprobs"], expected["tokens"], strict=True)
    )
    assert [
        top and len(top) for top in meta["input_top_logprobs"] + meta["output_top_logprobs"][:1]
    ] == [
        None,
        2,
        2,
        2,
        2,
    ]
    for start, ids in ((-1, []), (2, [700, 800])):
        short = body | {
            "logprob_start_len": start,
            "return_text_in_logprobs": False,
            "sampling_params": {"max_new_tokens": 1},
        }
        assert [
            entry[1:] for entry in generate(server, **short)["meta_info"]["input_token_logprobs"]
        ] == [[i, None] for i in ids]


def test_a_batch_has_settings_and_errors_for_each_item(server):
    body = {
        "model": "narrow",
        "text": ["One", "word " * 9000, "Three", "Four"],
        "rid": list("abcd"),
    }
    body["sampling_params"] = [
        {"max_new_tokens": 30, "ignore_eos": True, "sampling_seed": 0},
        {},
        {"regex": "("},
        {"regex": "4", "n": 2},
    ]
    whole = generate(server, **body)
    assert [item.get("error", {}).get("code") for item in whole] == [None, 400, 400, None, None]
    assert [(item["text"], item["meta_info"]["id"]) for item in whole[3:]] == [
        ("4", "d_0"),
        ("4", "d_1"),
    ]
    text = server.http.post("/generate", json=body | {"stream": True}).text
    assert "\n:" not in text
    assert dict(enumerate(whole)) == {each.pop("index"): each for each in frames(text)}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"text": None}, "text or input_ids"),
        ({"text": [1]}, "text"),
        ({"text": ["a", "b"], "rid": ["x", "x"]}, "rid"),
        ({"text": ["a", "b"], "sampling_params": [{}]}, "sampling_params"),
        ({"sampling_params": {"top_p": 2}}, "sampling_params.top_p"),
        ({"sampling_params": {"regex": "a", "ebnf": "b"}}, "ebnf"),
        ({"custom_logit_processor": "code"}, "custom_logit_processor"),
        ({"text": None, "input_ids": [10**9]}, "input_ids"),
    ],
)
def test_a_bad_body_is_a_400_in_sglangs_form(server, change, words):
    reply = server.http.post("/generate", json=COLOURS | {"stream": True} | change)
    assert (
        reply.status_code,
        reply.json()["error"]["code"],
        words in reply.json()["error"]["message"],
    ) == (
        400,
        400,
        True,
    )


def test_batches_that_overfill_the_queue_lose_no_item(server):
    body = {
        "model": "narrow",
        "text": list("abcde"),
        "sampling_params": {"max_new_tokens": 2, "ignore_eos": True},
    }
    replies = at_once(3, lambda: generate(server, **body))
    assert [item["meta_info"]["completion_tokens"] for reply in replies for item in reply] == [
        2
    ] * 15


def test_aborting_one_item_and_hanging_up_on_the_rest(server):
    body = {"model": "narrow", "text": list("abc"), "rid": list("abc"), "sampling_params": ENDLESS}
    client = Client(server, "/generate", body | {"stream": True})
    eventually(lambda: client.text)
    assert (
        server.http.post("/flush_cache").status_code,
        server.http.get("/health_generate").status_code,
    ) == (400, 200)
    for rid in "cab":  # the first has not been sent to a replica yet
        assert client.is_alive()
        server.http.post("/abort_request", json={"rid": rid}).raise_for_status()
    client.join(60)
    last = {each["index"]: each["meta_info"] for each in frames(client.text)}
    assert (
        [last[index]["finish_reason"]["type"] for index in range(3)],
        last[2]["completion_tokens"],
    ) == (
        ["abort"] * 3,
        0,
    )
    for stream in (True, False):
        with server.abandoned("/generate", body | {"stream": stream}):
            wait_for_load(server, 2)
        wait_for_load(server, 0)


def test_flushing_empties_the_prefix_cache_and_probes_leave_no_trace(server):
    def cached():
        return generate(
            server, model="scripted", input_ids=[9] * 40, sampling_params={"max_new_tokens": 1}
        )["meta_info"]["cached_tokens"]

    cached()
    assert cached() == 32
    eventually(lambda: server.http.get("/flush_cache").text == "Cache flushed.\n")
    assert cached() == 0
    usage = server.admin("GET", "usage")
    probe = server.http.get("/health_generate")
    assert (probe.status_code, probe.content) == (200, b"")
    assert server.admin("GET", "usage") == usage


def test_information(server):
    for path in ("/model_info", "/get_model_info", "/server_info"):
        info = server.http.get(path).json()
        assert (info["model_path"], info["tokenizer_path"], info["is_generation"]) == (
            models.SMOL,
            models.SMOL,
            True,
        )
    assert (info["incremental_streaming_output"], info["context_length"]) == (False, 8192)


def test_every_protocol_gives_the_same_text_and_counts(server):
    def post(path, **body):
        return server.http.post(path, json={"temperature": 0} | body).raise_for_status().json()

    messages = user("Name three rivers.")
    results = {}
    ids = post("/tokenize", messages=messages)["tokens"]
    for base in ("/v1", "/api/v0", "/api/v1"):
        chat, text = (
            post(f"{base}/chat/completions", messages=messages, max_tokens=20),
            post(f"{base}/completions", prompt=ids, max_tokens=20),
        )
        response = post(f"{base}/responses", input=messages, max_output_tokens=20)
        results[base, CHAT] = (
            chat["choices"][0]["message"]["content"],
            chat["usage"]["total_tokens"],
        )
        results[base, COMPLETIONS] = text["choices"][0]["text"], text["usage"]["total_tokens"]
        results[base, RESPONSES] = (
            response["output"][0]["content"][0]["text"],
            response["usage"]["total_tokens"],
        )
    message = post(MESSAGES, messages=messages, max_tokens=20)
    results[MESSAGES] = (
        message["content"][0]["text"],
        sum(v for v in message["usage"].values() if isinstance(v, int)),
    )
    native = post(
        "/generate", input_ids=ids, sampling_params={"temperature": 0, "max_new_tokens": 20}
    )
    results["sglang"] = (
        native["text"],
        native["meta_info"]["prompt_tokens"] + native["meta_info"]["completion_tokens"],
    )
    beta = server.client.beta
    assistant = beta.assistants.create(model=models.SMOL, temperature=0)
    run = beta.threads.create_and_run_poll(
        assistant_id=assistant.id, thread={"messages": messages}, max_completion_tokens=20
    )
    results["assistants"] = (
        beta.threads.messages.list(run.thread_id).data[0].content[0].text.value,
        run.usage.total_tokens,
    )
    expected = unary(server, CHAT, messages=messages, max_tokens=20, temperature=0)
    assert set(results.values()) == {
        (
            expected["choices"][0]["message"]["content"],
            len(ids) + expected["usage"]["completion_tokens"],
        )
    }
