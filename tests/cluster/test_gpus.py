"""Two nodes with three logical GPUs, and with a proxy and an ingress on each.

Ray pins the replicas to them, and a hook of the tests makes the replicas compute on the CPU.
"""

import contextlib
import functools
import itertools
import re
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
import pytest

from deployments.serve_variables import PROXY_CALLBACK
from tests.cluster.processes import frozen, named_processes
from tests.support import models, two_nodes
from tests.support.deploys import save_repeater
from tests.support.faults import Endless
from tests.support.logical_gpus import UNAIDED, with_logical_gpus
from tests.support.server import eventually, free_port, serve, serve_config, within
from tests.support.traffic import at_once
from tests.support.wire import COMPLETIONS, error_of, frames, unary

INGRESS = "ServeReplica:rayloom:ingress"


@pytest.fixture(scope="module")
def worker_port():
    """The port of the worker's proxy. On the head's port, it would take some of the clients."""
    return free_port()


@pytest.fixture(scope="module")
def server(tmp_path_factory, scripted_folder, worker_port):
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
    ingress = {"min_replicas": 2, "max_replicas": 2, "nodes": "any"}
    document = serve_config(0, models=entries, placement_timeout_s=8, ingress=ingress)
    document["proxy_location"] = "EveryNode"
    document["applications"][0]["deployments"] = [{"name": "ingress", "max_replicas_per_node": 1}]
    env = {
        PROXY_CALLBACK: "deployments.proxy.middlewares",
        "RAY_SERVE_WORKER_PROXY_HTTP_PORT": str(worker_port),
        # Otherwise the cluster would take 30 seconds to stop.
        "RAY_SERVE_PROXY_MIN_DRAINING_PERIOD_S": "1",
    }
    with serve(
        tmp_path_factory.mktemp("gpus"), command, env, document=with_logical_gpus(document)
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


def test_a_model_on_the_last_gpu_is_changed_while_its_requests_wait(server, tmp_path):
    def word():
        body = {"model": "first", "prompt": "a", "max_tokens": 1, "temperature": 0}
        return unary(server, COMPLETIONS, **body)["choices"][0]["text"]

    original = server.models()["first"]["source"]
    old_word = word()
    before = server.only_replica("first")
    refused = server.http.patch("/admin/models/first", json={"source": str(tmp_path / "typo")})
    assert "typo" in error_of(refused, 422)["message"]
    assert server.only_replica("first")["pid"] == before["pid"]

    words = [word()]
    with ThreadPoolExecutor() as pool:
        source = save_repeater(tmp_path, " and")
        changing = pool.submit(server.admin, "PATCH", "models/first", source=source)
        while not within(0.5, changing.done):
            words.append(word())
    words.append(word())
    after = server.only_replica("first")
    assert [each for each, _ in itertools.groupby(words)] == [old_word, " and"]
    assert (after["node"], after["device"]) == (before["node"], before["device"])
    assert after["version"] == changing.result()["version"] != before["version"]
    # A model that is unloaded takes a change without trying it.
    server.admin("PATCH", "models/first", load="manual")
    server.admin("PATCH", "models/first", source=original, load="on_demand")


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
    _, worker = raylets(server)
    on_worker = {process.pid for process in worker.children(recursive=True)}

    def worker_has_a_stream():
        replicas = server.replicas("whole")
        return any(each["in_flight"] for each in replicas if each["pid"] in on_worker)

    eventually(lambda: server.load_of("whole")[0] == 0)
    streams = []
    while not streams or not within(3, worker_has_a_stream):
        assert len(streams) < 16
        streams.append(Endless(server, "whole"))
        streams[-1].wait_for_chunks()
    for process in (*worker.children(recursive=True), worker):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    eventually(lambda: server.metric("rayloom_failovers_total") >= 1)
    streams[0].assert_undisturbed(*streams[1:])


class Node:
    """One node's proxy and ingress, once the proxy takes the direct path."""

    def __init__(self, raylet, port):
        self._raylet = raylet
        self._url = f"http://127.0.0.1:{port}"
        eventually(lambda: self.processes(INGRESS) and self.takes_the_direct_path(), seconds=200)

    def processes(self, title):
        return named_processes(self._raylet.pid, title)

    def request(self, method, path, **options):
        return httpx.request(method, self._url + path, trust_env=False, timeout=120, **options)

    def takes_the_direct_path(self):
        """Only Serve's own routing obeys this header, and then answers with a 408."""
        hurried = {"x-request-timeout-seconds": "0.000001"}
        with contextlib.suppress(httpx.TransportError):
            replies = [self.request("GET", "/health", headers=each) for each in ({}, hurried)]
            return all(reply.status_code == 200 for reply in replies)

    def socket_folder(self):
        (ingress,) = self.processes(INGRESS)
        paths = [each.laddr for each in ingress.net_connections("unix")]
        return next((Path(path).parent for path in paths if "/rayloom" in path), None)

    def assert_it_streams(self, request_id="unnamed"):
        body = {"model": "whole", "prompt": "Once", "max_tokens": 3, "ignore_eos": True}
        body |= {"stream": True, "stream_options": {"include_usage": True}}
        reply = self.request("POST", COMPLETIONS, json=body, headers={"x-request-id": request_id})
        assert frames(reply.text)[-1]["usage"]["completion_tokens"] == 3


@pytest.fixture
def nodes(server, worker_port):
    ports = server.port, worker_port
    found = [Node(raylet, port) for raylet, port in zip(raylets(server), ports, strict=True)]
    for node in found:
        eventually(node.socket_folder, seconds=200)
        node.assert_it_streams()
    return found


def test_each_node_takes_its_own_traffic_and_no_process_is_on_the_path_of_both(server, nodes):
    one_of_a_kind = "ServeController|ServeReplica:rayloom:control|/gcs_server "
    shared = named_processes(server.process.pid, one_of_a_kind)
    assert len(shared) == 3
    for name, node, other in (("head", *nodes), ("worker", *reversed(nodes))):
        (ingress,) = node.processes(INGRESS)
        others = other.processes(f"ProxyActor|{INGRESS}")
        assert len(others) == 2
        with frozen(*shared, *others):
            at_once(4, functools.partial(node.assert_it_streams, f"to-{name}"))
        logged = re.compile(rf'ingress pid=(\d+).*"request_id":"to-{name}"')
        eventually(lambda logged=logged: len(logged.findall(server.log)) == 4)
        assert set(logged.findall(server.log)) == {str(ingress.pid)}


def test_a_proxy_that_can_reach_no_ingress_on_its_node_uses_a_tunnel(server, nodes):
    _, worker = nodes
    folder = worker.socket_folder()
    (ingress,) = worker.processes(INGRESS)
    # The next ingress on this node refuses to listen in a folder that others may enter.
    folder.chmod(0o755)
    try:
        ingress.kill()
        eventually(lambda: not worker.processes(INGRESS).count(ingress))
        eventually(worker.takes_the_direct_path, seconds=200)
        at_once(4, worker.assert_it_streams)
        large = {"model": "whole", "prompt": "Once", "unread": "x" * 2**20}
        assert worker.request("POST", "/tokenize", json=large).json()["count"] == 1
    finally:
        folder.chmod(0o700)
