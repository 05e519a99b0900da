"""Loading, unloading and autoscaling under traffic."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support import models
from tests.support.faults import Endless
from tests.support.server import eventually, serve
from tests.support.traffic import at_once, traffic
from tests.support.wire import COMPLETIONS, error_of, fold, frames, unary

STORY = {"model": "smol", "prompt": "Once", "ignore_eos": True}


@pytest.fixture(scope="module")
def server(tmp_path_factory, scripted_folder):
    smol = {"name": "smol", "source": models.SMOL, "num_threads": 1, "max_replicas": 2}
    entries = [
        smol | {"target_ongoing_requests": 2, "scale_down_after_s": 3},
        {
            "name": "lazy",
            "source": str(scripted_folder),
            "load": "on_demand",
            "scale_down_after_s": 3,
        },
    ]
    with serve(
        tmp_path_factory.mktemp("scaling"),
        models=entries,
        drain_timeout_s=15,
        placement_timeout_s=2,
    ) as started:
        yield started


def pids(server, name):
    return {replica["pid"] for replica in server.models()[name]["replicas"]}


def listed(server):
    return [model["id"] for model in server.http.get("/v1/models").json()["data"]]


def text_of(server, model):
    return unary(server, COMPLETIONS, model=model, prompt="Now start")["choices"][0]["text"]


@pytest.fixture(autouse=True)
def one_idle_replica_of_smol(server):
    if server.models()["smol"]["state"] != "serving":
        server.admin("POST", "models/smol/load", min_replicas=1, max_replicas=2)
    eventually(lambda: len(pids(server, "smol")) == 1 and server.load_of("smol") == (0, 0))


def test_one_to_two_to_one_replicas_with_no_failed_request_and_no_falling_counter(server):
    def prefills():
        return server.metric("rayloom_prefill_seconds_count", model="smol")

    def tokens():
        return server.metric("rayloom_completion_tokens_total", model="smol")

    earlier_prefills = prefills()
    earlier_tokens = tokens()
    with traffic(server, 1, **STORY, max_tokens=100) as steady:
        with traffic(server, 5, **STORY, max_tokens=30) as burst:
            eventually(lambda: len(pids(server, "smol")) == 2, seconds=150)
            eventually(
                lambda: all(replica["in_flight"] for replica in server.models()["smol"]["replicas"])
            )
        with_two_replicas = prefills()
        eventually(lambda: len(pids(server, "smol")) == 1)
    assert prefills() >= with_two_replicas > earlier_prefills
    eventually(lambda: tokens() - earlier_tokens == 100 * len(steady) + 30 * len(burst))
    eventually(lambda: prefills() - earlier_prefills == len(steady) + len(burst))


def test_an_on_demand_model_wakes_for_requests_and_sleeps_again(server):
    for path in (
        "/health",
        "/ready",
        "/metrics",
        "/v1/models/lazy",
        "/health_generate",
        "/flush_cache",
    ):
        server.http.get(path).raise_for_status()
    assert (server.models()["lazy"]["state"], listed(server)) == ("sleeping", ["smol", "lazy"])
    assert at_once(3, lambda: text_of(server, "lazy")) == [" red green blue"] * 3
    # Probing it does not keep it awake.
    eventually(
        lambda: (
            server.http.get("/health_generate").raise_for_status()
            and not server.replica_processes("model-lazy")
        )
    )
    assert server.models()["lazy"]["state"] == "sleeping"


def test_a_batch_wakes_a_sleeping_model_and_scales_it_up(server, scripted_folder):
    entry = {"source": str(scripted_folder), "load": "on_demand", "num_threads": 1}
    entry |= {"max_replicas": 2, "max_batch_size": 1, "target_ongoing_requests": 2}
    body = STORY | {"model": "batched", "max_tokens": 100}
    line = {"method": "POST", "url": COMPLETIONS, "body": body}
    # These are far more lines than one replica answers while another loads.
    lines = "\n".join(json.dumps(line | {"custom_id": str(number)}) for number in range(20_000))
    batches = server.client.batches

    def busy_replicas():
        return sum(replica["in_flight"] > 0 for replica in server.replicas("batched"))

    with server.added("batched", **entry) as model:
        assert model["state"] == "sleeping"
        file = server.client.files.create(file=("in.jsonl", lines.encode()), purpose="batch")
        batch = batches.create(input_file_id=file.id, endpoint=COMPLETIONS, completion_window="24h")
        try:
            eventually(lambda: busy_replicas() == 2, seconds=200)
            assert text_of(server, "batched") == " red green blue"
        finally:
            batches.cancel(batch.id)
        eventually(lambda: batches.retrieve(batch.id).status == "cancelled")
    counts = batches.retrieve(batch.id).request_counts
    assert counts.completed > counts.failed == 0


def test_a_model_is_added_and_removed_while_another_streams(server, scripted_folder):
    before = server.only_replica("smol")["pid"]
    with traffic(server, 1, **STORY, max_tokens=150):
        added = server.admin("POST", "models", name="team/new one", source=str(scripted_folder))
        assert (added, text_of(server, "team/new one")) == (
            {"status": "loaded", "model": "team/new one"},
            " red green blue",
        )
        assert (
            error_of(server.http.post("/admin/models", json={"name": "team/new one"}), 409)["code"]
            == "model_exists"
        )
        pid = server.only_replica("team/new one")["pid"]
        assert server.admin("DELETE", "models/team%2Fnew%20one")["drained"]
    eventually(lambda: pids(server, "smol") == {before})
    error_of(server.http.post(COMPLETIONS, json={"model": "team/new one", "prompt": "Hi"}), 404)
    eventually(lambda: not psutil.pid_exists(pid))
    assert error_of(server.http.delete("/admin/models/smol"), 409)["code"] == "model_is_configured"
    assert error_of(server.http.post("/admin/models/nope/load"), 404)["code"] == "model_not_found"


def test_a_failed_load_gives_its_cause_and_can_be_tried_again(server, scripted_folder, tmp_path):
    server.admin("POST", "models", name="late", source=str(tmp_path / "late"), load="manual")
    assert "no such folder" in error_of(server.http.post("/admin/models/late/load"), 422)["message"]
    refused = server.http.post(COMPLETIONS, json={"model": "late", "prompt": "Hi"})
    assert error_of(refused, 503)["code"] == "model_load_failed"

    # A pipe makes the load hang, so that the replica can be killed in it, as for lack of memory.
    (tmp_path / "late").mkdir()
    os.mkfifo(tmp_path / "late/config.json")
    eventually(lambda: not server.replica_processes("model-late"))
    with ThreadPoolExecutor() as pool:
        loading = pool.submit(server.http.post, "/admin/models/late/load")
        with (tmp_path / "late/config.json").open("w"):
            server.replica_processes("model-late")[0].kill()
            assert "ran out of memory" in error_of(loading.result(), 422)["message"]
            # Until now the pipe kept a second replica from failing with another cause.
            (tmp_path / "late/config.json").unlink()
    eventually(lambda: not server.replica_processes("model-late"))

    shutil.copytree(scripted_folder, tmp_path / "late", dirs_exist_ok=True)
    assert server.admin("POST", "models/late/load") == {"status": "loaded", "model": "late"}
    assert (text_of(server, "late"), server.models()["late"]["error"]) == (" red green blue", None)
    with server.abandoned("/admin/models/late", {}, method="DELETE"):
        eventually(lambda: "late" not in listed(server))
    eventually(lambda: "late" not in server.models())  # although the admin hung up


def test_a_request_to_a_model_that_cannot_be_placed_does_not_hang(server, scripted_folder):
    server.admin(
        "POST", "models", name="hungry", source=str(scripted_folder), load="on_demand", num_cpus=999
    )
    reply = server.http.post(COMPLETIONS, json={"model": "hungry", "prompt": "Hi"})
    assert "no free CPU: a replica needs 999" in error_of(reply, 503)["message"]
    server.admin("DELETE", "models/hungry")


def test_unload_closes_the_gate_lets_a_stream_finish_and_cuts_one_that_outlasts_the_limit(server):
    def unload_during(stream, meanwhile):
        stream.wait_for_chunks()
        with ThreadPoolExecutor() as pool:
            unloading = pool.submit(server.admin, "POST", "models/smol/unload")
            eventually(lambda: "smol" not in listed(server))
            refused = server.http.post(COMPLETIONS, json=STORY | {"stream": True})
            assert error_of(refused, 503)["code"] == "model_not_loaded"
            meanwhile(stream)
            stream.join(240)
            return frames(stream.text), unloading.result()

    def finish(stream):
        stream.wait_for_chunks(5)
        stream.halt()

    chunks, result = unload_during(Endless(server, "smol"), finish)
    assert fold(chunks)[0]["finish_reason"] == "stop"
    assert result == {"status": "unloaded", "model": "smol", "drained": True}
    state = server.models()["smol"]
    assert (state["state"], state["loaded"], state["accepting"], state["replicas"]) == (
        "unloaded",
        False,
        False,
        [],
    )
    eventually(lambda: not server.replica_processes("model-smol"))
    assert server.http.get("/ready").status_code == 200

    server.admin("POST", "models/smol/load", min_replicas=2, max_replicas=3)
    assert len(pids(server, "smol")) == 2
    (*_, last), result = unload_during(Endless(server, "smol"), lambda stream: None)
    assert (last["error"]["code"], result["drained"], pids(server, "smol")) == (
        "model_not_loaded",
        False,
        set(),
    )
