"""Replicas are killed, frozen and drained in mid-stream. Two replicas also show the routing."""

import contextlib
import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support import described, models
from tests.support.cases import Client, cases
from tests.support.faults import Endless, freeze_in_mid_stream, until_it_hits
from tests.support.server import eventually, serve
from tests.support.traces import ON_A_REPLICA, names, new_trace, receiving
from tests.support.traffic import ROUTING_BAR, at_once, conversations
from tests.support.wire import CHAT, COMPLETIONS, unary, user

CASES = {side: cases(f"{side} " * 30, tokens=200) for side in ("left", "right")}
ENDLESS = {
    "prompt": "Count:",
    "max_tokens": 8000,
    "ignore_eos": True,
    "stream": True,
    "logprobs": 20,
}


@pytest.fixture(scope="module")
def receiver():
    with receiving() as started:
        yield started


@pytest.fixture(scope="module")
def server(tmp_path_factory, receiver):
    smol = {
        "name": "smol",
        "source": models.SMOL,
        "num_threads": 1,
        "min_replicas": 2,
        "target_ongoing_requests": 64,
    }
    settings = {"models": [smol], "drain_timeout_s": 1, "share_prefix_cache": True}
    settings |= {"health_generates": True, "health_generate_timeout_s": 5}
    env = {"RAYLOOM_ADMIN_KEYS": "boss", "RAYLOOM_CLIENT_TIMEOUT_S": "3"} | receiver.variables
    with serve(tmp_path_factory.mktemp("failover"), env=env, key="boss", **settings) as started:
        until_serving(started, 2)
        yield started


@pytest.fixture(scope="module")
def undisturbed(server):
    clients = {
        (side, name): Client(server, *case) for side in CASES for name, case in CASES[side].items()
    }
    return {key: client.result() for key, client in clients.items()}


def until_serving(server, count):
    def are_idle():
        return [replica["in_flight"] for replica in server.replicas("smol")] == [0] * count

    eventually(are_idle, seconds=200)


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


def busy_replicas(server, requests):
    busy = [replica for replica in server.replicas("smol") if replica["in_flight"] >= requests]
    return [psutil.Process(replica["pid"]) for replica in busy]


def busy_replica(server, requests):
    return eventually(lambda: busy_replicas(server, requests), seconds=200)[0]


def assert_cases_survive(server, undisturbed, fault, *, replicas, sides, hit):
    """Each case must give its undisturbed result after a fault in mid-stream, and be billed once.

    `fault` gets a replica that has at least `hit` of the cases, and that many must then fail over.
    Returns the ids of the cases' traces.
    """
    trace_ids = []

    def attempt():
        scale_to(server, replicas)
        until_serving(server, replicas)
        key_id, headers = server.new_key()
        clients = {}
        for side in sides:
            for name, case in CASES[side].items():
                trace_id, traceparent = new_trace()
                trace_ids.append(trace_id)
                clients[side, name] = Client(server, *case, headers | traceparent)

        def is_too_late():
            return not any(client.is_alive() for client in clients.values())

        eventually(lambda: all(client.under_way for client in clients.values()))
        eventually(lambda: len(busy_replicas(server, hit)) >= len(sides) or is_too_late())
        with contextlib.ExitStack() as afterwards:
            for replica in busy_replicas(server, hit)[:1]:
                fault(replica, afterwards)
            results = {key: client.result() for key, client in clients.items()}
        assert results == {key: undisturbed[key] for key in results}

        def billed():
            return [(row["requests"], row["total_tokens"]) for row in server.usage(key_id=key_id)]

        total_tokens = sum(tokens for _, tokens in results.values())
        eventually(lambda: billed() == [(len(results), total_tokens)])

    until_it_hits(server, "smol", hit, attempt)
    return trace_ids


def kill(replica, afterwards):
    replica.kill()


def thaw(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        process.resume()


def test_conversations_stay_with_the_replica_that_has_them_cached(server, two_replicas):
    """`scripts/drill routing` shows that routing by load alone misses this bar."""
    hits, follow_ups = conversations(server, count=16, turns=3)
    assert hits >= ROUTING_BAR * follow_ups


def test_a_replica_that_is_much_busier_loses_its_claim(server, two_replicas):
    body = ENDLESS | {"prompt": "shared " * 40, "logprobs": None}
    with contextlib.ExitStack() as stack:
        for _ in range(40):
            stack.enter_context(server.http.stream("POST", COMPLETIONS, json=body))
        eventually(lambda: server.load_of("smol")[0] == 40)
        lightest = min(replica["in_flight"] for replica in server.replicas("smol"))
    assert 0 < lightest < 10
    until_serving(server, 2)


def test_a_client_that_stops_reading_loses_its_slot(server, two_replicas):
    key_id, headers = server.new_key()
    body = json.dumps(ENDLESS | {"n": 8}).encode()
    head = (
        f"POST {COMPLETIONS} HTTP/1.1\r\nHost: a\r\nAuthorization: {headers['Authorization']}\r\n"
    )
    head += f"Content-Length: {len(body)}\r\n\r\n"
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.connect(("127.0.0.1", server.port))
        connection.sendall(head.encode() + body)
        assert connection.recv(12, socket.MSG_WAITALL) == b"HTTP/1.1 200"
        # A request is logged when it ends.
        entry = rf'"key_id":"{key_id}".*"completion_tokens":(\d+)'
        (written,) = eventually(lambda: re.findall(entry, server.log))
        assert 0 < int(written) < ENDLESS["max_tokens"]
        eventually(lambda: server.load_of("smol") == (0, 0))


def test_a_kill(server, undisturbed, receiver):
    trace_ids = assert_cases_survive(server, undisturbed, kill, replicas=2, sides=["left"], hit=5)
    until_serving(server, 2)

    traces = [receiver.generation(trace_id) for trace_id in trace_ids]
    moved = [(operation, spans) for operation, spans in traces if "failover" in names(spans)]
    assert sum(names(spans).count("failover") for _, spans in moved) >= 5
    decodes = [span for _, spans in moved for span in spans if span.name == "decode"]
    assert len({span.attributes["rayloom.replica.id"] for span in decodes}) > 1
    for operation, spans in moved:
        assert names(spans[-4:]) == ["failover", *ON_A_REPLICA]
        assert (spans[-5].error, spans[-1].error, operation.error) == ("replica_lost", None, None)
        tokens = sum(span.attributes.get("rayloom.output_tokens", 0) for span in spans)
        assert tokens == operation.attributes["gen_ai.usage.output_tokens"]


def test_an_adapters_requests_go_to_its_holder_and_survive_its_death(
    server, two_replicas, tmp_path
):
    from tests.support.adapters import save_adapter

    def holders():
        (adapter,) = server.admin("GET", "adapters")["data"]
        return adapter["replicas"]

    def all_went_to_the_holder(seed):
        until_serving(server, 2)
        folder = save_adapter(models.SMOL, tmp_path / str(seed), seed=seed)
        with server.with_adapter("legal", "smol", folder) as added:
            (holder,) = added["replicas"]
            for _ in range(6):
                unary(server, COMPLETIONS, model="legal", prompt="Hi", max_tokens=1)
            until_serving(server, 2)
            stream = Endless(server, "legal")
            stream.wait_for_chunks(2)
            (busy,) = eventually(lambda: [r for r in server.replicas("smol") if r["in_flight"]])
            if (busy["id"], holders()) != (holder, [holder]):
                stream.halt()
                return False
            psutil.Process(busy["pid"]).kill()
            eventually(lambda: server.metric("rayloom_failovers_total", model="legal") == 1)
            eventually(lambda: set(holders()) - {holder})
            stream.assert_undisturbed()
            return True

    # The router rightly passes over a holder that a busy machine keeps silent for some seconds.
    assert all_went_to_the_holder(seed=1) or all_went_to_the_holder(seed=2)
    until_serving(server, 2)


def test_a_freeze(server, undisturbed):
    def freeze(replica, afterwards):
        replica.suspend()
        afterwards.callback(thaw, replica)
        # The ingress has not noticed the freeze yet, so it sends some of these to that replica.
        replies = at_once(6, lambda: server.http.post("/tokenize", json={"prompt": "a"}))
        assert [reply.status_code for reply in replies] == [200] * 6

    assert_cases_survive(server, undisturbed, freeze, replicas=2, sides=["left"], hit=5)
    until_serving(server, 2)
    eventually(lambda: server.load_of("smol") == (0, 0))


def test_a_drain_that_ends_before_the_streams(server, undisturbed):
    def drain(replica, afterwards):
        """Serve chooses the replica that stops. Both have streams."""
        scale_to(server, 1)

    assert_cases_survive(server, undisturbed, drain, replicas=2, sides=["left", "right"], hit=1)
    until_serving(server, 1)


def test_with_one_replica_every_case_waits_for_the_next(server, undisturbed):
    every_case = len(CASES["left"])
    assert_cases_survive(server, undisturbed, kill, replicas=1, sides=["left"], hit=every_case)
    until_serving(server, 1)


def test_a_hybrids_stream_survives_a_kill_and_its_next_turn_reuses_the_first(server, tmp_path):
    described.save_with_tokenizer("qwen3_5_text", tmp_path, context=4096)
    messages = user("Tell me about the sea. " * 30)
    body = {"model": "hybrid", "messages": messages, "max_tokens": 600, "ignore_eos": True}
    body |= {"seed": 1, "logprobs": True, "stream": True}

    def kill_in_mid_stream():
        expected = Client(server, CHAT, body).result()
        replica = psutil.Process(server.only_replica("hybrid")["pid"])
        (stream,) = freeze_in_mid_stream(replica, lambda: [Client(server, CHAT, body)])
        replica.kill()
        assert stream.result() == expected

    with server.added("hybrid", source=str(tmp_path), num_threads=1):
        assert until_it_hits(server, "hybrid", 1, kill_in_mid_stream) == 1

        messages = user("Tell me about the hills. " * 30)
        first = unary(server, CHAT, model="hybrid", messages=messages, max_tokens=20)
        messages += [first["choices"][0]["message"], *user("Go on.")]
        second = unary(server, CHAT, model="hybrid", messages=messages, max_tokens=1)
    reused = second["usage"]["prompt_tokens_details"]["cached_tokens"]
    assert reused >= 0.8 * first["usage"]["total_tokens"]


def status_with_no_replica(server, path, killed):
    """Asks for a path just after a kill, and keeps the next replica from loading meanwhile."""

    def successors():
        return [each for each in server.replica_processes("model-smol") if each != killed]

    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as afterwards:
        asking = pool.submit(server.http.get, path)
        for successor in eventually(successors):
            successor.suspend()
            afterwards.callback(thaw, successor)
        return asking.result().status_code


def test_a_request_that_kills_replicas_is_stopped_and_its_neighbour_is_not(server, one_replica):
    innocent = Endless(server, "smol")
    innocent.wait_for_chunks()
    # Its prefill is long, so it has no output to show when its replicas die.
    killer = Client(server, COMPLETIONS, {"prompt": [7] * 8000, "max_tokens": 1, "stream": False})
    for path in ("/health_generate", "/health"):
        replica = busy_replica(server, 2)
        innocent.wait_for_chunks()
        replica.kill()
        eventually(lambda replica=replica: not replica.is_running())
        assert status_with_no_replica(server, path, replica) == 503
    killer.join(200)
    assert (killer.status, json.loads(killer.text)["error"]["code"]) == (500, "replicas_lost")
    innocent.assert_undisturbed()
