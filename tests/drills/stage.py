"""What the drills share: a server with SmolLM2-135M, and timing a stream."""

import contextlib
import os
import sys
import tempfile
import time
from pathlib import Path

import yaml

from deployments.launch.ray_settings import UNWATCHED
from tests.support import models
from tests.support.needs import ROOT
from tests.support.server import eventually, serve
from tests.support.wire import COMPLETIONS

# Test servers get these variables to spare the tests beside them. A drill's server is like a
# user's, which has only those that the shell exports.
_ONLY_FOR_TESTS = (*UNWATCHED, "OMP_WAIT_POLICY", "RAY_worker_niceness")


def _command(program, *arguments):
    unset = [word for name in _ONLY_FOR_TESTS for word in ("-u", name)]
    exported = [f"{name}={os.environ[name]}" for name in _ONLY_FOR_TESTS if name in os.environ]
    return ["env", *unset, *exported, Path(sys.executable).with_name(program), *arguments]


RAYLOOM_SERVE = _command("rayloom", "serve", "--config")
SERVE_RUN = _command("serve", "run")


@contextlib.contextmanager
def stage(replicas=1, model=None, others=(), env=None, command=RAYLOOM_SERVE, **settings):
    """A server whose model "smol" has so many replicas. `model` changes that model's entry.

    Its config file is the project's serve_config.yaml, with these models and `settings` as `args`.
    """
    smol = {"name": "smol", "source": models.SMOL, "min_replicas": replicas}
    if replicas > 1:
        smol["num_threads"] = 1
    document = yaml.safe_load((ROOT / "serve_config.yaml").read_text())
    (application,) = document["applications"]
    application["import_path"] = settings.pop("import_path", application["import_path"])
    application["args"] = {"models": [smol | (model or {}), *others], **settings}
    folder = Path(tempfile.mkdtemp(prefix="drill"))
    env = {"RAYLOOM_ADMIN_KEYS": "boss"} | (env or {})
    print(f"The server's log is {folder}/server.log", flush=True)
    with serve(folder, command, env=env, key="boss", document=document) as server:
        eventually(lambda: len(server.models()["smol"]["replicas"]) == replicas, seconds=300)
        yield server


def arrivals(server, headers=None, **body):
    """Yields the seconds from the request to each of its frames."""
    started = time.monotonic()
    with server.http.stream(
        "POST", COMPLETIONS, json=body | {"stream": True, "ignore_eos": True}, headers=headers
    ) as reply:
        for line in reply.raise_for_status().iter_lines():
            assert '"error"' not in line, line
            if line.startswith("data: {"):
                yield time.monotonic() - started


def billed_tokens(server, key_id):
    """The output tokens in a key's usage."""
    rows = server.admin("GET", f"usage?key_id={key_id}")["data"]
    return sum(row["completion_tokens"] for row in rows)
