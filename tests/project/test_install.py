"""A bare `serve run` of an installed package, in another folder and with no variable exported.

The tests that break a server are here too, as no other file shares these servers.
"""

import json
import os
import shutil
import signal
import site
import socket
import subprocess
import sys
from pathlib import Path

import openai
import pytest
import yaml

from tests.support import java, models, needs
from tests.support.cases import Client
from tests.support.server import ROOT, eventually, free_port, serve
from tests.support.transport import proxy_process, takes_direct_requests, uses_grpc
from tests.support.wire import CHAT, COMPLETIONS, error_of, frames, unary

ENDLESS = {"model": models.SMOL, "prompt": "Count:", "max_tokens": 8000}


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """The working tree as a repository of its own, with nothing built."""
    git = needs.program("git")
    copy = tmp_path_factory.mktemp("checkout")
    listed = subprocess.check_output(
        [git, "ls-files", "-co", "--exclude-standard"], cwd=ROOT, text=True
    )
    for name in listed.splitlines():
        if (ROOT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    for command in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "Test"],
    ):
        subprocess.run([git, *command], cwd=copy, check=True, capture_output=True)
    return copy


def install(folder, requirement, **env):
    """Installs Rayloom into a new environment, and returns that environment's `serve run`.

    The new environment borrows the dependencies of the one that runs the tests, but not Rayloom.
    """
    python = folder / "env/bin/python"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "env"], check=True)
    pip = [sys.executable, "-m", "pip", "--python", python]
    pip_install = [*pip, "install", "--no-deps", "--no-cache-dir", requirement]
    subprocess.run(pip_install, check=True, env=os.environ | env)
    (packages,) = (folder / "env/lib").glob("*/site-packages")
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    location = subprocess.check_output(
        [python, "-c", "import deployments as d; print(d.__file__)"], cwd=folder
    )
    assert location.decode().startswith(str(packages))
    return python, "-c", "from ray.serve.scripts import cli; cli()", "run"


def with_an_unreachable_http_proxy():
    """Returns the variables of a machine behind an HTTP proxy, which gRPC must not go through."""
    return {"https_proxy": f"http://127.0.0.1:{free_port()}", "HF_HUB_OFFLINE": "1"}


def export_advice(server):
    return [line for line in server.log.splitlines() if "export RAY_" in line]


def assert_a_16_mb_body_reaches_the_replica(server, model):
    """Only a replica knows the context length, so its refusal shows that the prompt arrived."""
    body = {"model": model, "prompt": "word " * 3_190_000}
    error = error_of(server.http.post(COMPLETIONS, json=body), 400)
    assert error["code"] == "context_length_exceeded"


class TestFromAWheel:
    """This server has the shipped config file, with other `args`."""

    @pytest.fixture(scope="class")
    @staticmethod
    def server(checkout, tmp_path_factory):
        needs.cpu_builds()
        folder = tmp_path_factory.mktemp("wheel")
        subprocess.run([sys.executable, "-m", "build", "--outdir", folder, checkout], check=True)
        command = install(folder, *folder.glob("*.whl"))
        document = yaml.safe_load((ROOT / "serve_config.yaml").read_text())
        document["applications"][0]["args"] = {
            "models": [{"name": models.SMOL, "source": models.folder(models.SMOL)}],
            "request_timeout_s": 15,
            "failover_attempts": 0,
        }
        env = with_an_unreachable_http_proxy() | {"RAYLOOM_CLIENT_TIMEOUT_S": "6"}
        with serve(folder, command, env=env, document=document) as started:
            yield started

    def test_it_serves_on_the_kernels(self, server):
        reply = unary(
            server, COMPLETIONS, prompt="The capital of France is", temperature=0, max_tokens=3
        )
        assert "Paris" in reply["choices"][0]["text"]
        replica = server.only_replica(models.SMOL)
        assert (replica["runner"], replica["fallbacks"]) == ("fused", [])

    def test_the_command_and_the_console_came_along(self, server, tmp_path):
        rayloom = Path(server.process.args[0]).with_name("rayloom")
        subprocess.run([rayloom, "init"], cwd=tmp_path, check=True)
        static = ROOT / "deployments/console/static"
        for path in static.rglob("*"):
            if path.is_file():
                url = f"/ui/{path.relative_to(static)}".replace("/ui/index.html", "/")
                assert server.http.get(url).content == path.read_bytes(), url

    def test_the_log_has_no_deprecation_notice(self, server):
        eventually(lambda: "ServeController" in server.log)
        assert "deprecat" not in server.log.lower()

    def test_javas_client_completes_a_chat_and_a_stream(self, server):
        java.assert_chats_and_streams(server, models.SMOL)

    def test_the_log_asks_for_no_export(self, server):
        assert export_advice(server) == []

    def test_a_request_goes_straight_to_the_ingress_and_on_by_grpc(self, server):
        unary(server, COMPLETIONS, prompt="Hello", max_tokens=1)
        (ingress,) = server.replica_processes("ingress")
        (replica,) = server.replica_processes("model")
        eventually(lambda: takes_direct_requests(ingress))
        assert uses_grpc(ingress, replica)

    def test_a_request_that_goes_through_serve_uses_grpc(self, server):
        """The proxy leaves a request for an upgrade to Serve."""
        upgrade = {"connection": "upgrade", "upgrade": "websocket", "sec-websocket-version": "13"}
        upgrade["sec-websocket-key"] = "A" * 22 + "=="
        server.http.get("/health", headers=upgrade)
        (ingress,) = server.replica_processes("ingress")
        assert uses_grpc(proxy_process(server), ingress)

    def test_messages_past_the_default_limit_of_grpc_pass_both_ways(self, server):
        assert_a_16_mb_body_reaches_the_replica(server, models.SMOL)
        assistant = {"model": models.SMOL, "instructions": "word " * 50_000}
        for _ in range(18):
            server.http.post("/v1/assistants", json=assistant).raise_for_status()
        assert len(server.http.get("/v1/assistants").raise_for_status().content) > 4 * 2**20

    def test_a_client_that_stops_reading_is_disconnected(self, server):
        proxy = proxy_process(server)
        body = {"messages": [{"role": "user", "content": "Count."}], "stream": True}
        body |= {"n": 8, "logprobs": True, "top_logprobs": 20, "ignore_eos": True}
        payload = json.dumps(body).encode()
        head = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        with socket.socket() as client:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            client.connect(("127.0.0.1", server.port))
            client.sendall(f"{head}Content-Length: {len(payload)}\r\n\r\n".encode() + payload)
            assert client.recv(12) == b"HTTP/1.1 200"

            def is_dropped():
                peers = [connection.raddr for connection in proxy.net_connections()]
                return client.getsockname() not in peers

            # An idle connection would be kept for Serve's keep-alive time of 90 seconds.
            eventually(is_dropped, seconds=60)
        eventually(lambda: server.load_of(models.SMOL) == (0, 0), seconds=20)

    def test_the_deadline_is_a_504_or_an_error_frame(self, server):
        body = ENDLESS | {"ignore_eos": True}
        stream = Client(server, COMPLETIONS, body | {"stream": True})
        error = error_of(server.http.post(COMPLETIONS, json=body), 504)
        assert error["code"] == "deadline_exceeded"
        stream.join(240)
        first, *_, last = frames(stream.text)
        assert (first["object"], last["error"]["code"]) == ("text_completion", "deadline_exceeded")
        eventually(lambda: server.load_of(models.SMOL) == (0, 0), seconds=20)

    def test_without_failover_a_lost_replica_is_an_error_that_the_sdk_raises(self, server):
        pid = server.only_replica(models.SMOL)["pid"]
        stream = server.client.completions.create(
            **ENDLESS, stream=True, extra_body={"ignore_eos": True}
        )
        next(stream)
        os.kill(pid, signal.SIGKILL)
        with pytest.raises(openai.APIError, match="replica stopped"):
            list(stream)
        # The other tests of this class need a replica, whatever order they run in.
        eventually(lambda: server.only_replica(models.SMOL)["pid"] != pid)


class TestFromAGitUrlWithNoCompiler:
    """This server's config file has no `controller_options`."""

    @pytest.fixture(scope="class")
    @staticmethod
    def server(checkout, scripted_folder, tmp_path_factory):
        folder = tmp_path_factory.mktemp("git")
        no_compiler = {"CC": "no-such-compiler", "CXX": "no-such-compiler"}
        command = install(folder, f"git+file://{checkout}", **no_compiler)
        entry = {"name": "scripted", "source": str(scripted_folder)}
        with serve(folder, command, with_an_unreachable_http_proxy(), models=[entry]) as started:
            yield started

    def test_it_serves_on_the_torch_reference(self, server):
        reply = unary(server, COMPLETIONS, prompt="Now start")
        assert reply["choices"][0]["text"] == " red green blue"
        assert eventually(lambda: "runs on the slower torch reference" in server.log)

    def test_one_line_says_what_to_export_for_the_proxy(self, server):
        (line,) = eventually(lambda: export_advice(server))
        assert "RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH=deployments.proxy.middlewares" in line
        assert "RAY_SERVE_USE_GRPC_BY_DEFAULT=1" in line
        (ingress,) = server.replica_processes("ingress")
        assert not uses_grpc(proxy_process(server), ingress)
        assert not takes_direct_requests(ingress)

    def test_javas_client_completes_a_chat_and_a_stream_all_the_same(self, server):
        java.assert_chats_and_streams(server, "scripted")

    def test_a_model_is_called_by_grpc_all_the_same(self, server):
        assert_a_16_mb_body_reaches_the_replica(server, "scripted")
        (ingress,) = server.replica_processes("ingress")
        (replica,) = server.replica_processes("model-scripted")
        assert uses_grpc(ingress, replica)

    def test_so_is_a_model_that_is_added_at_run_time(self, server, scripted_folder):
        server.admin("POST", "models", name="added", source=str(scripted_folder))
        assert_a_16_mb_body_reaches_the_replica(server, "added")
        (ingress,) = server.replica_processes("ingress")
        (replica,) = server.replica_processes("model-added")
        assert uses_grpc(ingress, replica)
