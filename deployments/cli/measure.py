"""Sends a workload as streamed requests, and works out throughput, first-token and per-token times."""

import asyncio
import json
import time
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any

import aiohttp
import numpy as np

from deployments.cli.output import CommandError
from deployments.cli.workloads import Workload

_PLACE = {
    "name": {"type": "string"},
    "size": {"type": "integer"},
    "kind": {"enum": ["town", "lake", "hill"]},
}
# More items than any reply has room for, so that replies are as long as without it.
_SCHEMA = {
    "type": "array",
    "minItems": 1000,
    "items": {
        "type": "object",
        "properties": _PLACE,
        "required": list(_PLACE),
        "additionalProperties": False,
    },
}


@dataclass(frozen=True)
class Target:
    base_url: str
    headers: dict[str, str]
    model: str
    chat: bool
    constrained: bool
    ignore_eos: bool
    timeout_s: int

    def request(self, prompt: str, max_tokens: int, edits: bool) -> tuple[str, dict[str, Any]]:
        body: dict[str, Any] = {
            "model": self.model,
            "max_tokens": max_tokens,
            "temperature": 0 if edits else 0.8,
        }
        body |= {"stream": True, "stream_options": {"include_usage": True}}
        if self.ignore_eos and not edits:
            body["ignore_eos"] = True
        if self.constrained:
            body["response_format"] = {
                "type": "json_schema",
                "json_schema": {"name": "places", "schema": _SCHEMA},
            }
        if self.chat or edits:
            return f"{self.base_url}/chat/completions", body | {
                "messages": [{"role": "user", "content": prompt}]
            }
        return f"{self.base_url}/completions", body | {"prompt": prompt}


@dataclass(frozen=True)
class Sample:
    arrivals: list[float]
    """Seconds from the request's start to each chunk of text."""
    tokens: int


def measure(target: Target, workload: Workload) -> dict[str, Any]:
    try:
        return asdict(workload) | summarize(*asyncio.run(_send(target, workload)))
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        raise CommandError(
            f"Cannot measure {target.base_url}: {str(error) or 'a request timed out'}"
        ) from None


async def _send(target: Target, workload: Workload) -> tuple[list[Sample], float]:
    requests = [target.request(*job, workload.edits) for job in workload.jobs()]
    slots = asyncio.Semaphore(workload.clients)
    # Some servers close a connection after a stream without saying so.
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    timeout = aiohttp.ClientTimeout(total=target.timeout_s)
    async with aiohttp.ClientSession(
        headers=target.headers, connector=connector, timeout=timeout
    ) as session:

        async def run(url: str, body: dict[str, Any]) -> Sample:
            async with slots:
                return await _stream(session, url, body)

        started = time.perf_counter()
        samples = await asyncio.gather(*(run(*request) for request in requests))
        return samples, time.perf_counter() - started


async def _stream(session: aiohttp.ClientSession, url: str, body: dict[str, Any]) -> Sample:
    arrivals, usage, started = [], None, time.perf_counter()
    async with session.post(url, json=body) as reply:
        if reply.status != 200:
            raise CommandError(f"{url} answered {reply.status}: {(await reply.text())[:300]}")
        async for line in reply.content:
            payload = line.removeprefix(b"data:").strip()
            if not payload.startswith(b"{"):
                continue
            chunk = json.loads(payload)
            if "error" in chunk:
                raise CommandError(f"A stream failed: {chunk['error']}")
            usage = chunk.get("usage") or usage
            if any(map(_text_of, chunk.get("choices") or [])):
                arrivals.append(time.perf_counter() - started)
    if usage is None:
        raise CommandError("The server sent no usage, so its tokens cannot be counted.")
    return Sample(arrivals or [time.perf_counter() - started], usage["completion_tokens"])


def _text_of(choice: dict[str, Any]) -> str | None:
    delta = choice.get("delta") or {}
    return choice.get("text") or delta.get("content") or delta.get("reasoning_content")


def summarize(samples: list[Sample], seconds: float) -> dict[str, Any]:
    times = {
        "first_token_ms": [sample.arrivals[0] for sample in samples],
        "per_token_ms": [
            (s.arrivals[-1] - s.arrivals[0]) / (s.tokens - 1) for s in samples if s.tokens > 1
        ],
        "pause_ms": [
            later - earlier for sample in samples for earlier, later in pairwise(sample.arrivals)
        ],
    }
    return {"tokens_per_s": round(sum(sample.tokens for sample in samples) / seconds, 1)} | {
        name: {
            f"p{rank}": round(1000 * float(np.percentile(values or [0], rank)), 1)
            for rank in (50, 95)
        }
        for name, values in times.items()
    }
