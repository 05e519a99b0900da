"""Bounded background load on a test server."""

import contextlib
import random
import threading
from concurrent.futures import ThreadPoolExecutor

from tests.support.wire import CHAT, COMPLETIONS, frames, unary, user

# Bodies of completions, for a server that has the models "scripted" and "smol".
SHORT = {"model": "scripted", "prompt": "Now start"}  # 2 tokens in, 4 out
ENDLESS = {
    "model": "smol",
    "prompt": "Count:",
    "max_tokens": 8000,
    "ignore_eos": True,
    "stream": True,
}

_MOST_REQUESTS_A_CLIENT = 3000
_WORDS = ["sea", "hill", "road", "town", "bird", "tree"]
_CACHE_BLOCK_TOKENS = 16
ROUTING_BAR = 0.9
"""The share of follow-up turns that must find their conversation in the prefix cache."""


@contextlib.contextmanager
def traffic(server, clients, headers=None, **body):
    """Yields the replies' usage, as a list that grows. A failed or cut stream fails the test."""
    body |= {"stream": True, "stream_options": {"include_usage": True}, "ignore_eos": True}
    stop = threading.Event()
    usages = []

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


class _Conversation:
    """A chat that opens like all the others, and notes which of its turns were cache hits."""

    def __init__(self, server, seed):
        self._server = server
        self._chance = random.Random(seed)
        self._messages = [{"role": "system", "content": "You are a patient guide."}]
        self._cacheable_tokens = 0
        self.hits = 0

    def take_turn(self):
        self._messages += user(" ".join(self._chance.choices(_WORDS, k=40)))
        reply = unary(self._server, CHAT, messages=self._messages, max_tokens=4, temperature=0)
        self._messages.append(reply["choices"][0]["message"])
        usage = reply["usage"]
        if 0 < self._cacheable_tokens <= usage["prompt_tokens_details"]["cached_tokens"]:
            self.hits += 1
        # The cache holds whole blocks, and the last token may merge with the text that follows it.
        whole_blocks = (usage["prompt_tokens"] - 1) // _CACHE_BLOCK_TOKENS
        self._cacheable_tokens = whole_blocks * _CACHE_BLOCK_TOKENS


def conversations(server, count, turns):
    """Returns the follow-up turns whose whole previous prompt was cached, and all follow-up turns.

    The chats move in rounds, each in a new order. If a chat sent its next turn as soon as it had
    its reply, its replica would be the least busy one, and a router that only balances load would
    send the turn back there too.
    """
    chats = [_Conversation(server, seed) for seed in range(count)]
    order = random.Random(0)
    with ThreadPoolExecutor(count) as pool:
        for _ in range(turns):
            order.shuffle(chats)
            list(pool.map(_Conversation.take_turn, chats))
    return sum(chat.hits for chat in chats), count * (turns - 1)
