"""What the request path carries, and the CPU time that each process spends on it.

The model costs almost nothing a token, and keys and usage are on. Each workload's CPU time, less
that of an idle server, is divided by its requests, by its chunks and by its tokens. So read the
cost of a request from `burst`, that of a token from `crowd`, and that of a chunk from `lone`.
"""

import argparse
import contextlib
import time
from collections import Counter
from dataclasses import replace
from statistics import median

import psutil

from deployments.cli.measure import Target, measure
from deployments.cli.workloads import WORKLOADS
from tests.drills.feather import feather
from tests.drills.roles import OTHER, roles
from tests.drills.stage import RAYLOOM_SERVE, SERVE_RUN, billed_tokens, stage
from tests.support.server import eventually

COMMANDS = {"rayloom": RAYLOOM_SERVE, "bare": SERVE_RUN}
MEASURED = {
    "burst": WORKLOADS["burst"],
    "crowd": WORKLOADS["crowd"],
    "lone": replace(WORKLOADS["single"], output_tokens=512),
}
ON_THE_PATH = ("proxy", "ingress", "replica")
COLUMNS = (*ON_THE_PATH, OTHER, "clients")
IDLE_S = 5
GPU_TOKENS_PER_S = 10_000


def cpu_so_far(server):
    """The CPU seconds of each column. "clients" is this process, which sends the requests."""
    seconds = Counter(clients=time.process_time())
    for process, role in roles(server).items():
        with contextlib.suppress(psutil.Error):
            times = process.cpu_times()
            seconds[role if role in ON_THE_PATH else OTHER] += times.user + times.system
    return seconds


def cpu_during(server, work):
    """Returns the work's result, each column's CPU seconds meanwhile, and the seconds it took."""
    before = cpu_so_far(server)
    started = time.monotonic()
    result = work()
    elapsed_s = time.monotonic() - started
    after = cpu_so_far(server)
    return result, {column: after[column] - before[column] for column in COLUMNS}, elapsed_s


def idle_cores(server):
    _, cpu_s, elapsed_s = cpu_during(server, lambda: time.sleep(IDLE_S))
    return {column: cpu_s[column] / elapsed_s for column in COLUMNS}


def print_row(label, cells):
    print(f"  {label:<20}" + "".join(f"{cell:>10}" for cell in cells), flush=True)


def report(server, target, name, workload, rounds):
    """Prints a workload's speed and its costs, and returns how many tokens it made."""
    idle = idle_cores(server)
    runs, cpu_s, elapsed_s = cpu_during(
        server, lambda: [measure(target, workload) for _ in range(rounds)]
    )
    totals = {unit: sum(run[f"{unit}s"] for run in runs) for unit in ("request", "chunk", "token")}
    print(
        f"{name}: {median(run['tokens_per_s'] for run in runs):.0f} tokens/s, "
        f"{median(run['requests_per_s'] for run in runs):.1f} requests/s, "
        f"a median pause of {median(run['pause_ms']['p50'] for run in runs):.1f} ms, "
        f"{totals['chunk'] / totals['token']:.2f} chunks a token"
    )
    working_s = {column: cpu_s[column] - idle[column] * elapsed_s for column in COLUMNS}
    print_row("", COLUMNS)
    print_row("idle, cores", [f"{idle[column]:.3f}" for column in COLUMNS])
    for unit, count in totals.items():
        print_row(f"ms a {unit}", [f"{1000 * working_s[column] / count:.3f}" for column in COLUMNS])
    if name == "crowd":
        cores = GPU_TOKENS_PER_S * (working_s["proxy"] + working_s["ingress"]) / totals["token"]
        print(
            f"  {GPU_TOKENS_PER_S:,} tokens/s take {cores:.2f} cores in the proxy and the ingress"
        )
    return totals["token"]


def drill(server, workloads, rounds):
    key_id, headers = server.new_key()
    target = Target(f"{server.url}/v1", headers, "smol")
    tokens = measure(target, replace(MEASURED["burst"], requests=64))["tokens"]
    for name, workload in workloads.items():
        tokens += report(server, target, name, workload, rounds)
    eventually(lambda: billed_tokens(server, key_id) == tokens)
    print(f"All {tokens} tokens were billed. Ingresses: {len(server.replica_processes('ingress'))}")


def main():
    parser = argparse.ArgumentParser(prog="scripts/drill request_path", description=__doc__)
    parser.add_argument("--server", nargs="+", choices=COMMANDS, default=list(COMMANDS))
    parser.add_argument("--workload", nargs="+", choices=MEASURED, default=list(MEASURED))
    parser.add_argument("--rounds", type=int, default=3, help="speeds are medians over these")
    parser.add_argument("--requests", type=int, help="in a round, in place of each workload's own")
    parser.add_argument("--source", help="a real model to serve instead")
    arguments = parser.parse_args()
    workloads = {
        name: replace(MEASURED[name], requests=arguments.requests or MEASURED[name].requests)
        for name in arguments.workload
    }
    with feather() as folder:
        model = {"source": arguments.source or folder, "max_batch_size": MEASURED["crowd"].clients}
        for name in arguments.server:
            print("Under a bare `serve run`" if name == "bare" else "Under `rayloom serve`")
            with stage(model=model, command=COMMANDS[name]) as server:
                drill(server, workloads, arguments.rounds)


if __name__ == "__main__":
    main()
