"""Two nodes with three logical GPUs. Without CUDA the replicas compute on the CPU, but Ray pins them all the same."""

import contextlib
import sys

import psutil
import pytest

from tests.support import models, two_nodes
from tests.support.server import eventually, serve, serve_config
from tests.support.wire import COMPLETIONS, error_of, fold, frames, unary


@pytest.fixture(scope="module")
def server(tmp_path_factory, scripted_folder):
    entries = [
        {"name": "whole", "source": models.SMOL, "min_replicas": 2, "num_threads": 1},
        {"name": "halves", "num_gpus": 0.5, "min_replicas": 2, "load": "manual"},
        {"name": "first", "load": "on_demand"},
        {"name": "second", "load": "on_demand"},
    ]
    entries = [{"source": str(scripted_folder)} | entry for entry in entries]
    command = sys.executable, two_nodes.__file__
    # The nodes' proxies would share one port here, and a client's connection could die with the worker.
    document = serve_config(0, models=entries, placement_timeout_s=8) | {
        "proxy_location": "HeadOnly"
    }
    with serve(tmp_path_factory.mktemp("gpus"), command, document=document) as started:
        eventually(lambda: len(devices(started, "whole")) == 2)
        yield started


def devices(server, name):
    return [(replica["node"], replica["device"]) for replica in server.models()[name]["replicas"]]


def test_replicas_get_a_device_each_and_fractions_share_one(server):
    server.admin("POST", "models/halves/load")
    whole, halves = devices(server, "whole"), devices(server, "halves")
    assert (len(set(whole)), len(halves), len(set(halves)), len({*whole, *halves})) == (2, 2, 1, 3)
    assert len({node for node, _ in whole + halves}) == 2
    assert sorted(device for _, device in {*whole, *halves}) == ["cuda:0", "cuda:0", "cuda:1"]
    assert (
        unary(server, COMPLETIONS, model="halves", prompt="Now start")["choices"][0]["text"]
        == " red green blue"
    )

    refused = error_of(server.http.post("/admin/models/first/load"), 422)
    assert "no free GPU: a replica needs 1, and the cluster has 0 free of 3" in refused["message"]
    server.admin("POST", "models/halves/unload")


def test_an_idle_model_sleeps_early_when_another_needs_its_gpu(server):
    server.admin("POST", "models/first/load")
    device = devices(server, "first")
    assert (
        unary(server, COMPLETIONS, model="second", prompt="Now start")["choices"][0]["text"]
        == " red green blue"
    )
    assert (server.models()["first"]["state"], devices(server, "second")) == ("sleeping", device)
    assert len(devices(server, "whole")) == 2


def test_streams_outlive_the_node_of_their_replica(server):
    server.admin("POST", "models/second/unload")
    body = {
        "model": "whole",
        "prompt": "Once",
        "max_tokens": 250,
        "ignore_eos": True,
        "seed": 1,
        "logprobs": 1,
    }
    expected = unary(server, COMPLETIONS, **body)["choices"]
    children = psutil.Process(server.process.pid).children()
    worker = max(
        (child for child in children if child.name() == "raylet"), key=psutil.Process.create_time
    )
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
    assert server.metric("rayloom_failovers_total") >= 1
