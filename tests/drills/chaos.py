"""A bounded mixed load, with replica kills, scaling, loads and unloads, and disconnects."""

import argparse
import contextlib
import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil

from tests.drills.roles import roles
from tests.drills.stage import stage
from tests.support import models
from tests.support.cases import Client, cases
from tests.support.server import eventually
from tests.support.wire import COMPLETIONS

CLIENTS = 6
CASES = {
    (topic, name): case
    for topic in ("Sea. ", "Sky. ")
    for name, case in cases(topic * 30, tokens=60).items()
}
ENDLESS = {"prompt": "Count:", "max_tokens": 4000, "ignore_eos": True}


class Chaos:
    def __init__(self, server, seconds):
        self.server = server
        self.counts = Counter()
        self.memory = []
        clients = {key: Client(server, *case) for key, case in CASES.items()}
        self.expected = {key: client.result() for key, client in clients.items()}
        self.ends = time.monotonic() + seconds

    def rounds(self):
        while time.monotonic() < self.ends:
            yield

    def ask(self, seed):
        choose = random.Random(seed).choice
        for _ in self.rounds():
            key = choose(list(CASES))
            try:
                result = Client(self.server, *CASES[key]).result()
                outcome = "right" if result == self.expected[key] else "corrupted"
            except Exception as error:
                outcome = "failed"
                print(f"{key} failed: {error!r:.400}", flush=True)
            self.counts[f"streams {outcome}"] += 1

    def hang_up(self):
        chance = random.Random(0)
        for _ in self.rounds():
            with self.server.abandoned(COMPLETIONS, ENDLESS | {"stream": chance.random() < 0.5}):
                time.sleep(chance.expovariate(2))
            self.counts["disconnects"] += 1
            time.sleep(1)

    def disturb(self):
        chance = random.Random(0)
        admin = self.server.admin

        def kill():
            psutil.Process(chance.choice(self.replicas())).kill()

        def scale():
            admin("POST", "models/smol/load", min_replicas=1, max_replicas=1)
            eventually(lambda: len(self.replicas()) == 1)
            admin("POST", "models/smol/load", min_replicas=2, max_replicas=2)

        def load_and_unload():
            admin("POST", "models/other/load")
            self.server.http.post(
                COMPLETIONS, json={"model": "other", "prompt": "Hi", "max_tokens": 4}
            ).raise_for_status()
            admin("POST", "models/other/unload")

        actions = [kill, scale, kill, load_and_unload]
        for turn, _ in enumerate(self.rounds()):
            time.sleep(chance.uniform(3, 8))
            self.memory.append(self.lasting_memory())
            action = actions[turn % len(actions)]
            action()
            self.counts[action.__name__.replace("_", " ")] += 1
            time.sleep(1)
            eventually(lambda: len(self.replicas()) == 2, seconds=300)

    def replicas(self):
        return [
            r["pid"]
            for r in self.server.models()["smol"]["replicas"]
            if psutil.pid_exists(r["pid"])
        ]

    def lasting_memory(self):
        """In MiB, of the processes that are never replaced, where a leak would add up."""
        total = 0
        for process, role in roles(self.server).items():
            if role in ("proxy", "ingress", "control", "controller"):
                with contextlib.suppress(psutil.Error):
                    total += process.memory_full_info().uss
        return total // 2**20


def main():
    parser = argparse.ArgumentParser(prog="scripts/chaos", description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    seconds = 60 * parser.parse_args().minutes
    other = {"name": "other", "source": models.GPT2, "load": "manual", "num_threads": 1}
    with stage(
        replicas=2, others=[other], drain_timeout_s=1, key_defaults={"max_concurrent": 32}
    ) as server:
        chaos = Chaos(server, seconds)
        with ThreadPoolExecutor(CLIENTS + 2) as pool:
            jobs = [pool.submit(chaos.ask, seed) for seed in range(CLIENTS)]
            for job in [*jobs, pool.submit(chaos.hang_up), pool.submit(chaos.disturb)]:
                job.result()
        time.sleep(5)
        requests, blocks = server.load_of("smol")
        held = {
            "requests": requests,
            "blocks": blocks,
            "places": server.models()["smol"]["in_flight"],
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
