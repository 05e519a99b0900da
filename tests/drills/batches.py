"""A batch's throughput, what it costs a live request, and the memory that it takes.

throughput   a batch, from its upload to its download, against the same requests sent live
first_token  a live request beside a batch, against one that takes the last place of a full engine
memory       each process's peak with ten times the lines, on a model that costs almost nothing
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import random
import tempfile
import threading
import time
from collections import Counter
from statistics import median, quantiles

import aiohttp

from tests.drills.feather import feather
from tests.drills.roles import roles
from tests.drills.stage import arrivals, stage
from tests.support.server import bearer, eventually
from tests.support.wire import COMPLETIONS

BATCH_SIZE = 32
REQUESTS = 256
PROBES = 20
LINE_BYTES = 4000
WORDS = ["river", "stone", "green", "market", "window", "paper", "light", "seven", "music", "north"]
MEASURED_ROLES = ("proxy", "ingress", "control")


def body(number):
    """The lengths differ, so that a batch's requests do not all end in one step."""
    chance = random.Random(number)
    prompt = " ".join(chance.choices(WORDS, k=24))
    tokens = chance.randint(16, 48)
    return {"model": "smol", "prompt": prompt, "max_tokens": tokens, "ignore_eos": True}


def new_client(server):
    """Each key has a prefix cache of its own, so no run finds another's prompts there."""
    return server.client.with_options(api_key=server.admin("POST", "keys", name="drill")["key"])


def start_batch(client, bodies):
    with tempfile.TemporaryFile() as file:
        for number, each in enumerate(bodies):
            file.write(json.dumps({"custom_id": str(number), "body": each}).encode() + b"\n")
        file.seek(0)
        uploaded = client.files.create(file=("in.jsonl", file), purpose="batch")
    return client.batches.create(
        input_file_id=uploaded.id, endpoint=COMPLETIONS, completion_window="24h"
    )


def run_batch(client, bodies, count):
    batch = start_batch(client, bodies)
    while batch.status in ("validating", "in_progress"):
        time.sleep(0.25)
        batch = client.batches.retrieve(batch.id)
    with client.files.with_streaming_response.content(batch.output_file_id) as reply:
        ids = [int(json.loads(line)["custom_id"]) for line in reply.iter_lines()]
    assert sorted(ids) == list(range(count))
    return batch


async def send_live(server, secret, bodies, clients):
    async def send_all(session):
        for each in bodies:
            async with session.post(server.url + COMPLETIONS, json=each) as reply:
                reply.raise_for_status()
                await reply.read()

    async with aiohttp.ClientSession(headers=bearer(secret)) as session:
        await asyncio.gather(*(send_all(session) for _ in range(clients)))


def throughput(server):
    def live(client, bodies):
        asyncio.run(send_live(server, client.api_key, bodies, clients=2 * BATCH_SIZE))

    def batched(client, bodies):
        run_batch(client, bodies, REQUESTS)

    seconds = Counter()
    for run in (live, batched, batched, live):
        client = new_client(server)
        started = time.monotonic()
        run(client, map(body, range(REQUESTS)))
        elapsed_s = time.monotonic() - started
        seconds[run] += elapsed_s
        print(f"  {run.__name__}: {REQUESTS / elapsed_s:.1f} requests/s", flush=True)
    print(f"throughput: {seconds[live] / seconds[batched]:.2f} times that of live requests")


def probe(server, label, first_number):
    waits = []
    for number in range(first_number, first_number + PROBES):
        time.sleep(random.uniform(0.1, 0.5))
        first, *_ = arrivals(server, **body(number) | {"max_tokens": 1})
        waits.append(1000 * first)
    print(f"  {label}: median {median(waits):.0f} ms, p90 {quantiles(waits, n=10)[-1]:.0f} ms")
    return median(waits)


def first_token(server):
    def is_full():
        return server.load_of("smol")[0] >= BATCH_SIZE - 2

    has_ended = threading.Event()
    endless = map(body, itertools.takewhile(lambda _: not has_ended.is_set(), itertools.count()))
    others = send_live(server, new_client(server).api_key, endless, clients=BATCH_SIZE - 1)
    sender = threading.Thread(target=asyncio.run, args=(others,))
    sender.start()
    eventually(is_full)
    time.sleep(4)  # The first prompts all arrive at once.
    in_full_engine = probe(server, "in a full engine", 10**6)
    has_ended.set()
    sender.join()

    client = new_client(server)
    batch = start_batch(client, map(body, range(20 * REQUESTS)))
    eventually(lambda: client.batches.retrieve(batch.id).request_counts.completed)
    beside_batch = probe(server, "beside a batch", 2 * 10**6)
    assert client.batches.cancel(batch.id).status == "cancelling"
    eventually(lambda: client.batches.retrieve(batch.id).status == "cancelled")
    print(f"first token: {beside_batch / in_full_engine:.2f} times as long beside a batch")


@contextlib.contextmanager
def peak_memory(server):
    """Yields each role's largest resident size so far in MB, without Ray's shared memory."""
    processes = {each: role for each, role in roles(server).items() if role in MEASURED_ROLES}
    peaks = Counter()
    has_ended = threading.Event()

    def watch():
        while not has_ended.wait(0.1):
            for process, role in processes.items():
                memory = process.memory_info()
                peaks[role] = max(peaks[role], (memory.rss - memory.shared) / 1e6)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peaks
    finally:
        has_ended.set()
        watcher.join()


def memory(server, lines):
    padded = {"model": "feather", "prompt": [5] * 8, "max_tokens": 1, "unused": "x" * LINE_BYTES}
    client = new_client(server)
    for count in (lines, 10 * lines):
        started = time.monotonic()
        with peak_memory(server) as peaks:
            batch = run_batch(client, itertools.repeat(padded, count), count)
            with client.files.with_streaming_response.content(batch.input_file_id) as reply:
                time.sleep(3)  # A client that is slow to read must not fill the proxy.
                size = sum(map(len, reply.iter_bytes()))
        sizes = ", ".join(f"{role} {peaks[role]:.0f} MB" for role in MEASURED_ROLES)
        elapsed_s = time.monotonic() - started
        print(f"memory: {count} lines of {size / 1e6:.0f} MB in {elapsed_s:.0f} s: {sizes}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parts = ("throughput", "first_token", "memory")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--lines", type=int, default=1000, help="of the smaller batch of `memory`")
    options = parser.parse_args()
    with stage(model={"max_batch_size": BATCH_SIZE}) as server:
        list(arrivals(server, **body(-1)))
        if "throughput" in options.only:
            throughput(server)
        if "first_token" in options.only:
            first_token(server)
        if "memory" in options.only:
            server.admin("POST", "models/smol/unload")
            with feather() as folder, server.added("feather", source=folder, num_threads=1):
                memory(server, options.lines)


if __name__ == "__main__":
    main()
