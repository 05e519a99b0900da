"""Replicas are killed, frozen and drained in mid-stream. Two replicas also show the routing."""

import contextlib
import json
import socket

import psutil
import pytest

from tests.support import described, models
from tests.support.cases import Client, cases
from tests.support.server import eventually, serve
from tests.support.traffic import ROUTING_BAR, at_once, conversations
from tests.support.wire import CHAT, COMPLETIONS, fold, frames, unary, user

CASES = {side: cases(f"{side} " * 30, tokens=200) for side in ("left", "right")}
ENDLESS = {
    "prompt": "Count:",
    "max_tokens": 8000,
    "ignore_eos": True,
    "stream": True,
    "logprobs": 20,
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    smol = {
        "name": "smol",
        "source": models.SMOL,
        "num_threads": 1,
        "min_replicas": 2,
        "target_ongoing_requests": 64,
    }
    settings = {"models": [smol], "drain_timeout_s": 1, "share_prefix_cache": True}
    settings |= {"health_generates": True, "health_generate_timeout_s": 5}
    env = {"RAYLOOM_ADMIN_KEYS": "boss", "RAYLOOM_CLIENT_TIMEOUT_S": "3"}
    with serve(tmp_path_factory.mktemp("failover"), env=env, key="boss", **settings) as started:
        until_serving(started, 2)
        yield started


@pytest.fixture(scope="module")
def undisturbed(server):
    clients = {
        (side, name): Client(server, *case) for side in CASES for name, case in CASES[side].items()
    }
    return {key: client.result() for key, client in clients.items()}


def replicas(server):
    return [
        replica
        for replica in server.models()["smol"]["replicas"]
        if psutil.pid_exists(replica["pid"])
    ]


def until_serving(server, count):
    eventually(
        lambda: (
            len(replicas(server)) == count and not any(r["in_flight"] for r in replicas(server))
        ),
        seconds=200,
    )


def scale_to(server, count):
    server.admin("POST", "models/smol/load", min_replicas=count, max_replicas=count)


@pytest.fixture
def one_replica(server):
    scale_to(server, 1)
    until_serving(server, 1)


@pytest.fixture
def two_replicas(server):
    scale_to(server, 2)
    until_serving(server, 2)


def busy_replica(server, requests):
    pids = eventually(lambda: [r["pid"] for r in replicas(server) if r["in_flight"] >= requests])
    return psutil.Process(pids[0])


@contextlib.contextmanager
def disturbing(server, undisturbed, sides, hit):
    """Yields in mid-stream. Each case must then give its undisturbed result, and be billed once.

    `hit` is how many are sure to be on the disturbed replica, wherever the router has put them.
    """
    key_id, headers = server.new_key()
    moved = server.metric("rayloom_failovers_total", model="smol")
    clients = {}
    for side in sides:
        for name, case in CASES[side].items():
            clients[side, name] = Client(server, *case, headers)
    eventually(lambda: all(client.under_way for client in clients.values()))
    yield
    results = {key: client.result() for key, client in clients.items()}
    assert results == {key: undisturbed[key] for key in results}
    assert server.metric("rayloom_failovers_total", model="smol") - moved >= hit

    def billed():
        return [
            (row["requests"], row["total_tokens"])
            for row in server.admin("GET", f"usage?key_id={key_id}")["data"]
        ]

    eventually(lambda: billed() == [(len(results), sum(tokens for _, tokens in results.values()))])


def assert_chat_survives_a_kill(server, body, pid):
    expected = fold(frames(server.http.post(CHAT, json=body).text))
    with server.http.stream("POST", CHAT, json=body) as reply:
        pieces = reply.iter_text()
        text = ""
        while '"logprob"' not in text:
            text += next(pieces)
        psutil.Process(pid).kill()
        text += "".join(pieces)
    assert fold(frames(text)) == expected


def test_conversations_stay_with_the_replica_that_has_them_cached(server, two_replicas):
    """`scripts/drill routing` shows that Serve's default router misses this bar."""
    hits, follow_ups = conversations(server, count=16, turns=3)
    assert hits >= ROUTING_BAR * follow_ups


def test_a_replica_that_is_much_busier_loses_its_claim(server, two_replicas):
    body = ENDLESS | {"prompt": "shared " * 40, "logprobs": None}
    with contextlib.ExitStack() as stack:
        for _ in range(40):
            stack.enter_context(server.http.stream("POST", COMPLETIONS, json=body))
        eventually(lambda: server.load_of("smol")[0] == 40)
        lightest = min(replica["in_flight"] for replica in replicas(server))
    assert 0 < lightest < 10
    until_serving(server, 2)


def test_a_client_that_stops_reading_loses_its_slot(server, two_replicas):
    body = json.dumps(ENDLESS | {"n": 8}).encode()
    head = f"POST {COMPLETIONS} HTTP/1.1\r\nHost: a\r\nx-api-key: boss\r\n"
    head += f"Content-Length: {len(body)}\r\n\r\n"
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.connect(("127.0.0.1", server.port))
        connection.sendall(head.encode() + body)
        busy_replica(server, 1)
        eventually(lambda: server.load_of("smol") == (0, 0), seconds=40)


def test_a_kill(server, undisturbed, two_replicas):
    with disturbing(server, undisturbed, ["left"], hit=5):
        busy_replica(server, 5).kill()
    until_serving(server, 2)


def test_an_adapters_requests_go_to_its_holder_and_survive_its_death(
    server, two_replicas, tmp_path
):
    from tests.support.adapters import save_adapter

    def holders():
        (adapter,) = server.admin("GET", "adapters")["data"]
        return adapter["replicas"]

    body = {"model": "legal", "messages": user("Hi"), "max_tokens": 60, "ignore_eos": True}
    body |= {"seed": 1, "logprobs": True, "stream": True}
    with server.with_adapter("legal", "smol", save_adapter(models.SMOL, tmp_path, seed=1)) as added:
        (holder,) = [replica for replica in replicas(server) if replica["id"] in added["replicas"]]
        for _ in range(6):
            unary(server, COMPLETIONS, model="legal", prompt="Hi", max_tokens=1)
        assert_chat_survives_a_kill(server, body, holder["pid"])
        eventually(lambda: server.metric("rayloom_failovers_total", model="legal") == 1)
        eventually(lambda: set(holders()) - {holder["id"]})
    until_serving(server, 2)


def test_a_freeze(server, undisturbed, two_replicas):
    with contextlib.ExitStack() as thaw, disturbing(server, undisturbed, ["left"], hit=5):
        frozen = busy_replica(server, 5)
        frozen.suspend()
        thaw.callback(lambda: frozen.is_running() and frozen.resume())
        # The ingress has not noticed the freeze yet, so it sends some of these to that replica.
        replies = at_once(6, lambda: server.http.post("/tokenize", json={"prompt": "a"}))
        assert [reply.status_code for reply in replies] == [200] * 6
    until_serving(server, 2)
    assert server.load_of("smol") == (0, 0)


def test_a_drain_that_ends_before_the_streams(server, undisturbed, two_replicas):
    with disturbing(server, undisturbed, ["left", "right"], hit=1):
        scale_to(server, 1)
    until_serving(server, 1)


def test_with_one_replica_every_case_waits_for_the_next(server, undisturbed, one_replica):
    with disturbing(server, undisturbed, ["left"], hit=len(CASES["left"])):
        busy_replica(server, len(CASES["left"])).kill()
    until_serving(server, 1)


def test_a_hybrids_stream_survives_a_kill_and_its_next_turn_reuses_the_first(server, tmp_path):
    described.save_with_tokenizer("qwen3_5_text", tmp_path, context=4096)
    messages = user("Tell me about the sea. " * 30)
    body = {"model": "hybrid", "messages": messages, "max_tokens": 2000, "ignore_eos": True}
    body |= {"seed": 1, "logprobs": True, "stream": True}
    with server.added("hybrid", source=str(tmp_path)) as listed:
        assert_chat_survives_a_kill(server, body, listed["replicas"][0]["pid"])
        eventually(lambda: server.metric("rayloom_failovers_total", model="hybrid") == 1)

        messages = user("Tell me about the hills. " * 30)
        first = unary(server, CHAT, model="hybrid", messages=messages, max_tokens=20)
        messages += [first["choices"][0]["message"], *user("Go on.")]
        second = unary(server, CHAT, model="hybrid", messages=messages, max_tokens=1)
    reused = second["usage"]["prompt_tokens_details"]["cached_tokens"]
    assert reused >= 0.8 * first["usage"]["total_tokens"]


def test_a_request_that_kills_replicas_is_stopped_and_its_neighbour_is_not(server, one_replica):
    body = {
        "prompt": "Once",
        "max_tokens": 300,
        "ignore_eos": True,
        "seed": 1,
        "logprobs": 1,
        "echo": True,
    }
    expected = server.http.post(COMPLETIONS, json=body).json()["choices"]
    innocent = Client(server, COMPLETIONS, body | {"stream": True})
    eventually(lambda: innocent.text)
    # Its prefill is long, so it has no output to show when its replicas die.
    killer = Client(server, COMPLETIONS, {"prompt": [7] * 8000, "max_tokens": 1, "stream": False})
    for path in ("/health_generate", "/health"):
        replica = busy_replica(server, 2)
        received = innocent.text.count("data:")
        eventually(lambda received=received: innocent.text.count("data:") > received)
        replica.kill()
        eventually(lambda replica=replica: not replica.is_running())
        assert server.http.get(path).status_code == 503
    killer.join(200)
    assert (killer.status, json.loads(killer.text)["error"]["code"]) == (500, "replicas_lost")
    innocent.join(200)
    assert fold(frames(innocent.text)) == expected
