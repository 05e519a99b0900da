"""Disconnects, full queues, probes and failures.

The model "narrow" runs one request and queues one more.
"""

import contextlib
from pathlib import Path

import psutil
import pytest
from huggingface_hub import try_to_load_from_cache

from tests.support import models
from tests.support.server import eventually
from tests.support.wire import COMPLETIONS, error_of, fold, frames, unary

# Minutes of work, so the replica is idle within the tests' patience only if it was cancelled.
ENDLESS = {"model": "narrow", "prompt": "Count:", "max_tokens": 8000, "ignore_eos": True, "n": 8}
LONG_PREFILL = {
    "model": "narrow",
    "prompt": [[first] + [7] * 8000 for first in range(32)],
    "max_tokens": 1,
}


def wait_for_load(server, in_flight):
    def reached():
        requests, blocks = server.load_of("narrow")
        return requests == in_flight and bool(blocks) == bool(in_flight)

    eventually(reached, seconds=40)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("body", [ENDLESS, LONG_PREFILL], ids=["decode", "prefill"])
def test_hanging_up_frees_the_slot_and_the_blocks(server, body, stream):
    with server.abandoned(COMPLETIONS, body | {"stream": stream}):
        wait_for_load(server, 1)
    wait_for_load(server, 0)
    assert (
        unary(server, COMPLETIONS, model="narrow", prompt="Hi", max_tokens=1)["usage"][
            "completion_tokens"
        ]
        == 1
    )


@pytest.mark.parametrize("stream", [True, False])
def test_the_queue_is_bounded_and_hanging_up_leaves_it(server, stream):
    with server.abandoned(COMPLETIONS, ENDLESS):
        wait_for_load(server, 1)
        with server.abandoned(COMPLETIONS, ENDLESS | {"stream": stream}):
            wait_for_load(server, 2)
            refused = server.http.post(COMPLETIONS, json=ENDLESS | {"stream": stream})
            assert (error_of(refused, 503)["code"], refused.headers["retry-after"]) == (
                "overloaded",
                "1",
            )
        wait_for_load(server, 1)
    wait_for_load(server, 0)


def test_hanging_up_at_once_leaves_nothing_behind(server):
    for stream in (True, False) * 10:
        with server.abandoned(COMPLETIONS, ENDLESS | {"stream": stream}):
            pass
    eventually(
        lambda: server.http.post(COMPLETIONS, json=ENDLESS | {"max_tokens": 1}).status_code == 200,
        seconds=40,
    )
    wait_for_load(server, 0)


def test_a_queued_stream_is_kept_alive_with_comments(server):
    with server.abandoned(COMPLETIONS, ENDLESS):
        wait_for_load(server, 1)
        with server.http.stream("POST", COMPLETIONS, json=ENDLESS | {"stream": True}) as reply:
            assert next(reply.iter_lines()) == ": keep-alive"
    wait_for_load(server, 0)


def test_probes_and_bad_requests_leave_a_stream_untouched(server):
    body = {
        "prompt": "The history of tea",
        "max_tokens": 60,
        "seed": 2,
        "ignore_eos": True,
        "logprobs": 1,
    }
    text = ""
    with server.http.stream("POST", COMPLETIONS, json=body | {"stream": True}) as reply:
        for piece in reply.iter_text():
            text += piece
            assert [
                server.http.get(path).status_code for path in ("/health", "/ready", "/v1/models")
            ] == [200] * 3
            error_of(server.http.post(COMPLETIONS, json={"prompt": [10**9]}), 400)
    assert fold(frames(text)) == unary(server, COMPLETIONS, **body)["choices"]


def test_a_model_that_failed_to_load_says_why_and_spares_the_rest(server):
    error = error_of(server.http.post(COMPLETIONS, json={"model": "broken", "prompt": "Hi"}), 503)
    assert "no such folder or Hugging Face repository: /no/such/model" in error["message"]
    assert "/no/such/model" in server.models()["broken"]["error"]
    assert server.http.get("/ready").json() == {
        "status": "ready",
        "models": [
            models.SMOL,
            models.GPT2,
            "scripted",
            "agent",
            "narrow",
            "vision",
            models.EMBEDDER,
            models.RERANKER,
        ],
    }


def test_a_model_from_the_hub_shows_the_commit_that_it_serves(server):
    cached_commit = Path(try_to_load_from_cache(models.GPT2, "config.json")).parent.name
    listed = server.models()
    assert listed[models.GPT2]["commit"] == cached_commit
    assert server.only_replica(models.GPT2)["commit"] == cached_commit
    assert listed["scripted"]["commit"] is None
    eventually(lambda: f"{models.GPT2} is pinned to" in server.log)


def test_only_model_replicas_load_torch(server):
    def with_torch():
        pids = set()
        for process in psutil.Process(server.process.pid).children(recursive=True):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                if "libtorch" in Path(f"/proc/{process.pid}/maps").read_text():
                    pids.add(process.pid)
        return pids

    def replica_pids():
        return {each["pid"] for model in server.models().values() for each in model["replicas"]}

    # The replica of a model that another test has just removed may still be stopping.
    eventually(lambda: with_torch() == replica_pids())


def test_the_launcher_prints_the_url(server):
    assert eventually(lambda: f"Rayloom is ready at {server.url}/v1\n" in server.log)
