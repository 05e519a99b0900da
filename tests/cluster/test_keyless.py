"""A server that starts without keys, and what survives its restart."""

import contextlib
import ipaddress
import os
import signal
import socket
import stat
import sys
from pathlib import Path

import httpx
import psutil

from tests.cluster.batches import PacedBatch
from tests.cluster.jobs import EndlessResponse
from tests.support.command import error_line, output_of, run
from tests.support.server import RAYLOOM, bearer, eventually, serve
from tests.support.wire import COMPLETIONS, error_of, frames, unary

IDLE = {"name": "idle", "source": "/unused", "load": "manual"}
LONG_CONTEXT = 2**18
COUNT = {"model": "added/one", "prompt": "Count", "ignore_eos": True, "stream": True}
# A shell gives each command a process group of its own, to which the terminal sends Ctrl-C.
_IN_OWN_GROUP = "import os, sys; os.setpgid(0, 0); os.execv(sys.argv[1], sys.argv[1:])"
AS_IN_A_TERMINAL = sys.executable, "-c", _IN_OWN_GROUP, RAYLOOM, "serve", "--config"


def status(server, path="/v1/models", **headers):
    return httpx.get(server.url + path, headers=headers, trust_env=False).status_code


def assert_it_takes_requests_only_from_this_machine(server):
    """Serve opens one gRPC port for each replica on every interface. No other may be open."""
    for process in psutil.Process(server.process.pid).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            sockets = process.net_connections()
            hosts = [each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN]
            addresses = [ipaddress.ip_address(host.removeprefix("::ffff:")) for host in hosts]
            open_to_all = [address for address in addresses if not address.is_loopback]
            title = " ".join(process.cmdline())
            assert len(open_to_all) <= ("ServeReplica" in title), title
    (ingress,) = server.replica_processes("ingress")
    (path, *_) = eventually(
        lambda: [each.laddr for each in ingress.net_connections("unix") if "/rayloom" in each.laddr]
    )
    assert stat.S_IMODE(Path(path).parent.stat().st_mode) == 0o700


def assert_it_exits(server, processes, returncode):
    assert server.process.wait(200) == returncode
    assert [each for each in processes if is_alive(each)] == []
    last_lines = server.log.partition("Stopping\n")[2]
    assert "\nTraceback" not in f"\n{last_lines}"  # The lines of other processes have a prefix.
    assert "Failed to push error" not in last_lines
    # Serve starts a new Ray for any call that is made after the old one has been shut down.
    assert "RAY_ADDRESS" not in last_lines


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def terminate_in_mid_stream(server, headers):
    """Returns a background response that was running, and the tokens of a reply that was too."""
    processes = psutil.Process(server.process.pid).children(recursive=True)
    job = EndlessResponse(server, "added/one", LONG_CONTEXT - 100, headers)
    # However soon the reply ends, this request keeps the drain open until the block is left.
    with server.http.stream("GET", f"{job.path}?stream=true", headers=headers):
        body = COUNT | {"max_tokens": 800, "stream_options": {"include_usage": True}}
        with server.http.stream("POST", COMPLETIONS, json=body, headers=headers) as reply:
            pieces = reply.iter_text()
            text = next(pieces)
            server.process.terminate()
            eventually(lambda: status(server, "/ready") == 503)
            assert error_of(server.http.get("/v1/models"), 503)["code"] == "server_stopping"
            text += "".join(pieces)
    assert_it_exits(server, processes, 0)
    usage = frames(text)[-1]["usage"]
    assert usage["completion_tokens"] == 800
    return job, usage["total_tokens"]


def assert_only_a_second_ctrl_c_cuts_a_request(server):
    """The server's two requests are waiting for their bodies."""
    processes = psutil.Process(server.process.pid).children(recursive=True)
    head = f"POST {COMPLETIONS} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n"
    address = "127.0.0.1", server.port
    with socket.create_connection(address) as finished, socket.create_connection(address) as cut:
        for connection in (finished, cut):
            connection.sendall(head.encode())
        # The third is the request for the metrics.
        eventually(lambda: server.metric("rayloom_active_requests") == 3)
        os.killpg(server.process.pid, signal.SIGINT)
        eventually(lambda: "seconds to finish" in server.log)
        finished.sendall(b"[]")
        assert finished.makefile("rb").readline().startswith(b"HTTP/1.1 400")
        os.killpg(server.process.pid, signal.SIGINT)
        assert_it_exits(server, processes, 128 + signal.SIGINT)


def test_keyless_mode_fails_closed_and_the_store_survives_a_stop_and_a_restart(tmp_path):
    from tests.support.adapters import save_adapter
    from tests.support.models import save_scripted

    scripted_folder = save_scripted(tmp_path / "scripted", context=LONG_CONTEXT)
    adapter = {"source": str(save_adapter(scripted_folder, tmp_path / "adapter", seed=1))}
    env = {"RAYLOOM_DATABASE_URL": f"sqlite:///{tmp_path}/db"}
    scripted = {"source": str(scripted_folder)}
    kept, edited = {"name": "kept"} | scripted, {"name": "edited", "load": "manual"} | scripted
    options = {
        "env": env,
        "key_defaults": {"tokens_per_day": 1000},
        "cors_origins": ["https://ours.example"],
        "drain_timeout_s": 600,
    }

    with serve(tmp_path, models=[kept, edited], **options) as server:
        assert_it_takes_requests_only_from_this_machine(server)
        for host in ("localhost", f"[::1]:{server.port}"):
            assert status(server, host=host) == 200
        for host in ("rebound.example", "127.0.0.1.example", "localhost@rebound.example"):
            assert status(server, host=host) == 401
        assert [
            status(server, origin=origin) for origin in (server.url, "https://ours.example")
        ] == [200, 200]
        for origin in ("https://theirs.example", "null", "http://127.0.0.1:1"):
            assert status(server, "/admin/keys", origin=origin) == 403

        reply = server.http.post(COMPLETIONS, json={"prompt": "Now start"})
        assert reply.headers["x-ratelimit-limit-tokens"] == "1000"
        server.admin("POST", "models/kept/unload")
        server.admin("POST", "models/edited/load")
        server.admin("POST", "models", name="added/one", **scripted)
        added = server.admin("POST", "adapters", name="added/lora", model="added/one", **adapter)

        assert (
            "must be an admin key"
            in error_of(server.http.post("/admin/keys", json={"name": "k"}), 400)["message"]
        )
        key = server.admin("POST", "keys", name="boss", admin=True)
        assert (status(server), status(server, **bearer(key["key"]))) == (401, 200)
        server.http.headers.update(bearer(key["key"]))
        server.http.post(
            COMPLETIONS, json={"model": "added/one", "prompt": "Now start"}
        ).raise_for_status()
        usage = server.admin("GET", "usage")["data"]
        assert [row["total_tokens"] for row in usage] == [6, 6]
        response = server.client.with_options(api_key=key["key"]).responses.create(
            model="added/one", input="Hi", max_output_tokens=2
        )
        usage = server.admin("GET", "usage")["data"]
        batch = PacedBatch(server, "added/one", lines=2000)
        batch.run_towards(server, 0.4)
        (ingress,) = server.replica_processes("ingress")
        ingress.kill()
        eventually(lambda: "Adopted batch_" in server.log, seconds=200)
        batch.run_towards(server, 0.9)
        heavy_id, heavy = server.new_key(tokens_per_day=10**9)
        job, streamed_tokens = terminate_in_mid_stream(server, heavy)

    # An edit of a model's adapters leaves its stored unload in force, and any other edit does not.
    kept["adapters"] = [{"name": "configured"} | adapter]
    models = [kept, edited | {"max_context": 64}]
    with serve(tmp_path, models=models, key=key["key"], **options) as server:
        job.wait_until_it_goes_on(server)
        heavy_tokens = streamed_tokens + job.halt_and_check(server)
        eventually(lambda: server.usage(key_id=heavy_id)[0]["total_tokens"] == heavy_tokens)
        batch.finish_and_check(server)
        later_keys = (heavy_id, batch.key_id)
        assert [row for row in server.usage() if row["key_id"] not in later_keys] == usage

        states = {name: model["state"] for name, model in server.models().items()}
        assert states == {"kept": "unloaded", "edited": "unloaded", "added/one": "serving"}
        eventually(lambda: "kept stays unloaded, as an admin left it" in server.log)
        reply = server.http.post(COMPLETIONS, json={"model": "added/one", "prompt": "Now start"})
        remaining = str(994 - response.usage.total_tokens)
        assert (reply.status_code, reply.headers["x-ratelimit-remaining-tokens"]) == (
            200,
            remaining,
        )
        assert server.client.responses.retrieve(response.id) == response
        unary(server, COMPLETIONS, model="added/lora", prompt="Now start", max_tokens=1)
        listed = {each["name"]: each["version"] for each in server.admin("GET", "adapters")["data"]}
        assert listed == {"configured": None, "added/lora": added["version"]}
        assert server.http.post("/api/v1/unload").json()["message"] == "Unloaded: added/one"
        revoke = "--url", server.url, "--key", key["key"], "keys", "revoke", key["id"]
        assert "last admin key" in error_line(run(*revoke))
        output_of(run(*revoke, "--force"))
        assert (status(server), server.http.get("/v1/models").status_code) == (401, 401)


def until_status(path, wanted):
    def wait(server):
        def reached():
            assert server.process.poll() is None
            try:
                return status(server, path) == wanted
            except httpx.TransportError:
                return False

        eventually(reached, seconds=200)

    return wait


def test_bound_beyond_loopback_it_needs_a_key_even_from_loopback(tmp_path):
    settings = (f"--set={each}" for each in ("load=manual", "public_metrics=true", "console=false"))
    command = RAYLOOM, "serve", "/unused", "--host", "0.0.0.0", *settings
    with serve(tmp_path, command, wait=until_status("/ready", 200)) as server:
        assert "listens beyond loopback" in error_of(server.http.get("/v1/models"), 401)["message"]
        assert (status(server, "/admin/models"), status(server, "/metrics")) == (401, 200)
        assert (status(server, "/"), status(server, "/ui/app.js")) == (401, 401)
        assert (
            'rayloom_model_state{model="/unused",state="unloaded"} 1.0'
            in server.http.get("/metrics").text
        )
    # A stop must not look like a crash.
    assert server.process.returncode == 0
    assert "*** SIGTERM" not in server.log


def test_until_the_keys_are_learned_it_answers_503_and_auth_can_be_disabled(tmp_path):
    (tmp_path / "not yet a folder").touch()
    env = {
        "RAYLOOM_DATABASE_URL": f"sqlite:///{tmp_path}/not yet a folder/db",
        "RAYLOOM_API_KEYS": "unneeded",
    }
    settings = {"auth": "Disabled", "models": [IDLE], "drain_timeout_s": 600}
    wait = until_status("/health", 200)
    with serve(tmp_path, AS_IN_A_TERMINAL, env, wait=wait, **settings) as server:
        assert (error_of(server.http.get("/v1/models"), 503)["code"], status(server, "/ready")) == (
            "starting",
            503,
        )
        eventually(lambda: "The database is unavailable" in server.log)
        (tmp_path / "not yet a folder").unlink()
        eventually(lambda: status(server, "/admin/models", host="anywhere.example") == 200)
        assert_only_a_second_ctrl_c_cuts_a_request(server)
