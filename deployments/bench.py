"""Measures an OpenAI-compatible server with streamed requests: throughput, first-token and per-token times."""

import argparse
import asyncio
import json
import os
import random
import sys
import time
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from typing import Any

import aiohttp
import numpy as np

# Short, common words, each a single token in most vocabularies.
_VOCABULARY = (
    "air bank bird boat box bridge coast door dream farm field fire fish floor food forest garden glass gold grass "
    "hill horse island king lake letter light market moon music paper park plant rain river road rock salt sea ship "
    "snow song star stone street sun table train tree wall wind window winter wood"
)
_WORDS = _VOCABULARY.split()
_PLACE = {"name": {"type": "string"}, "size": {"type": "integer"}, "kind": {"enum": ["town", "lake", "hill"]}}
# More items than any reply has room for, so that replies are as long as without it.
_SCHEMA = {
    "type": "array",
    "minItems": 1000,
    "items": {"type": "object", "properties": _PLACE, "required": list(_PLACE), "additionalProperties": False},
}


@dataclass(frozen=True)
class Workload:
    clients: int
    requests: int
    prompt_words: int
    output_tokens: int
    shared_words: int = 0


WORKLOADS = {
    "single": Workload(clients=1, requests=4, prompt_words=64, output_tokens=96),
    "batch": Workload(clients=16, requests=48, prompt_words=96, output_tokens=80),
    "prefix": Workload(clients=8, requests=24, prompt_words=32, output_tokens=32, shared_words=768),
}
_WARM_UP = Workload(clients=1, requests=1, prompt_words=8, output_tokens=4)


class BenchError(Exception):
    pass


@dataclass(frozen=True)
class Sample:
    arrivals: list[float]
    """Seconds from the request's start to each chunk of text."""
    tokens: int


class Target:
    def __init__(self, session: aiohttp.ClientSession, options: argparse.Namespace) -> None:
        self._session = session
        self._options = options
        url = options.url.rstrip("/")
        self._base = url if url.endswith("/v1") else f"{url}/v1"
        self.model: str | None = options.model

    async def find_model(self) -> None:
        async with self._session.get(f"{self._base}/models") as reply:
            await _require_ok(reply)
            models = (await reply.json())["data"]
        if not models:
            raise BenchError("the server lists no models")
        self.model = models[0]["id"]

    async def stream(self, prompt: str, max_tokens: int) -> Sample:
        body: dict[str, Any] = {"model": self.model, "max_tokens": max_tokens, "temperature": 0.8, "stream": True}
        body["stream_options"] = {"include_usage": True}
        body |= {"messages": [{"role": "user", "content": prompt}]} if self._options.chat else {"prompt": prompt}
        if not self._options.no_ignore_eos:
            body["ignore_eos"] = True
        if self._options.constrained:
            body["response_format"] = {"type": "json_schema", "json_schema": {"name": "places", "schema": _SCHEMA}}
        route = "chat/completions" if self._options.chat else "completions"
        arrivals, usage, started = [], None, time.perf_counter()
        async with self._session.post(f"{self._base}/{route}", json=body) as reply:
            await _require_ok(reply)
            async for line in reply.content:
                payload = line.removeprefix(b"data:").strip()
                if not payload.startswith(b"{"):
                    continue
                chunk = json.loads(payload)
                if "error" in chunk:
                    raise BenchError(f"the stream failed: {chunk['error']}")
                usage = chunk.get("usage") or usage
                if any(map(_text_of, chunk.get("choices") or [])):
                    arrivals.append(time.perf_counter() - started)
        if usage is None:
            raise BenchError("the server sent no usage, so its tokens cannot be counted")
        return Sample(arrivals or [time.perf_counter() - started], usage["completion_tokens"])


def _text_of(choice: dict[str, Any]) -> str | None:
    delta = choice.get("delta") or {}
    return choice.get("text") or delta.get("content") or delta.get("reasoning_content")


async def _require_ok(reply: aiohttp.ClientResponse) -> None:
    if reply.status != 200:
        raise BenchError(f"{reply.url} answered {reply.status}: {(await reply.text())[:300]}")


async def measure(target: Target, workload: Workload) -> dict[str, Any]:
    # Lengths repeat from run to run. Words do not, so only the shared part can come from a cache.
    lengths, words = random.Random(0), random.Random()

    def around(mean: int) -> int:
        return max(1, round(mean * lengths.uniform(0.5, 1.5)))

    shared = words.choices(_WORDS, k=workload.shared_words)
    jobs = [
        (" ".join(shared + words.choices(_WORDS, k=around(workload.prompt_words))), around(workload.output_tokens))
        for _ in range(workload.requests)
    ]
    slots = asyncio.Semaphore(workload.clients)

    async def run(prompt: str, max_tokens: int) -> Sample:
        async with slots:
            return await target.stream(prompt, max_tokens)

    started = time.perf_counter()
    samples = await asyncio.gather(*(run(*job) for job in jobs))
    return asdict(workload) | summarize(samples, time.perf_counter() - started)


def summarize(samples: list[Sample], seconds: float) -> dict[str, Any]:
    times = {
        "first_token_ms": [sample.arrivals[0] for sample in samples],
        "per_token_ms": [(s.arrivals[-1] - s.arrivals[0]) / (s.tokens - 1) for s in samples if s.tokens > 1],
        "pause_ms": [later - earlier for sample in samples for earlier, later in pairwise(sample.arrivals)],
    }
    return {"tokens_per_s": round(sum(sample.tokens for sample in samples) / seconds, 1)} | {
        name: {f"p{rank}": round(1000 * float(np.percentile(values or [0], rank)), 1) for rank in (50, 95)}
        for name, values in times.items()
    }


def _row(*cells: object) -> str:
    return f"{cells[0]:<10}" + "".join(f"{cell!s:>18}" for cell in cells[1:])


async def _run(options: argparse.Namespace) -> None:
    headers = {"Authorization": f"Bearer {options.api_key}"} if options.api_key else {}
    # Some servers close a connection after a stream without saying so.
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    timeout = aiohttp.ClientTimeout(total=options.timeout)
    async with aiohttp.ClientSession(headers=headers, connector=connector, timeout=timeout) as session:
        target = Target(session, options)
        if target.model is None:
            await target.find_model()
        await measure(target, _WARM_UP)
        if not options.json:
            print(f"{target.model} at {options.url}; times are median / 95th percentile")
            print(_row("workload", "output tokens/s", "first token ms", "per token ms", "pause ms"))
        overrides = {name: value for name in asdict(_WARM_UP) if (value := getattr(options, name)) is not None}
        for name in options.workload or WORKLOADS:
            result = await measure(target, replace(WORKLOADS[name], **overrides))
            times = ["{p50} / {p95}".format(**result[key]) for key in ("first_token_ms", "per_token_ms", "pause_ms")]
            line = (
                json.dumps({"workload": name} | result) if options.json else _row(name, result["tokens_per_s"], *times)
            )
            print(line, flush=True)


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("url", nargs="?", default="http://127.0.0.1:8000/v1", help="default: %(default)s")
    parser.add_argument("--model", help="default: the first that the server lists")
    parser.add_argument("--api-key", default=os.environ.get("OPENAI_API_KEY"), help="default: $OPENAI_API_KEY")
    parser.add_argument("--workload", action="append", choices=WORKLOADS, help="may be repeated; default: all")
    for name in asdict(_WARM_UP):
        parser.add_argument(f"--{name.replace('_', '-')}", type=positive, metavar="N", help="overrides the workload's")
    parser.add_argument("--chat", action="store_true", help="use chat completions")
    parser.add_argument("--constrained", action="store_true", help="hold every reply to a JSON schema")
    parser.add_argument("--no-ignore-eos", action="store_true", help="for a server that refuses ignore_eos")
    parser.add_argument("--timeout", type=positive, default=600, help="seconds a request; default: %(default)s")
    parser.add_argument("--json", action="store_true", help="print one JSON line a workload")
    options = parser.parse_args()
    try:
        asyncio.run(_run(options))
    except (BenchError, aiohttp.ClientError, TimeoutError) as error:
        sys.exit(f"Cannot measure {options.url}: {str(error) or 'a request timed out'}")


if __name__ == "__main__":
    main()
