"""A request, and the work that it leaves behind, are the same through either ingress."""

from openai.types.responses import ResponseStreamEvent

from tests.cluster.ingresses.helpers import billed, until_both_serve
from tests.support.cases import Client
from tests.support.server import eventually
from tests.support.traces import assert_a_request_is_traced
from tests.support.traffic import ENDLESS, SHORT, at_once
from tests.support.wire import COMPLETIONS, RESPONSES, error_of, frames, named_events, user


def test_a_request_is_traced(server, receiver):
    assert_a_request_is_traced(server, receiver, "scripted")


def test_a_shared_prefix_cache_and_a_trusted_proxy(server):
    body = SHORT | {"prompt": [9] * 40, "max_tokens": 1}
    for _ in range(2):
        reply = server.http.post(
            COMPLETIONS, json=body, headers=server.new_key()[1] | {"x-forwarded-for": "203.0.113.7"}
        )
    assert reply.json()["usage"]["prompt_tokens_details"]["cached_tokens"] == 32
    assert eventually(lambda: '"client":"203.0.113.7"' in server.log)


def test_a_background_stream_is_read_through_both_and_by_its_key_alone(server):
    key_id, headers = server.new_key()
    _, other = server.new_key()
    body = {"model": "scripted", "input": "Hi", "max_output_tokens": 20, "background": True}
    path = f"{RESPONSES}/{server.http.post(RESPONSES, json=body, headers=headers).json()['id']}"

    def read_stream():
        return server.http.get(f"{path}?stream=true&starting_after=1", headers=headers).text

    streams = until_both_serve(server, key_id, f"{RESPONSES}/", lambda: at_once(16, read_stream))
    assert len({str(named_events(stream, ResponseStreamEvent)) for stream in streams}) == 1
    assert named_events(streams[0], ResponseStreamEvent)[0]["sequence_number"] == 2
    for method, tail in (("GET", ""), ("DELETE", ""), ("POST", "/cancel"), ("GET", "/input_items")):
        error_of(server.http.request(method, path + tail, headers=other), 404)
    error_of(
        server.http.post(
            RESPONSES, json=body | {"previous_response_id": path.rpartition("/")[2]}, headers=other
        ),
        404,
    )
    response = server.http.get(path, headers=headers).json()
    eventually(lambda: billed(server, key_id) == response["usage"]["total_tokens"])


def test_halting_aborting_and_stats_reach_the_callers_own_requests_on_both(server):
    key_id, mine = server.new_key()
    _, theirs = server.new_key()
    body = {"model": "smol", "text": "Count:", "rid": "same", "stream": True}
    body["sampling_params"] = {"max_new_tokens": 8000, "ignore_eos": True}
    unnamed, other = (
        Client(server, COMPLETIONS, ENDLESS, mine),
        Client(server, "/generate", body, theirs),
    )
    eventually(lambda: unnamed.text and other.text)

    def abort_six():
        named = [Client(server, "/generate", body, mine) for _ in range(6)]
        eventually(lambda: all(client.text for client in named))
        server.http.post("/abort_request", json={"rid": ""}, headers=theirs).raise_for_status()
        server.http.post("/abort_request", json={"rid": "same"}, headers=mine).raise_for_status()
        for client in named:
            client.join(60)
        return named

    for client in until_both_serve(server, key_id, "/generate", abort_six):
        *pieces, last = frames(client.text)
        assert last["meta_info"]["finish_reason"]["type"] == "abort"
        # This server streams increments.
        assert (
            sum(len(piece["output_ids"]) for piece in (*pieces, last))
            == last["meta_info"]["completion_tokens"]
        )
    assert (unnamed.is_alive(), other.is_alive()) == (True, True)

    assert server.http.get("/api/v1/halt", headers=mine).json() == {"terminated": True}
    unnamed.join(60)
    written = frames(unnamed.text)[-1]["usage"]["completion_tokens"]
    assert set(
        at_once(8, lambda: server.http.get("/api/v0/stats", headers=mine).json()["output_tokens"])
    ) == {written}
    assert (
        other.is_alive(),
        server.http.get("/api/v0/stats", headers=theirs).json()["output_tokens"],
    ) == (True, 0)
    server.http.post("/abort_request", json={"abort_all": True}, headers=theirs).raise_for_status()
    eventually(lambda: not other.is_alive())


def test_one_keys_assistants_and_threads_are_not_found_by_another(server):
    _, mine = server.new_key()
    _, theirs = server.new_key()
    assistant = server.http.post("/v1/assistants", json={"model": "scripted"}, headers=mine).json()
    run = {"assistant_id": assistant["id"], "max_completion_tokens": 2}
    made = server.http.post(
        "/v1/threads/runs", json=run | {"thread": {"messages": user("Hi")}}, headers=mine
    ).json()
    thread = f"/v1/threads/{made['thread_id']}"
    for path in (
        f"/v1/assistants/{assistant['id']}",
        thread,
        f"{thread}/messages",
        f"{thread}/runs/{made['id']}/steps",
    ):
        assert [server.http.get(path, headers=key).status_code for key in (mine, theirs)] == [
            200,
            404,
        ]
    for method, path in (
        ("DELETE", thread),
        ("POST", thread),
        ("POST", "/v1/threads/runs"),
        ("POST", f"{thread}/runs"),
    ):
        error_of(server.http.request(method, path, json=run, headers=theirs), 404)
    assert server.http.get("/v1/assistants", headers=theirs).json()["data"] == []
    own_run = f"{thread}/runs/{made['id']}"
    eventually(lambda: server.http.get(own_run, headers=mine).json()["status"] == "incomplete")
