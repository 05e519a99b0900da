"""Starts a real server, as a user would, on a Ray of its own that talks to this machine only."""

import contextlib
import json
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import anthropic
import httpx
import openai
import psutil
import yaml
from huggingface_hub.constants import HF_HOME
from prometheus_client.parser import text_string_to_metric_families

from deployments.launch.ray_settings import UNWATCHED
from tests.support.needs import ROOT
from tests.support.selection import FORBIDS_RAY

RAYLOOM = Path(sys.executable).with_name("rayloom")


def free_port():
    """A port that stays free: above Ray's worker ports and below those the kernel hands out."""
    while True:
        port = 20000 + secrets.randbelow(12000)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def within(seconds, check):
    """Polls until `check` gives something true or the time is up, and returns its last result."""
    began = time.monotonic()
    while not (result := check()) and (waited := time.monotonic() - began) < seconds:
        time.sleep(min(0.1 + waited / 8, 1))  # a request takes CPU from what is being waited for
    return result


def eventually(check, seconds=90):
    """Polls until `check` gives something true. The limit only guards against a hang."""
    result = within(seconds, check)
    assert result, f"still false after {seconds} s"
    return result


def bearer(key):
    return {"Authorization": f"Bearer {key}"} if key else {}


def serve_config(port, host="127.0.0.1", **args):
    application = {"name": "rayloom", "import_path": "deployments.app:build", "args": args}
    return {"http_options": {"host": host, "port": port}, "applications": [application]}


@contextlib.contextmanager
def ray_environment():
    # Short, because Ray puts Unix sockets under it.
    home = Path(tempfile.mkdtemp(prefix="rl", dir="/tmp"))
    # Without this file, a starting head asks cloud metadata addresses which cloud it is on.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("RAY", "XDG_DATA", "OTEL_"))
    }
    try:
        yield (
            inherited
            | UNWATCHED
            | {
                "HOME": str(home),
                "HF_HOME": HF_HOME,
                "RAY_TMPDIR": str(home),
                "RAY_ADDRESS": "local",
                "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
                "RAY_USAGE_STATS_ENABLED": "0",
                "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
                # Otherwise torch's idle threads would spin on cores that other tests need.
                "OMP_WAIT_POLICY": "PASSIVE",
                "RAY_DEDUP_LOGS": "0",
                # Otherwise tests that compute would starve the servers of the tests beside them.
                "RAY_worker_niceness": "0",
            }
        )
    finally:
        shutil.rmtree(home, ignore_errors=True)


@contextlib.contextmanager
def running(command, log_path, **options):
    """Ends the process, and whatever it started, on the way out."""
    with log_path.open("wb") as log:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            children = psutil.Process(process.pid).children(recursive=True)
            process.send_signal(signal.SIGTERM)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(20)
            for leftover in (process, *children):
                with contextlib.suppress(psutil.NoSuchProcess):
                    leftover.kill()
            process.wait()


class Server:
    """A running server, with clients that send its admin key."""

    def __init__(self, port, process, log_path, key):
        self.port = port
        self.process = process
        self.key = key
        self.url = f"http://127.0.0.1:{port}"
        self.http = httpx.Client(
            base_url=self.url, timeout=240, trust_env=False, headers=bearer(key)
        )
        self.client = openai.OpenAI(
            base_url=f"{self.url}/v1", api_key=key or "unused", max_retries=0, timeout=120
        )
        self.anthropic = anthropic.Anthropic(
            base_url=self.url, api_key=key or "unused", max_retries=0, timeout=120
        )
        self.log_path = log_path

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def _ask_control(self, path):
        """Reads what Control knows. On a busy machine, Control may be away for a moment."""

        def answer():
            reply = self.http.get(path)
            is_away = reply.status_code == 503 and "control_unavailable" in reply.text
            return None if is_away else reply

        return eventually(answer).raise_for_status()

    def models(self):
        return {model["name"]: model for model in self._ask_control("/admin/models").json()["data"]}

    def replicas(self, name):
        """The model's listed replicas, less those that have died since their last report."""
        listed = self.models()[name]["replicas"]
        return [replica for replica in listed if psutil.pid_exists(replica["pid"])]

    def only_replica(self, name):
        """Waits until the model has exactly one replica, and returns it."""
        eventually(lambda: len(self.replicas(name)) == 1, seconds=200)
        return eventually(lambda: self.replicas(name))[0]

    def usage(self, **filters):
        """The rows of /admin/usage. A request is in them soon after it has ended."""
        return self._ask_control(f"/admin/usage?{httpx.QueryParams(filters)}").json()["data"]

    def wait_until_loaded(self):
        def settled():
            assert self.process.poll() is None
            with contextlib.suppress(httpx.HTTPError):
                return all(model["state"] != "loading" for model in self.models().values())

        eventually(settled, seconds=400)

    def admin(self, method, path, **body):
        reply = self.http.request(method, f"/admin/{path}", json=body or None)
        assert reply.status_code == 200, reply.text
        return reply.json()

    @contextlib.contextmanager
    def added(self, name, **entry):
        """Serves one more model until the block is left."""
        self.admin("POST", "models", name=name, **entry)
        try:
            yield self.models()[name]
        finally:
            self.admin("DELETE", f"models/{name}")

    @contextlib.contextmanager
    def with_adapter(self, name, model, source):
        """Serves a LoRA adapter until the block is left."""
        added = self.admin("POST", "adapters", name=name, model=model, source=str(source))
        try:
            yield added
        finally:
            self.admin("DELETE", f"adapters/{name}")

    def new_key(self, **fields):
        """Creates a key, and returns its id and the headers that present it."""
        created = self.admin("POST", "keys", name="test", **fields)
        return created["id"], bearer(created["key"])

    def metric(self, name, **labels):
        """The sum of the series that have these labels. It may lag, so poll for a value."""
        families = text_string_to_metric_families(self._ask_control("/metrics").text)
        samples = [
            sample for family in families for sample in family.samples if sample.name == name
        ]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def replica_processes(self, deployment):
        found = []
        for child in psutil.Process(self.process.pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if re.search(f"ServeReplica:[^:]+:{deployment}", " ".join(child.cmdline())):
                    found.append(child)
        return found

    def load_of(self, name):
        """The requests in flight and the KV blocks in use, as last reported."""
        replicas = self.models()[name]["replicas"]
        return tuple(
            sum(replica[key] for replica in replicas) for key in ("in_flight", "kv_blocks_used")
        )

    @contextlib.contextmanager
    def abandoned(self, path, body, key=None, method="POST"):
        """Sends a request, and hangs up on leaving the block."""
        payload = json.dumps(body).encode()
        head = f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        head += f"x-api-key: {key or self.key}\r\n"
        with socket.create_connection(("127.0.0.1", self.port)) as connection:
            connection.sendall(f"{head}Content-Length: {len(payload)}\r\n\r\n".encode() + payload)
            yield


@contextlib.contextmanager
def serve(
    folder,
    command=(ROOT / "scripts/serve",),
    env=None,
    key=None,
    wait=Server.wait_until_loaded,
    document=None,
    **args,
):
    """Starts a server with `args` as its settings, and ends it on leaving the block.

    `document` is a whole config, in place of `args`. With neither, `command` must be a
    `rayloom serve MODEL`. `key` is the admin key that the returned server's clients send.
    """
    assert FORBIDS_RAY not in os.environ, "This test starts Ray, so it needs @pytest.mark.ray."
    port = free_port()
    log_path = folder / "server.log"
    if document or args:
        document = document or serve_config(port, **args)
        document["http_options"]["port"] = port
        (folder / "serve_config.yaml").write_text(yaml.safe_dump(document))
    with (
        ray_environment() as environment,
        running(
            [*command, "serve_config.yaml" if document else f"--port={port}"],
            log_path,
            cwd=folder,
            env=environment | (env or {}),
        ) as process,
    ):
        server = Server(port, process, log_path, key)
        try:
            wait(server)
        except AssertionError as error:
            raise AssertionError(
                f"The server did not start. Its log ends:\n{server.log[-6000:]}"
            ) from error
        yield server
