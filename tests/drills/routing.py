"""Prefix cache hits for 16 conversations on 2 replicas, with our router and with Serve's default."""

import sys
from pathlib import Path

from ray.serve.config import RequestRouterConfig

from deployments import app


def build_with_default_router(args):
    app._routing = lambda model: RequestRouterConfig()
    return app.build(args)


if __name__ == "__main__":
    from tests.drills.stage import stage
    from tests.support import models
    from tests.support.server import ROOT, serve_config
    from tests.support.traffic import conversations

    for import_path in ("deployments.app:build", "tests.drills.routing:build_with_default_router"):
        document = serve_config(
            0, models=[{"name": "smol", "source": models.SMOL, "min_replicas": 2, "num_threads": 1}]
        )
        document["applications"][0]["import_path"] = import_path
        with stage(
            replicas=2,
            command=(Path(sys.executable).with_name("serve"), "run"),
            document=document,
            env={"PYTHONPATH": str(ROOT)},
        ) as server:
            hits, reusable = conversations(server, count=16, turns=5)
            print(
                f"{import_path}: {hits} of {reusable} reusable tokens were hits, {hits / reusable:.1%}",
                flush=True,
            )
