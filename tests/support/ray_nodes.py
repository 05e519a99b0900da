"""A long-lived Ray cluster on loopback, as an operator runs one: `ray start`, then `serve deploy`.

    with ray_cluster(tmp_path) as cluster, cluster.head() as head, cluster.worker(num_cpus=1):
        cluster.deploy(serve_config(cluster.http_port, models=[...]))
        server = head.server()
        server.wait_until_loaded()

A node ends by SIGKILL to each of its processes, when its block is left or at `Node.kill`.
"""

import contextlib
import json
import os
import secrets
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
import yaml

from deployments.launch.ray_settings import SERVING
from tests.support.processes import is_gone
from tests.support.selection import FORBIDS_RAY
from tests.support.server import Server, bearer, eventually, free_port, ray_environment, running

_RAY = Path(sys.executable).with_name("ray")
_SERVE = Path(sys.executable).with_name("serve")
_STARTED = "Ray runtime started"
# The kernel picks these ports, as Ray's defaults would clash with other clusters on the machine.
_NODE_OPTIONS = {
    "min_worker_port": 0,
    "max_worker_port": 0,
    "dashboard_agent_listen_port": 0,
    "object_store_memory": 100 * 2**20,
}
# `ray start --address` runs only in the mode in which Ray listens on every interface. So a worker
# is made as `ray.cluster_utils` makes one. It drains on SIGTERM as under `ray start --block`.
_WORKER_PROGRAM = f"""
import json, sys, threading
from ray._private.node import Node
from ray._private.parameter import RayParams

Node(RayParams(**json.loads(sys.argv[1])), head=False)
print({_STARTED!r}, flush=True)
threading.Event().wait()
"""


class Node:
    """One running node. Its Serve proxy listens on `http_port`."""

    def __init__(self, process, log_path, http_port):
        self.process = process
        self.log_path = log_path
        self.http_port = http_port

    def server(self, key=None):
        """A client of this node's proxy. Replicas log to `Cluster.serve_logs`, not to its `log`."""
        return Server(self.http_port, self.process, self.log_path, key)

    def processes(self):
        if self.process.poll() is not None:
            return []
        parent = psutil.Process(self.process.pid)
        return [parent, *parent.children(recursive=True)]

    def kill(self):
        """Ends the node as a power cut would: no process of it sees another one die."""
        frozen = set()
        # A process may start another one until it is frozen itself.
        while found := set(self.processes()) - frozen:
            for process in found:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.suspend()
            frozen |= found
        for process in frozen:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
        eventually(lambda: all(map(is_gone, frozen)))


class Cluster:
    """The addresses and variables that the nodes share. A head can be started again on them."""

    def __init__(self, folder, environment):
        self._folder = folder
        self._nodes_started = 0
        self._gcs_port = free_port()
        self._dashboard_port = free_port()
        self.address = f"127.0.0.1:{self._gcs_port}"
        self.dashboard_url = f"http://127.0.0.1:{self._dashboard_port}"
        # The head's proxy takes its port from the config. One worker's proxy can run beside it.
        self.http_port = free_port()
        self.worker_http_port = free_port()
        self.environment = environment | {
            "RAY_ADDRESS": self.address,
            "RAY_API_SERVER_ADDRESS": self.dashboard_url,
            "RAY_SERVE_WORKER_PROXY_HTTP_PORT": str(self.worker_http_port),
        }

    def head(self, dashboard=True, env=None, **options):
        """Starts the head. `options` are flags of `ray start`, such as `num_cpus=0`.

        The dashboard costs several seconds of CPU, but `deploy` and `applications` need it.
        """
        # With this file left by a killed head, `ray start` would take the worker for that head.
        Path(self.environment["RAY_TMPDIR"], "ray/ray_current_cluster").unlink(missing_ok=True)
        options = _NODE_OPTIONS | options
        options |= {"port": self._gcs_port, "ray_client_server_port": free_port()}
        options |= {"include_dashboard": dashboard, "dashboard_port": self._dashboard_port}
        flags = [_flag(name, value) for name, value in options.items()]
        command = [_RAY, "start", "--head", "--block", "--no-monitor", *flags]
        return self._node("head", command, env, self.http_port)

    def worker(self, env=None, **options):
        """Starts a worker. `options` are as for `head`."""
        options = _NODE_OPTIONS | {"gcs_address": self.address} | options
        command = [sys.executable, "-c", _WORKER_PROGRAM, json.dumps(options)]
        return self._node("worker", command, env, self.worker_http_port)

    def deploy(self, document):
        """Applies a whole Serve config with `serve deploy`, which does not wait for its effect."""
        path = self._folder / "serve_config.yaml"
        path.write_text(yaml.safe_dump(document))
        done = subprocess.run(
            [_SERVE, "deploy", path, "--address", self.dashboard_url],
            env=self.environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr

    def applications(self):
        """Serve's applications by name, from the route that `serve status` and KubeRay read."""
        reply = httpx.get(
            f"{self.dashboard_url}/api/serve/applications/",
            headers=bearer(self.environment["RAY_AUTH_TOKEN"]),
            timeout=240,
            trust_env=False,
        )
        return reply.raise_for_status().json()["applications"]

    def serve_logs(self):
        """All that the actors of every node have printed so far, one file after another."""
        logs = Path(self.environment["RAY_TMPDIR"], "ray/session_latest/logs")
        return "".join(path.read_text(errors="replace") for path in logs.glob("worker-*.err"))

    @contextlib.contextmanager
    def _node(self, role, command, env, http_port):
        self._nodes_started += 1
        log_path = self._folder / f"{role}-{self._nodes_started}.log"
        environment = self.environment | (env or {})
        with running(command, log_path, cwd=self._folder, env=environment) as process:
            node = Node(process, log_path, http_port)
            try:
                eventually(lambda: _STARTED in log_path.read_text() or process.poll(), seconds=300)
                assert process.poll() is None, log_path.read_text()
                yield node
            finally:
                node.kill()


@contextlib.contextmanager
def ray_cluster(folder, env=None):
    """Gives a `Cluster` with no nodes yet. Each gets Rayloom's variables, Ray's token and `env`."""
    assert FORBIDS_RAY not in os.environ, "This test starts Ray, so it needs @pytest.mark.ray."
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    with ray_environment() as environment:
        cluster = Cluster(folder, environment | SERVING | token | (env or {}))
        try:
            yield cluster
        finally:
            # Ray's own folder is about to be deleted.
            (folder / "serve.log").write_text(cluster.serve_logs())


def _flag(name, value):
    text = json.dumps(value) if isinstance(value, dict) else value
    return f"--{name.replace('_', '-')}={text}"
