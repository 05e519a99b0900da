"""Cache hits for 16 conversations on 2 replicas, with our routing and with routing by load alone.

The drill fails unless ours passes the bar of the routing test and the other misses it.
"""

import random
import sys
from unittest import mock

from deployments import app
from deployments.ingress.deployment import Ingress
from deployments.ingress.dispatch.ranking import Ranking


def least_busy(ranking, loads, affinity):
    """With two replicas, this is also how Serve's default router chooses."""
    return min(loads, key=lambda replica: (loads[replica], random.random()))


class LeastBusyIngress(Ingress):
    async def __init__(self, *arguments):
        mock.patch.object(Ranking, "choose", least_busy).start()
        await super().__init__(*arguments)


def build_with_routing_by_load(args):
    with mock.patch.object(app, "Ingress", LeastBusyIngress):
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
    by_load = passes_the_bar("tests.drills.routing:build_with_routing_by_load")
    if by_load or not ours:
        sys.exit("The drill failed.")
