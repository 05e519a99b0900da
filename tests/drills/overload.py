"""Holds 1,000 streams open for a minute, and then opens 3,000 at once with one key.

The drill fails if a stream fails, memory grows, a refusal lacks Retry-After, a process is replaced,
or anybody waits more than ten seconds for an answer.
"""

import argparse
import asyncio
import contextlib
import itertools
import sys
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import httpx
import psutil

from deployments.cli.measure import Target
from deployments.cli.workloads import Workload
from tests.drills.feather import KV_BYTES_PER_TOKEN, feather
from tests.drills.roles import OTHER, roles
from tests.drills.stage import stage
from tests.drills.streams import Streams, allow_many_connections
from tests.support.processes import is_gone
from tests.support.wire import COMPLETIONS

OUTPUT_TOKENS = 256
MEMORY_SAMPLES = 12
MOST_GROWTH = 1.05
LONGEST_WAIT_S = 10
PROBE_INTERVAL_S = 0.25


def prompts(count):
    return Workload(count, count, prompt_words=8, output_tokens=OUTPUT_TOKENS).prompts()


class Overload:
    """The two phases of the drill, and the problems that they find."""

    def __init__(self, server):
        self.server = server
        self.problems = []
        self._processes = {}
        self._target = Target(f"{server.url}/v1", server.new_key()[1], "smol")
        _, self._second_key = server.new_key()

    async def hold(self, count, seconds):
        """Keeps `count` streams open, by starting a new one whenever one ends."""
        waiting = itertools.cycle(prompts(8 * count))
        stop = asyncio.Event()

        async def client():
            while not (stop.is_set() or streams.failures or streams.refused_s):
                await streams.send(next(waiting))

        async with self._target.session() as session:
            streams = Streams(self._target, session)
            clients = asyncio.gather(*(client() for _ in range(count)))
            # The KV cache's pages count as memory from their first use, so it must fill up first.
            while streams.finished < count and not clients.done():  # noqa: ASYNC110
                await asyncio.sleep(0.5)
            memory = await asyncio.to_thread(self._sample_memory, seconds)
            stop.set()
            await clients
        print(f"Up to {streams.most_open} streams were open, and {streams.finished} ended")
        if streams.refused_s:
            self.problems.append(f"{len(streams.refused_s)} of the held streams were refused")
        self.problems += streams.failures
        self._judge_memory(memory)

    async def flood(self, count):
        """Opens `count` streams at once, and reads those that are served to their ends."""
        flood = prompts(count)
        async with self._target.session() as session:
            streams = Streams(self._target, session)
            await asyncio.gather(*map(streams.send, flood))
        print(f"Of {count} streams opened at once, {len(streams.failures)} failed")
        self._judge_waits("served", streams.served_s)
        self._judge_waits("refused with Retry-After", streams.refused_s)
        self.problems += streams.failures

    def beside_probes(self, phase):
        """Runs a phase while other callers ask for small things, each in a thread of its own."""
        short = {"prompt": "Hi", "max_tokens": 2, "ignore_eos": True}
        probes = {
            "/health": ("GET", "/health", None, {}),
            "an admin call": ("GET", "/admin/models", None, {}),
            "a second key's two tokens": ("POST", COMPLETIONS, short, self._second_key),
        }
        self._note_processes()
        stop = threading.Event()
        with ThreadPoolExecutor(len(probes)) as pool:
            waits = {name: pool.submit(self._probe, stop, *call) for name, call in probes.items()}
            started = time.monotonic()
            cpu_before_s = time.process_time()
            try:
                asyncio.run(phase)
            finally:
                stop.set()
        for name, future in waits.items():
            self._judge_waits(name, future.result())
        cores = (time.process_time() - cpu_before_s) / (time.monotonic() - started)
        print(f"  The clients took {cores:.2f} cores", flush=True)

    def judge_processes(self):
        """An ingress that autoscaling adds is no problem, but one that goes away is."""
        self._note_processes()
        gone = [f"{role} {each.pid}" for each, role in self._processes.items() if is_gone(each)]
        failovers = int(self.server.metric("rayloom_failovers_total"))
        print(f"Processes seen: {dict(Counter(self._processes.values()))}")
        print(f"Processes that ended: {len(gone)}. Failovers: {failovers}")
        self.problems += [f"{name} ended" for name in gone]
        if failovers:
            self.problems.append(f"{failovers} streams failed over")

    def _probe(self, stop, method, path, body, headers):
        """Each call connects anew, as a load balancer's probe does."""
        headers = headers | {"Connection": "close"}
        waits_s = []
        while not stop.wait(PROBE_INTERVAL_S):
            started = time.monotonic()
            try:
                reply = self.server.http.request(method, path, json=body, headers=headers)
                reply.raise_for_status()
            except httpx.HTTPError as error:
                self.problems.append(f"{path}: {error!r}")
            waits_s.append(time.monotonic() - started)
        return waits_s

    def _note_processes(self):
        found = roles(self.server).items()
        self._processes |= {process: role for process, role in found if role != OTHER}

    def _sample_memory(self, seconds):
        """Returns each process's resident memory over time, in MiB."""
        memory = defaultdict(list)
        for _ in range(MEMORY_SAMPLES):
            time.sleep(seconds / MEMORY_SAMPLES)
            self._note_processes()
            for process, role in self._processes.items():
                with contextlib.suppress(psutil.Error):
                    memory[f"{role} {process.pid}"].append(process.memory_info().rss // 2**20)
        return memory

    def _judge_memory(self, memory):
        for name, samples in sorted(memory.items()):
            print(f"  {name}, MiB:", *samples)
            halfway = samples[len(samples) // 2]
            if samples[-1] > MOST_GROWTH * halfway:
                self.problems.append(f"{name} grew from {halfway} to {samples[-1]} MiB")

    def _judge_waits(self, name, waits_s):
        if not waits_s:
            print(f"  {name}: none")
            return
        slowest_s = max(waits_s)
        print(
            f"  {name}: {len(waits_s)}, median {median(waits_s):.2f} s, slowest {slowest_s:.2f} s"
        )
        if slowest_s > LONGEST_WAIT_S:
            self.problems.append(f"{name}: a wait of {slowest_s:.1f} s")


def main():
    parser = argparse.ArgumentParser(prog="scripts/drill overload", description=__doc__)
    parser.add_argument("--streams", type=int, default=1000, help="how many to hold open")
    parser.add_argument("--seconds", type=float, default=60, help="how long to hold them")
    parser.add_argument("--flood", type=int, default=3000, help="how many to open at once")
    arguments = parser.parse_args()
    with feather() as folder:
        model = {
            "source": folder,
            "max_batch_size": arguments.streams,
            "max_context": 2 * OUTPUT_TOKENS,
            "kv_cache_gb": arguments.streams * OUTPUT_TOKENS * KV_BYTES_PER_TOKEN / 2**30,
        }
        with stage(model=model) as server:
            allow_many_connections()
            overload = Overload(server)
            overload.beside_probes(overload.hold(arguments.streams, arguments.seconds))
            overload.beside_probes(overload.flood(arguments.flood))
            overload.judge_processes()
    for problem, times in Counter(overload.problems).most_common(10):
        print(f"Problem, {times} times: {problem:.400}")
    if overload.problems:
        sys.exit("The drill failed.")


if __name__ == "__main__":
    main()
