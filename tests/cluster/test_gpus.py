"""Two nodes with three logical GPUs. Without CUDA the replicas compute on the CPU, but Ray pins them all the same."""

import sys

import pytest

from tests.support import two_nodes
from tests.support.server import eventually, serve
from tests.support.wire import COMPLETIONS, error_of, unary


@pytest.fixture(scope="module")
def server(tmp_path_factory, scripted_folder):
    entries = [
        {"name": "whole", "min_replicas": 2},
        {"name": "halves", "num_gpus": 0.5, "min_replicas": 2, "load": "manual"},
        {"name": "first", "load": "on_demand"},
        {"name": "second", "load": "on_demand"},
    ]
    entries = [entry | {"source": str(scripted_folder)} for entry in entries]
    command = sys.executable, two_nodes.__file__
    with serve(tmp_path_factory.mktemp("gpus"), command, models=entries, placement_timeout_s=8) as started:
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
    assert unary(server, COMPLETIONS, model="halves", prompt="Now start")["choices"][0]["text"] == " red green blue"

    refused = error_of(server.http.post("/admin/models/first/load"), 422)
    assert "no free GPU: a replica needs 1, and the cluster has 0 free of 3" in refused["message"]
    server.admin("POST", "models/halves/unload")


def test_an_idle_model_sleeps_early_when_another_needs_its_gpu(server):
    server.admin("POST", "models/first/load")
    device = devices(server, "first")
    assert unary(server, COMPLETIONS, model="second", prompt="Now start")["choices"][0]["text"] == " red green blue"
    assert (server.models()["first"]["state"], devices(server, "second")) == ("sleeping", device)
    assert len(devices(server, "whole")) == 2
