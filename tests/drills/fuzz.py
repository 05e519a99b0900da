"""Runs Schemathesis against the server's own OpenAPI description, looking for a 5xx."""

import subprocess
import sys
import tempfile
from pathlib import Path

from tests.drills.stage import stage
from tests.support import models

if __name__ == "__main__":
    # Offline, because it will add models with made-up names.
    model = {"source": models.folder(models.SMOL), "max_generation_tokens": 4}
    with stage(model=model, env={"HF_HUB_OFFLINE": "1"}) as server, tempfile.TemporaryDirectory() as folder:
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
        options = ["--checks=not_a_server_error", "--header=x-api-key: boss", "--request-timeout=120", "--seed=1"]
        sys.exit(subprocess.run([*command, *options, *sys.argv[1:]], cwd=folder).returncode)
