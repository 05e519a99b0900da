"""Lemonade's API."""

import json

import pytest

from tests.support import models
from tests.support.cases import Client
from tests.support.server import eventually
from tests.support.wire import error_of, fold, frames, user


def succeed(server, route, **body):
    reply = server.http.post(f"/api/v1/{route}", json=body)
    assert (reply.status_code, reply.json().get("status")) == (200, "success"), reply.text


@pytest.mark.parametrize("base", ["/api/v0", "/api/v1"])
def test_models_health_and_stats(server, base):
    first = server.http.get(f"{base}/models").json()["data"][0]
    assert (first["id"], first["checkpoint"], first["recipe"]) == (
        models.SMOL,
        models.SMOL,
        "hf-cpu",
    )
    health = server.http.get(f"{base}/health").json()
    assert (health["status"], health["model_loaded"]) == (
        "ok",
        health["all_models_loaded"][-1]["model_name"],
    )
    server.http.post(
        f"{base}/completions", json={"model": "scripted", "prompt": "Now start"}
    ).raise_for_status()
    stats = server.http.get(f"{base}/stats").json()
    assert (stats["input_tokens"], stats["output_tokens"], len(stats["decode_token_times"])) == (
        2,
        4,
        3,
    )
    assert stats["tokens_per_second"] == pytest.approx(3 / sum(stats["decode_token_times"]))
    assert stats["time_to_first_token"] > 0


def test_halt_ends_replies_cleanly_with_their_text(server):
    body = {"messages": user("Count."), "max_tokens": 4000, "ignore_eos": True}
    eventually(lambda: server.load_of(models.SMOL) == (0, 0))
    whole = Client(server, "/api/v1/chat/completions", body | {"stream": False})
    # It shows nothing until it ends. So it starts first, and has text by the time the stream has.
    eventually(lambda: server.load_of(models.SMOL)[1])
    stream = Client(server, "/api/v1/chat/completions", body | {"stream": True})
    eventually(lambda: stream.text.count("data:") > 20)
    assert server.http.get("/api/v1/halt").json() == {"terminated": True}
    for client in (whole, stream):
        client.join(60)
    for choice in (json.loads(whole.text)["choices"][0], fold(frames(stream.text))[0]):
        assert (choice["finish_reason"], bool(choice["message"]["content"])) == ("stop", True)
    eventually(lambda: server.load_of(models.SMOL) == (0, 0))


def test_a_checkpoint_is_pulled_loaded_with_options_and_unloaded(server, scripted_folder):
    succeed(
        server, "pull", model_name="user.mine", checkpoint=str(scripted_folder), recipe="hf-cpu"
    )
    try:
        assert server.models()["user.mine"]["state"] == "sleeping"
        succeed(
            server,
            "load",
            model_name="user.mine",
            max_new_tokens=2,
            max_prompt_length=40,
            reasoning=True,
        )
        assert server.http.get("/api/v1/health").json()["checkpoint_loaded"] == str(scripted_folder)
        chat = {"model": "user.mine", "messages": user("Hi"), "logit_bias": {"260": 100}}
        message = server.http.post("/api/v1/chat/completions", json=chat).json()["choices"][0][
            "message"
        ]
        assert (message["reasoning_content"], message["content"]) == (" the the", "")
        long = server.http.post(
            "/api/v1/completions", json={"model": "user.mine", "prompt": [5] * 41}
        )
        assert error_of(long, 400)["code"] == "context_length_exceeded"
        succeed(server, "unload", model_name="user.mine")
        assert server.models()["user.mine"]["state"] == "sleeping"
    finally:
        server.admin("DELETE", "models/user.mine")


def test_a_pull_streams_its_progress(server):
    text = server.http.post("/api/v0/pull", json={"model_name": models.GPT2, "stream": True}).text
    *progress, last = (
        block.split("\n") for block in text.strip().split("\n\n") if not block.startswith(":")
    )
    assert ({name for name, _ in progress}, last[0]) == ({"event: progress"}, "event: complete")
    assert json.loads(progress[0][1].removeprefix("data: ")).keys() == {
        "bytes_downloaded",
        "bytes_total",
        "percent",
    }
    succeed(server, "load", checkpoint=models.GPT2, recipe="hf-cpu")


@pytest.mark.parametrize(
    ("route", "body", "words"),
    [
        ("load", {}, "model_name"),
        ("load", {"model_name": "nope"}, "nope"),
        ("load", {"checkpoint": "a/b", "recipe": "oga-npu"}, "hf-cpu or hf-dgpu"),
        ("load", {"model_name": models.SMOL, "checkpoint": models.GPT2}, "has the checkpoint"),
        ("load", {"model_name": "scripted", "max_new_tokens": "many"}, "max_new_tokens"),
        ("load", {"checkpoint": "/no/such/folder", "recipe": "hf-cpu"}, "no such folder"),
        ("pull", {"model_name": "/no/such/folder"}, "no such folder"),
        ("unload", {"model_name": "nope"}, "nope"),
    ],
)
def test_a_failure_is_a_422_with_a_detail(server, route, body, words):
    reply = server.http.post(f"/api/v1/{route}", json=body)
    assert (reply.status_code, list(reply.json()), words in reply.json()["detail"]) == (
        422,
        ["detail"],
        True,
    ), reply.text
    assert "/no/such/folder" not in server.models()
