"""Opens thousands of streams, and reads them cheaply enough to leave the CPU to the server."""

import json
import resource
import time
from dataclasses import dataclass, field

import aiohttp

_REFUSALS = (429, 503)
_TAIL_BYTES = 2048
_OPEN_FILES = 2**16


def allow_many_connections():
    """Call this once the server has started, or it would inherit a limit that users' do not."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(_OPEN_FILES, hard_limit), hard_limit))


@dataclass
class Streams:
    """Sends streamed requests, and notes how each was answered."""

    target: object
    session: aiohttp.ClientSession
    served_s: list[float] = field(default_factory=list)
    """For each stream that began, the seconds until its status arrived."""
    refused_s: list[float] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    finished: int = 0
    open: int = 0
    most_open: int = 0

    async def send(self, prompt):
        url, body = self.target.request(prompt, is_edit=False)
        started = time.monotonic()
        try:
            async with self.session.post(url, json=body) as reply:
                waited_s = time.monotonic() - started
                if reply.status == 200:
                    self.served_s.append(waited_s)
                    await self._read(reply, prompt.max_tokens)
                elif reply.status in _REFUSALS and "Retry-After" in reply.headers:
                    self.refused_s.append(waited_s)
                else:
                    text = await reply.text()
                    self.failures.append(f"{reply.status}, not a refusal with Retry-After: {text}")
        except (aiohttp.ClientError, TimeoutError) as error:
            self.failures.append(repr(error))
        self.finished += 1

    async def _read(self, reply, tokens):
        """Only the end of a stream is parsed, as it holds either the usage or the error."""
        self.open += 1
        self.most_open = max(self.most_open, self.open)
        tail = b""
        try:
            async for data in reply.content.iter_any():
                tail = (tail + data)[-_TAIL_BYTES:]
        finally:
            self.open -= 1
        if _tokens_in_usage(tail) != tokens:
            self.failures.append(f"a stream of {tokens} tokens ended with {tail[-300:]}")


def _tokens_in_usage(tail):
    """None unless the stream ended as it should, with its usage and then `[DONE]`."""
    frames = [line[6:] for line in tail.splitlines() if line.startswith(b"data: ")]
    if len(frames) < 2 or frames[-1] != b"[DONE]":
        return None
    usage = json.loads(frames[-2]).get("usage") or {}
    return usage.get("completion_tokens")
