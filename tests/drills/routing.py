"""Cache hits for 16 conversations on 2 replicas, with our router and with Serve's default.

The drill fails unless our router passes the bar of the routing test and the default misses it.
"""

import sys
from unittest import mock

from ray.serve.config import RequestRouterConfig

from deployments import app


def build_with_default_router(args):
    with mock.patch.object(app, "_routing", return_value=RequestRouterConfig()):
        return app.build(args)


def passes_the_bar(import_path):
    # Imported here, because Serve imports this module too and must not load the tests' libraries.
    from tests.drills.stage import SERVE_RUN, stage
    from tests.support.needs import ROOT
    from tests.support.traffic import ROUTING_BAR, conversations

    env = {"PYTHONPATH": str(ROOT)}
    with stage(replicas=2, command=SERVE_RUN, import_path=import_path, env=env) as server:
        hits, follow_ups = conversations(server, count=16, turns=3)
    print(f"{import_path}: {hits} of {follow_ups} follow-up turns were cache hits", flush=True)
    return hits >= ROUTING_BAR * follow_ups


if __name__ == "__main__":
    ours = passes_the_bar("deployments.app:build")
    default = passes_the_bar("tests.drills.routing:build_with_default_router")
    if default or not ours:
        sys.exit("The drill failed.")
