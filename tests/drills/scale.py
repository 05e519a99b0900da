"""Time and memory at ten times the usual work, and how soon an oversized request is refused."""

import time
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.drills.stage import stage
from tests.support.wire import COMPLETIONS, user


def measure(server, path, body, clients=1, status=200):
    """Seconds, and the most that the server's resident memory rose, in MiB."""
    processes = server.replica_processes("")

    def resident():
        return sum(each.memory_info().rss for each in processes) / 2**20

    limits = httpx.Limits(max_connections=None)
    with (
        httpx.Client(
            base_url=server.url,
            headers=server.http.headers,
            limits=limits,
            timeout=600,
            trust_env=False,
        ) as http,
        ThreadPoolExecutor(clients) as pool,
    ):
        request = http.build_request("POST", path, json=body)
        before = peak = resident()
        started = time.monotonic()
        replies = [
            pool.submit(lambda: (http.send(request), time.monotonic())) for _ in range(clients)
        ]
        while not all(reply.done() for reply in replies):
            peak = max(peak, resident())
            time.sleep(0.02)
    assert {reply.result()[0].status_code for reply in replies} == {status}, (
        replies[0].result()[0].text
    )
    return (
        f"{max(reply.result()[1] for reply in replies) - started:6.2f} s {peak - before:5.0f} MiB"
    )


if __name__ == "__main__":
    with stage() as server:
        short = {"prompt": "Once upon a time", "max_tokens": 16, "ignore_eos": True}
        measure(server, COMPLETIONS, short, clients=4)
        for times in (1, 10):
            chat = {"messages": user("word " * 200) * 100 * times}
            print(f"A body of {100 * times} kB:".ljust(24), measure(server, "/tokenize", chat))
            batch = short | {"prompt": [f"Story {number}:" for number in range(16 * times)]}
            print(f"{16 * times} prompts:".ljust(24), measure(server, COMPLETIONS, batch))
            print(
                f"{16 * times} clients:".ljust(24),
                measure(server, COMPLETIONS, short, clients=16 * times),
            )
        for name, change, status in (
            ("17 MiB", {"prompt": "a" * 17 * 2**20}, 413),
            ("2,049 prompts", {"prompt": ["a"] * 2049}, 400),
            ("a million words", {"prompt": "word " * 10**6}, 400),
        ):
            print(
                f"Refusing {name}:".ljust(24),
                measure(server, COMPLETIONS, short | change, status=status),
            )
