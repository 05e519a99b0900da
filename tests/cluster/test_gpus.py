"""Two nodes with three logical GPUs.

Ray pins the replicas to them, and a hook of the tests makes the replicas compute on the CPU.
"""

import contextlib
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support import models, two_nodes
from tests.support.logical_gpus import UNAIDED, with_logical_gpus
from tests.support.server import eventually, serve, serve_config
from tests.support.wire import COMPLETIONS, error_of, fold, frames, unary


@pytest.fixture(scope="module")
def server(tmp_path_factory, scripted_folder):
    entries = [
        {"name": "whole", "source": models.SMOL, "min_replicas": 2, "num_threads": 1},
        {"name": "halves", "num_gpus": 0.5, "min_replicas": 2, "load": "manual"},
        {"name": "first", "load": "on_demand"},
        {"name": "second", "load": "on_demand"},
        {"name": "pair", "tensor_parallel": 2, "accelerator_type": "H100", "load": "on_demand"},
        {"name": UNAIDED, "load": "manual"},
    ]
    entries = [{"source": str(scripted_folder)} | entry for entry in entries]
    command = sys.executable, two_nodes.__file__
    # The nodes' proxies would share one port, and a client's connection could die with the worker.
    document = serve_config(0, models=entries, placement_timeout_s=8)
    document["proxy_location"] = "HeadOnly"
    with serve(
        tmp_path_factory.mktemp("gpus"), command, document=with_logical_gpus(document)
    ) as started:
        yield started


def devices(server, name):
    return [(replica["node"], replica["device"]) for replica in server.models()[name]["replicas"]]


def raylets(server):
    """The process of each live node, the head's first."""
    children = psutil.Process(server.process.pid).children()
    alive = [child for child in children if child.status() != psutil.STATUS_ZOMBIE]
    return sorted(
        (each for each in alive if each.name() == "raylet"), key=lambda p: p.create_time()
    )


@pytest.fixture(autouse=True)
def one_free_gpu(server):
    """Each test starts with both nodes, and with only the two replicas of "whole" on their GPUs."""
    if len(raylets(server)) == 1:
        server.process.send_signal(signal.SIGUSR1)
        eventually(lambda: len(raylets(server)) == 2)
    for name in ("halves", "first", "second", "pair", UNAIDED):
        if server.models()[name]["state"] not in ("sleeping", "unloaded"):
            server.admin("POST", f"models/{name}/unload")
    if server.models()["whole"]["state"] == "unloaded":
        server.admin("POST", "models/whole/load")
    eventually(lambda: len(devices(server, "whole")) == 2, seconds=200)


def text_of(server, model):
    return unary(server, COMPLETIONS, model=model, prompt="Now start")["choices"][0]["text"]


def test_replicas_get_a_device_each_and_fractions_share_one(server):
    server.admin("POST", "models/halves/load")
    whole = devices(server, "whole")
    halves = devices(server, "halves")
    assert len(set(whole)) == len(halves) == 2
    assert len(set(halves)) == 1
    assert set(whole).isdisjoint(halves)
    assert len({node for node, _ in whole + halves}) == 2
    assert sorted(device for _, device in {*whole, *halves}) == ["cuda:0", "cuda:0", "cuda:1"]
    assert text_of(server, "halves") == " red green blue"

    refused = error_of(server.http.post("/admin/models/first/load"), 422)
    assert "no free GPU: a replica needs 1, and the cluster has 0 free of 3" in refused["message"]


def test_an_idle_model_sleeps_early_when_another_needs_its_gpu(server):
    server.admin("POST", "models/first/load")
    device = devices(server, "first")
    assert text_of(server, "second") == " red green blue"
    assert (server.models()["first"]["state"], devices(server, "second")) == ("sleeping", device)
    assert len(devices(server, "whole")) == 2


def test_a_replica_of_two_ranks_takes_both_gpus_of_one_node(server):
    server.admin("POST", "models/whole/unload")
    assert text_of(server, "pair") == " red green blue"
    pair = server.models()["pair"]
    (replica,) = pair["replicas"]
    assert sorted(replica["devices"]) == ["cuda:0", "cuda:1"]
    assert (pair["gpus"], replica["ranks"], len(set(replica["pids"]))) == (2, 2, 2)


def test_a_replica_that_cannot_use_its_gpu_fails_with_the_cause(server):
    with ThreadPoolExecutor() as pool:
        entry = {"name": "picky", "source": "/unused", "accelerator_type": "a100"}
        adding = pool.submit(server.http.post, "/admin/models", json=entry)
        refused = error_of(server.http.post(f"/admin/models/{UNAIDED}/load"), 422)
        unplaced = error_of(adding.result(), 422)
    server.admin("DELETE", "models/picky")
    assert "Ray gave this replica a GPU, but " in refused["message"]
    assert server.models()[UNAIDED]["replicas"] == []
    assert "accelerator_type A100; the cluster's types are: H100, L4" in unplaced["message"]


def test_streams_outlive_the_node_of_their_replica(server):
    body = {
        "model": "whole",
        "prompt": "Once",
        "max_tokens": 250,
        "ignore_eos": True,
        "seed": 1,
        "logprobs": 1,
    }
    expected = unary(server, COMPLETIONS, **body)["choices"]
    _, worker = raylets(server)
    with contextlib.ExitStack() as stack:
        replies = [
            stack.enter_context(
                server.http.stream("POST", COMPLETIONS, json=body | {"stream": True})
            )
            for _ in "ab"
        ]
        streams = [reply.iter_text() for reply in replies]
        beginnings = [next(stream) for stream in streams]
        for process in (*worker.children(recursive=True), worker):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        for beginning, stream in zip(beginnings, streams, strict=True):
            assert fold(frames(beginning + "".join(stream))) == expected
    # Control, which adds the metrics up, can miss some reports while Ray gives the node up.
    eventually(lambda: server.http.get("/metrics").status_code == 200)
    assert server.metric("rayloom_failovers_total") >= 1
