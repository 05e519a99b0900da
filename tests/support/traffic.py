"""Bounded background load on a test server."""

import contextlib
import random
import threading
from concurrent.futures import ThreadPoolExecutor

from tests.support.wire import CHAT, COMPLETIONS, frames, unary, user

_MOST_REQUESTS_A_CLIENT = 3000


@contextlib.contextmanager
def traffic(server, clients, headers=None, **body):
    """Yields the list of the replies' usage as it grows. Any failed or cut stream fails the test."""
    body |= {"stream": True, "stream_options": {"include_usage": True}, "ignore_eos": True}
    stop, usages = threading.Event(), []

    def client():
        for _ in range(_MOST_REQUESTS_A_CLIENT):
            reply = server.http.post(COMPLETIONS, json=body, headers=headers)
            assert reply.status_code == 200, reply.text
            last = frames(reply.text)[-1]
            assert last.get("usage", {}).get("completion_tokens") == body["max_tokens"], last
            usages.append(last["usage"])
            if stop.wait(0.02):
                return

    with ThreadPoolExecutor(clients) as pool:
        running = [pool.submit(client) for _ in range(clients)]
        try:
            yield usages
        finally:
            stop.set()
        for future in running:
            future.result()


def at_once(count, request):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda _: request(), range(count)))


def conversations(server, count, turns):
    """Chats that share a system message, all at once. Returns the cached tokens, and those that could have been."""
    hits, reusable = [], []

    def converse(number):
        words = random.Random(number)
        messages, held = [{"role": "system", "content": "You are a patient guide."}], 0
        for _ in range(turns):
            messages += user(
                " ".join(words.choices(["sea", "hill", "road", "town", "bird", "tree"], k=40))
            )
            reply = unary(
                server, CHAT, messages=messages, max_tokens=words.randint(4, 12), temperature=0
            )
            if held:
                hits.append(min(held, reply["usage"]["prompt_tokens_details"]["cached_tokens"]))
                reusable.append(held)
            held = reply["usage"]["prompt_tokens"] // 16 * 16  # the cache holds whole blocks
            messages.append(reply["choices"][0]["message"])

    with ThreadPoolExecutor(count) as pool:
        list(pool.map(converse, range(count)))
    return sum(hits), sum(reusable)
