"""Runs Schemathesis against the server's own OpenAPI description, looking for a 5xx."""

import subprocess
import sys
import tempfile
from pathlib import Path

from tests.drills.stage import stage
from tests.support import models

# These routes go last: they can unload the model, and then most others rightly answer 503.
CHANGE_MODELS = "^/admin/models|/(load|unload|delete|pull)$"

if __name__ == "__main__":
    # Offline, because it will add models with made-up names.
    model = {"source": models.folder(models.SMOL), "max_generation_tokens": 4}
    with (
        stage(model=model, env={"HF_HUB_OFFLINE": "1"}) as server,
        tempfile.TemporaryDirectory() as folder,
    ):
        command = [
            Path(sys.executable).with_name("schemathesis"),
            "run",
            f"{server.url}/openapi.json",
        ]
        options = [
            "--checks=not_a_server_error",
            "--header=x-api-key: boss",
            "--request-timeout=120",
            "--seed=1",
        ]
        parts = [f"--{choice}-path-regex={CHANGE_MODELS}" for choice in ("exclude", "include")]
        sys.exit(
            max(
                subprocess.run([*command, *options, part, *sys.argv[1:]], cwd=folder).returncode
                for part in parts
            )
        )
