"""A bounded mixed load with disconnects, while processes are killed and changes are made.

The first half disturbs only the models, so that a leak in the other processes would add up. The
second half also kills Control and ingresses, and applies the config again. A request may fail only
as docs/reference/reliability.md says: with its ingress, or if it needs a Control that is away.
"""

import argparse
import contextlib
import itertools
import math
import random
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.drills.roles import roles
from tests.support import models
from tests.support.cases import Client, cases
from tests.support.ray_nodes import ray_cluster
from tests.support.server import eventually, serve_config, within
from tests.support.wire import COMPLETIONS, RESPONSES

CLIENTS = 6
CASES = {
    (topic, name): case
    for topic in ("Sea. ", "Sky. ")
    for name, case in cases(topic * 30, tokens=60).items()
}
ENDLESS = {"prompt": "Count:", "max_tokens": 4000, "ignore_eos": True}
SETTINGS = {
    "models": [
        {"name": "smol", "source": models.SMOL, "min_replicas": 2, "num_threads": 1},
        {"name": "other", "source": models.GPT2, "load": "manual", "num_threads": 1},
    ],
    "ingress": {"min_replicas": 2},
    "drain_timeout_s": 1,
    "key_defaults": {"max_concurrent": 32},
}
# A request that is sent this soon after an ingress's death may still be handed to it.
NOTICE_S = 0.1


@dataclass
class Outage:
    began: float
    ended: float = math.inf


class Chaos:
    def __init__(self, cluster, server, seconds):
        self.cluster = cluster
        self.server = server
        self.counts = Counter()
        self.memory = []
        self.outages = {"ingress": [], "control": []}
        self.chance = random.Random(0)
        clients = {key: Client(server, *case) for key, case in CASES.items()}
        self.expected = {key: client.result() for key, client in clients.items()}
        self.halfway = time.monotonic() + seconds / 2
        self.ends = time.monotonic() + seconds
        self.is_over = False

    def ask(self, seed):
        choose = random.Random(seed).choice
        while not self.is_over:
            key = choose(list(CASES))
            began = time.monotonic()
            try:
                result = Client(self.server, *CASES[key]).result()
                outcome = "right" if result == self.expected[key] else "corrupted"
            except Exception as error:
                outcome = self.explain_failure(CASES[key][0], began)
                print(f"{key} {outcome}: {error!r:.400}", flush=True)
                time.sleep(1)
            self.counts[f"streams {outcome}"] += 1

    def explain_failure(self, path, began):
        if any(began < outage.began + NOTICE_S for outage in self.outages["ingress"]):
            return "lost with their ingress"
        if path == RESPONSES and any(began < outage.ended for outage in self.outages["control"]):
            return "not stored while Control was away"
        return "failed"

    def hang_up(self):
        chance = random.Random(0)
        while not self.is_over:
            with self.server.abandoned(COMPLETIONS, ENDLESS | {"stream": chance.random() < 0.5}):
                time.sleep(chance.expovariate(2))
            self.counts["disconnects"] += 1
            time.sleep(1)

    def disturb(self):
        on_models = [self.kill_a_replica, self.scale, self.kill_a_replica, self.load_and_unload]
        on_all = [self.kill_control, self.kill_an_ingress, self.apply_the_config, self.roll]
        try:
            for action in itertools.cycle(on_models):
                self.memory.append(self.lasting_memory())
                if time.monotonic() > self.halfway:
                    break
                self.act(action)
            for turn, action in enumerate(itertools.cycle([*on_all, self.kill_a_replica])):
                if time.monotonic() > self.ends and turn >= len(on_all):
                    break
                self.act(action)
        finally:
            self.is_over = True

    def act(self, action):
        time.sleep(self.chance.uniform(3, 8))
        action()
        self.counts[action.__name__.replace("_", " ")] += 1
        time.sleep(1)
        eventually(lambda: len(self.replicas()) == 2, seconds=300)

    def kill_a_replica(self):
        psutil.Process(self.chance.choice(self.replicas())).kill()

    def scale(self):
        self.server.admin("POST", "models/smol/load", min_replicas=1, max_replicas=1)
        eventually(lambda: len(self.replicas()) == 1)
        self.server.admin("POST", "models/smol/load", min_replicas=2, max_replicas=2)

    def load_and_unload(self):
        self.server.admin("POST", "models/other/load")
        body = {"model": "other", "prompt": "Hi", "max_tokens": 4}
        self.server.http.post(COMPLETIONS, json=body).raise_for_status()
        self.server.admin("POST", "models/other/unload")

    def kill_control(self):
        outage = self.kill("control")
        self.server.models()
        # Each ingress finds the new Control by its own next report.
        outage.ended = time.monotonic() + 2

    def kill_an_ingress(self):
        self.kill("ingress")
        eventually(lambda: len(self.processes("ingress")) == 2, seconds=200)

    def apply_the_config(self):
        (control,) = self.processes("control")
        keep_alive_s = 11 + self.counts["apply the config"]
        deploy(self.cluster, keep_alive_s=keep_alive_s)
        eventually(lambda: control not in self.processes("control"), seconds=200)
        wait_until_running(self.cluster)

    def roll(self):
        """The change makes a new version with the same weights, so every reply stays the same."""
        self.server.admin("PATCH", "models/smol", max_queued_requests=300 + self.counts["roll"])

    def kill(self, role):
        outage = Outage(time.monotonic())
        self.outages[role].append(outage)
        victim = self.chance.choice(self.processes(role))
        victim.kill()
        eventually(lambda: victim not in self.processes(role))
        return outage

    def processes(self, role):
        return [process for process, its_role in roles(self.server).items() if its_role == role]

    def replicas(self):
        return [replica["pid"] for replica in self.server.replicas("smol")]

    def lasting_memory(self):
        """In MiB, of the processes that the first half never replaces."""
        total = 0
        for process, role in roles(self.server).items():
            if role in ("proxy", "ingress", "control", "controller"):
                with contextlib.suppress(psutil.Error):
                    total += process.memory_full_info().uss
        return total // 2**20


def deploy(cluster, **settings):
    cluster.deploy(serve_config(cluster.http_port, **SETTINGS, **settings))


def wait_until_running(cluster):
    eventually(lambda: cluster.applications()["rayloom"]["status"] == "RUNNING", seconds=400)


def retired_versions(cluster):
    """Serve should have one application for each model, and the main one."""
    return len(cluster.applications()) - len(SETTINGS["models"]) - 1


def main():
    parser = argparse.ArgumentParser(prog="scripts/chaos", description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    seconds = 60 * parser.parse_args().minutes
    folder = Path(tempfile.mkdtemp(prefix="drill"))
    print(f"The logs will be in {folder}", flush=True)
    with ray_cluster(folder, {"RAYLOOM_ADMIN_KEYS": "boss"}) as cluster, cluster.head() as head:
        deploy(cluster)
        wait_until_running(cluster)
        server = head.server("boss")
        chaos = Chaos(cluster, server, seconds)
        with ThreadPoolExecutor(CLIENTS + 2) as pool:
            jobs = [pool.submit(chaos.ask, seed) for seed in range(CLIENTS)]
            for job in [*jobs, pool.submit(chaos.hang_up), pool.submit(chaos.disturb)]:
                job.result()
        time.sleep(5)
        # The last action may have been a rollout, whose old version takes a while to be deleted.
        within(30, lambda: not retired_versions(cluster))
        requests, blocks = server.load_of("smol")
        held = {
            "requests": requests,
            "blocks": blocks,
            "places": server.models()["smol"]["in_flight"],
            "versions": retired_versions(cluster),
        }
        chaos.counts["failovers"] = int(server.metric("rayloom_failovers_total"))
    print(*(f"{name}: {count}" for name, count in sorted(chaos.counts.items())), sep="\n")
    print(f"Held at the end: {held}")
    print(f"Memory of the lasting processes over time, in MiB: {chaos.memory}")
    grew = chaos.memory[-1] > 1.05 * chaos.memory[len(chaos.memory) // 3]
    if (
        chaos.counts["streams failed"]
        or chaos.counts["streams corrupted"]
        or any(held.values())
        or grew
    ):
        sys.exit("The drill failed.")


if __name__ == "__main__":
    main()
