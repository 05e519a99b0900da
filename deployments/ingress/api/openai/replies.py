"""What chat and completions replies have in common: the envelope, usage, and the stream's framing."""

import time
from collections.abc import AsyncIterator, Iterable
from typing import Any, Protocol

from fastapi import Request, Response

from deployments.contracts.events import Candidate, Delta, TokenLogprobs
from deployments.ingress.api.openai.fields import GenerationBody
from deployments.ingress.dispatch.generation import Generation
from deployments.ingress.http.errors import envelope, json_response
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.sse import DONE, EventStream, frame

_IMPOSSIBLE = -9999.0  # JSON has no infinity; OpenAI sends this


class Format(Protocol):
    id_prefix: str
    whole_object: str
    chunk_object: str

    def whole(self, choice: Delta) -> dict[str, Any]: ...

    def chunks(self, delta: Delta) -> Iterable[dict[str, Any]]:
        """The choice of each frame that this delta becomes."""


async def reply(
    http: Request, body: GenerationBody, generation: Generation, form: Format
) -> Response:
    head = {
        "id": f"{form.id_prefix}-{generation.accepted.id}",
        "object": form.chunk_object if body.stream else form.whole_object,
        "created": int(time.time()),
        "model": generation.model,
        "system_fingerprint": generation.accepted.fingerprint,
    }
    if not body.stream:
        choices = [form.whole(choice) for choice in await generation.fold()]
        return json_response(head | {"choices": choices, "usage": _usage(generation)})
    return EventStream(
        _frames(head, generation, form, body.stream_options.include_usage),
        on_failure=lambda failure: frame(envelope(failure)) + DONE,
        keep_alive_s=RequestContext.of(http).config.keep_alive_s,
    )


async def _frames(
    head: dict[str, Any], generation: Generation, form: Format, with_usage: bool
) -> AsyncIterator[str]:
    tail = {"usage": None} if with_usage else {}
    async for deltas in generation.deltas():
        choices = (choice for delta in deltas for choice in form.chunks(delta))
        text = "".join(frame(head | {"choices": [choice]} | tail) for choice in choices)
        if not generation.unfinished:  # one write, as each costs a trip through Serve's proxy
            text += (
                frame(head | {"choices": [], "usage": _usage(generation)}) if with_usage else ""
            ) + DONE
        if text:
            yield text


def _usage(generation: Generation) -> dict[str, Any]:
    return {
        "prompt_tokens": generation.prompt_tokens,
        "completion_tokens": generation.completion_tokens,
        "total_tokens": generation.prompt_tokens + generation.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": generation.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": generation.reasoning_tokens},
    }


def token_text(piece: bytes) -> str:
    """A part of a character is spelled out as OpenAI does, so that different tokens stay different."""
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in piece)


def logprob_entry(token: TokenLogprobs) -> dict[str, Any]:
    def entry(candidate: Candidate) -> dict[str, Any]:
        return {
            "token": token_text(candidate.piece),
            "logprob": logprob_of(candidate),
            "bytes": list(candidate.piece),
        }

    return entry(token.chosen) | {"top_logprobs": list(map(entry, token.top))}


def logprob_of(candidate: Candidate) -> float | None:
    if candidate.logprob is None:
        return None
    return candidate.logprob if candidate.logprob > _IMPOSSIBLE else _IMPOSSIBLE
