"""Two ingress replicas on PostgreSQL, and what happens when a part dies or freezes."""

import contextlib
import functools
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from openai.types.responses import ResponseStreamEvent

from tests.cluster.batches import PacedBatch
from tests.cluster.jobs import EndlessResponse
from tests.cluster.processes import frozen, named_processes
from tests.support import freezes, models, money
from tests.support.audit import check_audit_log
from tests.support.cases import ENDLESS_FORMAT, Client
from tests.support.key_life_cycle import check_key_life_cycle
from tests.support.server import bearer, eventually, serve, within
from tests.support.storage import check_storage_quota
from tests.support.traces import assert_a_request_is_traced, receiving
from tests.support.traffic import at_once, traffic
from tests.support.visibility import SCRAPE_KEY, check_who_sees_what
from tests.support.wire import COMPLETIONS, RESPONSES, error_of, frames, named_events, user

CONTROL_LOST = "Control does not answer"
SHORT = {"model": "scripted", "prompt": "Now start"}  # 2 tokens in, 4 out
ENDLESS = {
    "model": "smol",
    "prompt": "Count:",
    "max_tokens": 8000,
    "ignore_eos": True,
    "stream": True,
}


@pytest.fixture(scope="module")
def receiver():
    with receiving() as started:
        yield started


@pytest.fixture(scope="module")
def server(tmp_path_factory, scripted_folder, postgres, receiver):
    settings = {
        "models": [
            {"name": "scripted", "source": str(scripted_folder), "num_threads": 1},
            {"name": "smol", "source": models.SMOL, "num_threads": 1},
        ],
        "ingress": {"max_replicas": 2, "target_ongoing_requests": 2, "scale_down_after_s": 3600},
        "share_prefix_cache": True,
        "incremental_streaming_output": True,
        "trusted_proxies": ["127.0.0.1"],
    }
    env = {
        "RAYLOOM_ADMIN_KEYS": "boss",
        "RAYLOOM_METRICS_KEYS": SCRAPE_KEY,
        "RAYLOOM_DATABASE_URL": postgres.new_database(),
    }
    env |= receiver.variables
    with serve(tmp_path_factory.mktemp("ingresses"), env=env, key="boss", **settings) as started:
        eventually(lambda: started.metric("rayloom_ingress_replicas") == 1)
        with traffic(started, 6, **ENDLESS | {"max_tokens": 20}):
            eventually(lambda: len(ingresses_that_served(started, "env_")) == 2, seconds=150)
        yield started


def ingresses_that_served(server, key_id, route=""):
    logged = rf'ingress pid=(\d+).*"route":"{route}.*"key_id":"{key_id}'
    return set(re.findall(logged, server.log))


def until_both_serve(server, key_id, route, send):
    """Calls `send` until both ingresses have logged the key on the route. Returns all results."""
    results = []

    def both_have_served():
        results.extend(send())
        return within(2, lambda: len(ingresses_that_served(server, key_id, route)) == 2)

    eventually(both_have_served, seconds=150)
    return results


def test_a_request_is_traced(server, receiver):
    assert_a_request_is_traced(server, receiver, "scripted")


def assert_limit_holds(server, limit, check):
    """Tries a new key with the limit, and another if an ingress lost Control during the attempt.

    A limit is shared through Control, so it holds only loosely while Control is stalled.
    """
    for _ in range(4):
        eventually(lambda: server.metric("rayloom_ingress_replicas") == 2)
        losses = server.log.count(CONTROL_LOST)
        key_id, headers = server.new_key(**limit)
        # An ingress that knows the new key has synced just now.
        list_models = functools.partial(server.http.get, "/v1/models", headers=headers)
        until_both_serve(server, key_id, "/v1/models", functools.partial(at_once, 4, list_models))
        try:
            return check(key_id, headers)
        except AssertionError:
            if not within(20, lambda losses=losses: server.log.count(CONTROL_LOST) > losses):
                raise
    raise AssertionError("Control was lost during every attempt")


def statuses(server, headers, count):
    replies = at_once(count, lambda: server.http.post(COMPLETIONS, json=SHORT, headers=headers))
    return [reply.status_code for reply in replies]


def billed(server, key_id):
    reply = server.http.get(f"/admin/usage?key_id={key_id}")
    if reply.status_code != 200:
        return None
    return sum(row["total_tokens"] for row in reply.json()["data"])


@pytest.fixture
def recovery(server):
    """After a test that breaks the cluster, waits until it is whole again for the next test."""
    yield
    eventually(lambda: server.http.get("/admin/models").status_code == 200, seconds=150)
    key_id, headers = server.new_key()

    def both_ingresses_read_the_store():
        replies = at_once(8, lambda: server.http.get("/v1/assistants", headers=headers))
        all_served = all(reply.status_code == 200 for reply in replies)
        return all_served and len(ingresses_that_served(server, key_id)) == 2

    eventually(both_ingresses_read_the_store, seconds=150)
    eventually(lambda: server.metric("rayloom_ingress_replicas") == 2)
    eventually(lambda: all(model["replicas"] for model in server.models().values()))


def test_the_ingress_scaled_to_two_and_both_take_a_new_key_and_its_revocation(server):
    eventually(lambda: server.metric("rayloom_ingress_replicas") == 2)
    key_id, headers = server.new_key()
    results = until_both_serve(server, key_id, COMPLETIONS, lambda: statuses(server, headers, 16))
    assert set(results) == {200}
    server.admin("DELETE", f"keys/{key_id}")
    eventually(lambda: statuses(server, headers, 16) == [401] * 16, seconds=20)


def test_a_key_is_imported_rotated_disabled_and_expires(server):
    check_key_life_cycle(server)


@pytest.mark.parametrize(
    "limit", [{"requests_per_minute": 20}, {"tokens_per_day": 120}, {"tokens_per_minute": 120}]
)
def test_a_limit_of_twenty_requests_holds_across_both(server, limit):
    def check(key_id, headers):
        def send():
            return statuses(server, headers, 30) + statuses(server, headers, 30)

        results = until_both_serve(server, key_id, COMPLETIONS, send)
        eventually(lambda: billed(server, key_id) == 6 * results.count(200))
        assert set(results) == {200, 429}
        assert 20 <= results.count(200) <= 24

    assert_limit_holds(server, limit, check)


def test_a_teams_budget_of_twenty_requests_holds_across_both_and_all_its_keys(server):
    def check(key_id, headers):
        budget = {"amount": 20, "period": "month"}
        team = server.admin("POST", "teams", name=f"of {key_id}", budget=budget)["id"]
        server.admin("POST", f"keys/{key_id}", team=team)
        teammate_id, teammate = server.new_key(team=team)
        # An ingress that knows the teammate knows the first key's team too.
        list_models = functools.partial(server.http.get, "/v1/models", headers=teammate)
        until_both_serve(server, teammate_id, "/v1/models", lambda: at_once(4, list_models))

        def send():
            return statuses(server, headers, 15) + statuses(server, teammate, 30)

        results = until_both_serve(server, key_id, COMPLETIONS, send)
        assert set(results) == {200, 429}
        assert 20 <= results.count(200) <= 24

    with money.priced(server, money.ONE_A_REQUEST):
        assert_limit_holds(server, {}, check)


def test_the_csv_has_the_cost_of_the_replies(server):
    money.check_that_the_csv_has_the_cost_of_the_replies(server)


def test_a_spent_budget_refuses_all_of_a_teams_keys(server):
    money.check_that_a_spent_budget_refuses_all_of_a_teams_keys(server)


def test_a_concurrency_limit_holds_across_both(server):
    def check(_key_id, headers):
        with contextlib.ExitStack() as stack:

            def open_stream():
                return stack.enter_context(
                    server.http.stream("POST", COMPLETIONS, json=ENDLESS, headers=headers)
                ).status_code

            results = at_once(16, open_stream)
        eventually(lambda: statuses(server, headers, 4) == [200] * 4)
        assert set(results) == {200, 429}
        assert 4 <= results.count(200) <= 6

    assert_limit_holds(server, {"max_concurrent": 4}, check)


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


def test_the_storage_quota(server):
    check_storage_quota(server)


def test_who_sees_what(server):
    check_who_sees_what(server)


def test_the_audit_log(server):
    check_audit_log(server)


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


def await_metrics_of_both_ingresses(server):
    """A scrape may hold counts of the other ingress that are a second old."""
    key_id, headers = server.new_key()
    tokenize = functools.partial(server.http.post, "/tokenize", json=SHORT, headers=headers)
    sent = len(until_both_serve(server, key_id, "/tokenize", lambda: at_once(8, tokenize)))
    eventually(lambda: server.metric("rayloom_requests_total", route="/tokenize") == sent)


def test_control_killed_under_load_loses_no_request_usage_or_count(server, recovery):
    key_id, headers = server.new_key(requests_per_minute=100_000)

    def replica_pids():
        return [[each["pid"] for each in model["replicas"]] for model in server.models().values()]

    eventually(lambda: all(replica_pids()))
    replicas = replica_pids()
    counter = {"name": "rayloom_completion_tokens_total", "model": "scripted"}
    await_metrics_of_both_ingresses(server)
    before = server.metric(**counter)
    with traffic(server, 3, headers, **SHORT, max_tokens=10) as usages:
        eventually(lambda: len(usages) > 10)
        (control,) = server.replica_processes("control")
        # While Serve's controller is frozen, it cannot start another Control.
        (controller,) = named_processes(server.process.pid, "ServeController")
        with frozen(controller):
            control.kill()
            refused = server.http.post("/admin/keys", json={"name": "too early"})
            served = len(usages)
            eventually(lambda: len(usages) > served + 3)
        assert error_of(refused, 503)["code"] == "control_unavailable"
        eventually(lambda: server.http.get("/admin/models").status_code == 200, seconds=150)
    eventually(lambda: billed(server, key_id) == 12 * len(usages))
    eventually(lambda: server.metric(**counter) - before == 10 * len(usages))
    eventually(lambda: replica_pids() == replicas)
    assert "too early" not in [key["name"] for key in server.admin("GET", "keys")["data"]]


def test_a_frozen_ingress_is_replaced_and_each_request_sent_to_it_runs_once(server, recovery):
    before = server.metric("rayloom_freezes_total", role="ingress")
    names = [f"while frozen {number}" for number in range(8)]

    def create_key(name):
        return server.http.post("/admin/keys", json={"name": name})

    with freezes.frozen_ingress(server) as ingress, ThreadPoolExecutor(len(names)) as pool:
        replies = pool.map(create_key, names)
        assert statuses(server, {}, 8) == [200] * 8
    stored = [key["name"] for key in server.admin("GET", "keys")["data"]]
    for name, reply in zip(names, replies, strict=True):
        # On a busy machine, Control may be away for a moment.
        if "control_unavailable" not in reply.text:
            assert (reply.status_code, stored.count(name)) == (200, 1), reply.text
    eventually(lambda: f"Killed the frozen ingress with pid {ingress.pid}," in server.log)
    eventually(lambda: server.metric("rayloom_freezes_total", role="ingress") == before + 1)


def test_a_frozen_proxy_and_a_frozen_control_are_replaced_and_nothing_else(server, recovery):
    ingresses = set(server.replica_processes("ingress"))
    with freezes.frozen_control(server) as control, freezes.frozen_proxy(server) as proxy:
        pass
    eventually(lambda: f"Killed the frozen proxy with pid {proxy.pid}," in server.log)
    eventually(lambda: f"Killed the frozen control with pid {control.pid}," in server.log)
    assert set(server.replica_processes("ingress")) == ingresses


def test_while_the_database_is_down_keys_are_served_and_usage_is_kept(server, postgres, recovery):
    eventually(lambda: server.metric("rayloom_database_up") == 1)
    key_id, headers = server.new_key()
    batch = PacedBatch(server, "scripted", lines=300)
    batch.run_towards(server, 0.8)
    postgres.stop()
    try:
        assert statuses(server, headers, 8) == [200] * 8
        for path in ("/admin/keys", "/admin/models"):
            assert (
                error_of(server.http.post(path, json={"name": "new"}), 503)["code"]
                == "store_unavailable"
            )
        error_of(server.http.post("/admin/models/smol/unload"), 503)
        respond = {"model": "scripted", "input": "Hi", "max_output_tokens": 2}
        assert server.http.post(RESPONSES, json=respond).json()["store"] is False
        last = named_events(
            server.http.post(RESPONSES, json=respond | {"stream": True}).text, ResponseStreamEvent
        )[-1]
        assert (last["type"], last["response"]["store"]) == ("response.incomplete", False)
        error_of(server.http.post(RESPONSES, json=respond | {"background": True}), 503)
        eventually(lambda: server.metric("rayloom_database_up") == 0)
        assert server.models()["smol"]["state"] == "serving"
        # A Control that starts now knows no keys, and must not make the ingresses forget theirs.
        (control,) = server.replica_processes("control")
        control.kill()
        eventually(
            lambda: (
                set(re.findall(r"pid=(\d+).*The database is unavailable", server.log))
                - {str(control.pid)}
            )
        )
        assert statuses(server, headers, 8) == [200] * 8
    finally:
        postgres.start()
    eventually(lambda: billed(server, key_id) == 6 * 16)
    batch.finish_and_check(server)
    assert "hunter2" not in server.log


def test_a_background_response_and_a_run_whose_ingress_dies_are_adopted(server, recovery):
    key = server.admin("POST", "keys", name="jobs")
    beta = server.client.with_options(api_key=key["key"]).beta
    assistant = beta.assistants.create(model="smol", response_format=ENDLESS_FORMAT)
    run = beta.threads.create_and_run(assistant_id=assistant.id, thread={"messages": user("Count")})
    response = EndlessResponse(server, "smol", 8000, bearer(key["key"]))
    eventually(lambda: len(beta.threads.messages.list(run.thread_id).data) == 2)
    for ingress in server.replica_processes("ingress"):
        ingress.kill()
    response.wait_until_it_goes_on(server)
    eventually(lambda: f"Adopted {run.id}" in server.log)

    def run_text():
        reply, _question = beta.threads.messages.list(run.thread_id).data
        return reply.content[0].text.value

    at_adoption = run_text()
    eventually(lambda: len(run_text()) > len(at_adoption))
    response_tokens = response.halt_and_check(server)
    halted = beta.threads.runs.poll(run.id, thread_id=run.thread_id)
    assert (halted.status, run_text()[: len(at_adoption)]) == ("cancelled", at_adoption)
    eventually(lambda: billed(server, key["id"]) == response_tokens + halted.usage.total_tokens)
    eventually(lambda: server.load_of("smol") == (0, 0))
