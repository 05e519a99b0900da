"""What happens when an ingress, Control, the proxy or the database dies or freezes."""

import functools
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from openai.types.responses import ResponseStreamEvent

from tests.cluster.batches import PacedBatch
from tests.cluster.ingresses.helpers import (
    billed,
    ingresses_that_served,
    statuses,
    until_both_serve,
)
from tests.cluster.jobs import EndlessResponse
from tests.cluster.processes import frozen, named_processes
from tests.support import freezes
from tests.support.cases import ENDLESS_FORMAT
from tests.support.server import bearer, eventually
from tests.support.traffic import SHORT, at_once, traffic
from tests.support.wire import RESPONSES, error_of, named_events, user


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
