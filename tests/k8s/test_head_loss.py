"""The production overlay's head is killed and comes back, on a real cluster of two nodes.

One worker stands for the overlay's ingress pods and for one of its GPU pods.
"""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.cluster.processes import frozen, named_processes
from tests.support import models, needs
from tests.support.cases import Client
from tests.support.logical_gpus import with_logical_gpus
from tests.support.manifests import container, embedded, environment, groups, ray_service
from tests.support.processes import is_gone
from tests.support.ray_nodes import ray_cluster
from tests.support.server import eventually, free_port, running
from tests.support.wire import COMPLETIONS, frames, streamed

REDIS_PASSWORD = "hunter2"
STREAM_TOKENS = 1000
LONG_STREAM = {"prompt": "Now start", "max_tokens": STREAM_TOKENS, "ignore_eos": True}
LONG_STREAM |= {"stream": True, "stream_options": {"include_usage": True}}


@pytest.fixture
def redis_address(production, tmp_path):
    """Runs Redis with the overlay's arguments."""
    template = production["StatefulSet/rayloom-redis"]["spec"]["template"]
    arguments = container(template)["args"]
    arguments = [word.replace("$(REDIS_PASSWORD)", REDIS_PASSWORD) for word in arguments]
    port = free_port()
    command = [
        needs.program("redis-server"),
        *arguments,
        "--bind",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    log = tmp_path / "redis.log"
    with running(command, log, cwd=tmp_path) as process:
        eventually(lambda: "Ready to accept" in log.read_text() or process.poll())
        assert process.poll() is None, log.read_text()
        yield f"127.0.0.1:{port}"


def plain_variables(group):
    """The variables of a group's pods that do not come from the Secret."""
    variables = environment(group["template"])
    return {name: value for name, value in variables.items() if isinstance(value, str)}


def head_settings(production, redis_address, database_url, keys_file):
    """What KubeRay starts the head with, given the overlay's `gcsFaultToleranceOptions`."""
    assert "redisAddress" in ray_service(production)["rayClusterConfig"]["gcsFaultToleranceOptions"]
    group = groups(production)["headgroup"]
    env = plain_variables(group) | {
        "RAY_REDIS_ADDRESS": redis_address,
        "RAY_external_storage_namespace": "cluster-uid",
        "RAY_timeout_ms_task_wait_for_death_info": "0",
        "RAYLOOM_DATABASE_URL": database_url,
        "RAYLOOM_ADMIN_KEYS_FILE": str(keys_file),
    }
    return {"env": env, "redis_password": REDIS_PASSWORD, **group["rayStartParams"]}


def worker_settings(production):
    ingress_pods = groups(production)["ingress"]
    places = int(ingress_pods["resources"]["ingress"]) * ingress_pods["minReplicas"]
    # KubeRay adds these two.
    env = plain_variables(ingress_pods) | {
        "RAY_gcs_rpc_server_reconnect_timeout_s": "600",
        "RAY_timeout_ms_task_wait_for_death_info": "0",
    }
    return {"env": env, "num_cpus": 1, "num_gpus": 1, "resources": {"ingress": places}}


def serve_config(production, port, source):
    """The overlay's own, with one replica of a tiny model."""
    document = with_logical_gpus(embedded(production))
    document["http_options"] = {"host": "127.0.0.1", "port": port}
    (model,) = document["applications"][0]["args"]["models"]
    model |= {"name": "tiny", "source": str(source), "min_replicas": 1, "max_replicas": 1}
    model |= {"num_threads": 1, "kv_cache_gb": 0.01}
    return document


def all_running(cluster):
    """Whether KubeRay would call the cluster ready. It counts the models' applications too."""
    return {app["status"] for app in cluster.applications().values()} == {"RUNNING"}


def is_connected(ingress, replica):
    """Whether the ingress has dialled the replica's gRPC port, which alone is on all interfaces."""
    listening = [each.laddr for each in replica.net_connections() if each.status == "LISTEN"]
    ports = {address.port for address in listening if address.ip in ("::", "0.0.0.0")}
    return any(each.raddr and each.raddr.port in ports for each in ingress.net_connections())


def assert_whole(stream_text):
    assert frames(stream_text)[-1]["usage"]["completion_tokens"] == STREAM_TOKENS


def billed_requests(admin, key_id):
    return sum(row["requests"] for row in admin.usage(key_id=key_id))


@contextlib.contextmanager
def steady_requests(server):
    """Sends one stream after another, and gives the list of their texts. None may fail."""
    texts = []
    is_done = threading.Event()

    def send():
        while not is_done.wait(0.25):
            chunks = streamed(server, COMPLETIONS, prompt="Now start", temperature=0)
            texts.append("".join(chunk["choices"][0]["text"] for chunk in chunks))

    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(send)
        try:
            yield texts
        finally:
            is_done.set()
            sending.result()


def test_the_worker_serves_on_without_the_head_and_a_new_head_takes_over(
    production, redis_address, postgres, tmp_path
):
    source = models.save_scripted(tmp_path / "tiny", context=2 * STREAM_TOKENS)
    (tmp_path / "admin-keys").write_text("boss\n")
    head = head_settings(
        production, redis_address, postgres.new_database(), tmp_path / "admin-keys"
    )
    with (
        ray_cluster(tmp_path) as cluster,
        cluster.head(**head) as first_head,
        cluster.worker(**worker_settings(production)) as worker,
    ):
        cluster.deploy(serve_config(production, cluster.http_port, source))
        admin = worker.server("boss")
        admin.wait_until_loaded()
        eventually(lambda: all_running(cluster), seconds=400)
        key = admin.admin("POST", "keys", name="known")
        client = worker.server(key["key"])
        replica = psutil.Process(admin.only_replica("tiny")["pid"])
        ingresses = named_processes(worker.process.pid, "ServeReplica:rayloom:ingress")
        assert len(ingresses) == 2
        # No ingress has had a request for the model yet.
        eventually(lambda: all(is_connected(ingress, replica) for ingress in ingresses))
        eventually(lambda: admin.metric("rayloom_ingress_replicas") == 2)

        with admin.http.stream("POST", COMPLETIONS, json=LONG_STREAM) as reply:
            pieces = reply.iter_text()
            start = next(pieces)
            # The tiny model could otherwise end the stream before the head is dead.
            with frozen(replica):
                first_head.kill()
                # The first stream keeps one ingress busy, so the proxy picks the other for this.
                second_stream = Client(admin, COMPLETIONS, LONG_STREAM)
            assert_whole(start + "".join(pieces))
        second_stream.join(240)
        assert_whole(second_stream.text)

        with contextlib.ExitStack() as second_head:
            with steady_requests(client) as texts:
                refusal = admin.http.get("/admin/keys").json()
                assert refusal["error"]["code"] == "control_unavailable"
                # KubeRay takes a worker out of the Service when this fails even once.
                assert admin.http.get("/-/healthz").status_code == 200
                assert admin.http.get("/ready").status_code == 200
                eventually(lambda: texts)

                second_head.enter_context(cluster.head(**head))
                eventually(lambda: admin.http.get("/admin/keys").status_code == 200, seconds=400)
                eventually(lambda: all_running(cluster), seconds=400)
            assert set(texts) == {" red green blue"}

            # What was served without the head is billed, and no process of the worker was replaced.
            eventually(lambda: billed_requests(admin, key["id"]) == len(texts))
            assert admin.only_replica("tiny")["pid"] == replica.pid
            assert not any(map(is_gone, ingresses))
            # Control's decisions reach Serve's controller again, through the new shared state.
            eventually(lambda: admin.http.post("/admin/models/tiny/unload").status_code == 200)
            eventually(lambda: is_gone(replica))
