"""Sends a workload as streamed requests, and works out the throughput and the latencies."""

import asyncio
import json
import time
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any

import aiohttp
import numpy as np

from deployments.cli.output import CommandError
from deployments.cli.workloads import BenchPrompt, Workload

_PLACE_PROPERTIES = {
    "name": {"type": "string"},
    "size": {"type": "integer"},
    "kind": {"enum": ["town", "lake", "hill"]},
}
# The schema for --constrained demands more items than any reply has room for, so that a
# constrained reply is as long as an unconstrained one.
_PLACES_SCHEMA = {
    "type": "array",
    "minItems": 1000,
    "items": {
        "type": "object",
        "properties": _PLACE_PROPERTIES,
        "required": list(_PLACE_PROPERTIES),
        "additionalProperties": False,
    },
}


@dataclass(frozen=True)
class Target:
    """The server and the model to measure, and the form of the requests to send."""

    base_url: str
    headers: dict[str, str]
    model: str
    chat: bool = False
    constrained: bool = False
    ignore_eos: bool = True
    timeout_s: int = 600

    def session(self) -> aiohttp.ClientSession:
        """Returns an HTTP client that opens a connection for each request, however many."""
        return aiohttp.ClientSession(
            headers=self.headers,
            # Some servers close a connection after a stream without saying so.
            connector=aiohttp.TCPConnector(limit=0, force_close=True),
            timeout=aiohttp.ClientTimeout(total=self.timeout_s),
        )

    def request(self, prompt: BenchPrompt, is_edit: bool) -> tuple[str, dict[str, Any]]:
        """Returns the URL and the body of the request for one prompt."""
        body: dict[str, Any] = {
            "model": self.model,
            "max_tokens": prompt.max_tokens,
            "temperature": 0 if is_edit else 0.8,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        if self.ignore_eos and not is_edit:
            body["ignore_eos"] = True
        if self.constrained:
            body["response_format"] = {
                "type": "json_schema",
                "json_schema": {"name": "places", "schema": _PLACES_SCHEMA},
            }
        if self.chat or is_edit:
            body["messages"] = [{"role": "user", "content": prompt.text}]
            return f"{self.base_url}/chat/completions", body
        body["prompt"] = prompt.text
        return f"{self.base_url}/completions", body


@dataclass(frozen=True)
class TimedReply:
    """When the pieces of one reply arrived, and how many tokens they held in all."""

    arrivals_s: list[float]
    """The seconds from the start of the request to each chunk of text."""
    tokens: int


def measure(target: Target, workload: Workload) -> dict[str, Any]:
    """Runs a workload, and returns its sizes together with the figures that were measured."""
    try:
        replies, seconds = asyncio.run(_run_workload(target, workload))
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        reason = str(error) or "a request timed out"
        raise CommandError(f"Cannot measure {target.base_url}: {reason}") from None
    return asdict(workload) | _summarize(replies, seconds)


async def _run_workload(target: Target, workload: Workload) -> tuple[list[TimedReply], float]:
    """Returns the timing of each reply, and the seconds that the whole workload took."""
    requests = [target.request(prompt, is_edit=workload.edits) for prompt in workload.prompts()]
    free_clients = asyncio.Semaphore(workload.clients)
    session = target.session()

    async def send_in_turn(url: str, body: dict[str, Any]) -> TimedReply:
        async with free_clients:
            return await _time_reply(session, url, body)

    async with session:
        started = time.perf_counter()
        replies = await asyncio.gather(*(send_in_turn(url, body) for url, body in requests))
        return replies, time.perf_counter() - started


async def _time_reply(session: aiohttp.ClientSession, url: str, body: dict[str, Any]) -> TimedReply:
    arrivals_s = []
    usage = None
    started = time.perf_counter()
    async with session.post(url, json=body) as reply:
        if reply.status != 200:
            refusal = await reply.text()
            raise CommandError(f"{url} answered {reply.status}: {refusal[:300]}")
        async for line in reply.content:
            payload = line.removeprefix(b"data:").strip()
            if not payload.startswith(b"{"):
                continue
            chunk = json.loads(payload)
            if "error" in chunk:
                raise CommandError(f"A stream failed: {chunk['error']}")
            usage = chunk.get("usage") or usage
            if any(_has_text(choice) for choice in chunk.get("choices") or []):
                arrivals_s.append(time.perf_counter() - started)
    if usage is None:
        raise CommandError("The server sent no usage, so its tokens cannot be counted.")
    if not arrivals_s:
        # A reply with no text counts as having arrived when its stream ended.
        arrivals_s.append(time.perf_counter() - started)
    return TimedReply(arrivals_s, usage["completion_tokens"])


def _has_text(choice: dict[str, Any]) -> bool:
    delta = choice.get("delta") or {}
    return bool(choice.get("text") or delta.get("content") or delta.get("reasoning_content"))


def _summarize(replies: list[TimedReply], seconds: float) -> dict[str, Any]:
    """Works out the throughput, time to first token, time per token and pause between chunks."""
    first_token_s = []
    per_token_s = []
    pauses_s: list[float] = []
    for reply in replies:
        first_token_s.append(reply.arrivals_s[0])
        if reply.tokens > 1:
            decode_s = reply.arrivals_s[-1] - reply.arrivals_s[0]
            per_token_s.append(decode_s / (reply.tokens - 1))
        pauses_s.extend(later - earlier for earlier, later in pairwise(reply.arrivals_s))
    tokens = sum(reply.tokens for reply in replies)
    return {
        "tokens": tokens,
        "chunks": sum(len(reply.arrivals_s) for reply in replies),
        "tokens_per_s": round(tokens / seconds, 1),
        "requests_per_s": round(len(replies) / seconds, 1),
        "first_token_ms": _percentiles_ms(first_token_s),
        "per_token_ms": _percentiles_ms(per_token_s),
        "pause_ms": _percentiles_ms(pauses_s),
    }


def _percentiles_ms(times_s: list[float]) -> dict[str, float]:
    """Returns the median and the 95th percentile in milliseconds. With no times, both are 0."""
    median_s, p95_s = np.percentile(times_s or [0], [50, 95]).tolist()
    return {"p50": round(1000 * median_s, 1), "p95": round(1000 * p95_s, 1)}
