"""Ways to be sure that a fault lands in mid-stream, however fast or slow the machine is."""

import time

from tests.support.cases import Client
from tests.support.server import eventually, within
from tests.support.wire import COMPLETIONS, fold, frames

_MOST_ATTEMPTS = 4
_METRIC_DELAY_S = 15


class Endless(Client):
    """A seeded stream that would take SmolLM2 minutes, so that it runs until it is halted."""

    def __init__(self, server, model):
        self._server = server
        self._request = {"model": model, "prompt": "Once", "seed": 1, "ignore_eos": True}
        self._request |= {"logprobs": 1, "echo": True}
        super().__init__(server, COMPLETIONS, self._request | {"max_tokens": 8000, "stream": True})

    def wait_for_chunks(self, count=1):
        """Returns once `count` more chunks have arrived."""
        wanted = self.text.count("data:") + count
        eventually(lambda: self.text.count("data:") >= wanted or not self.is_alive(), seconds=200)
        assert self.is_alive(), self.text[-300:]

    def halt(self):
        """Ends this stream, with any other of the server's own key, and returns its chunks."""
        self._server.http.get("/api/v1/halt")
        self.join(240)
        chunks = frames(self.text)
        assert "error" not in chunks[-1], chunks[-1]
        return chunks

    def assert_undisturbed(self, *others):
        """Lets the streams go on a little, halts them, and compares each with a new reply."""
        streams = (self, *others)
        for stream in streams:
            stream.wait_for_chunks(10)
        for chunks in [stream.halt() for stream in streams]:
            length = chunks[-1]["usage"]["completion_tokens"]
            reply = self._http.post(COMPLETIONS, json=self._request | {"max_tokens": length})
            (expected,) = reply.raise_for_status().json()["choices"]
            assert fold(chunks) == [expected | {"finish_reason": "stop"}]


def freeze_in_mid_stream(process, start_streams):
    """Returns the streams once each has shown a logprob, and leaves the process suspended.

    A tiny model could write a whole reply between two looks, so it runs only in short slices.
    """
    process.suspend()
    streams = start_streams()
    while not all('"logprob"' in stream.text or not stream.is_alive() for stream in streams):
        process.resume()
        time.sleep(0.003)
        process.suspend()
        time.sleep(0.03)
    return streams


def until_it_hits(server, model, streams, attempt):
    """Calls `attempt` until its fault moves at least so many streams, and returns how many it did.

    A stream that is to reach its own end can do so before the fault, if the test is held up. Only
    that leads to another attempt: an assertion that fails in `attempt` fails the test.
    """

    def failovers():
        return server.metric("rayloom_failovers_total", model=model)

    for _ in range(_MOST_ATTEMPTS):
        wanted = failovers() + streams
        attempt()
        if within(_METRIC_DELAY_S, lambda wanted=wanted: failovers() >= wanted):
            return streams + failovers() - wanted
    raise AssertionError(f"none of {_MOST_ATTEMPTS} faults moved {streams} streams")
