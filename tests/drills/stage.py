"""What the drills share: a server with SmolLM2-135M, and timing a stream."""

import contextlib
import tempfile
import time
from pathlib import Path

from tests.support import models
from tests.support.server import eventually, serve
from tests.support.wire import COMPLETIONS


@contextlib.contextmanager
def stage(replicas=1, model=None, others=(), env=None, **options):
    """A server whose model "smol" has so many replicas. `model` changes that model's entry."""
    smol = {"name": "smol", "source": models.SMOL, "min_replicas": replicas}
    if replicas > 1:
        smol["num_threads"] = 1
    folder = Path(tempfile.mkdtemp(prefix="drill"))
    env = {"RAYLOOM_ADMIN_KEYS": "boss"} | (env or {})
    print(f"The server's log is {folder}/server.log", flush=True)
    with serve(
        folder, env=env, key="boss", models=[smol | (model or {}), *others], **options
    ) as server:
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
