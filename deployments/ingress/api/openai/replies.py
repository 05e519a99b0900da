"""What chat and completions replies have in common: the outer object, usage, and the stream."""

import time
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any, Protocol

from fastapi import Response

from deployments.contracts.events import Delta
from deployments.contracts.failures import Failure
from deployments.ingress.api.openai.fields import GenerationBody
from deployments.ingress.dispatch.generation import Generation
from deployments.ingress.http.errors import envelope
from deployments.ingress.http.large_replies import large_json_response, paced_writes
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.sse import DONE, EventStream, frame, frame_pieces


class ChoiceFormat(Protocol):
    """What differs between a chat's reply and a completion's: their names and their `choices`."""

    id_prefix: str
    unary_object: str
    chunk_object: str

    def unary_choice(self, output: Delta) -> dict[str, Any]:
        """The entry of `choices` for one choice's whole output."""

    def chunk_choices(self, delta: Delta) -> Iterable[dict[str, Any]]:
        """The entries of `choices` that a delta becomes. Each is sent in a chunk of its own."""


async def reply(
    context: RequestContext, body: GenerationBody, generation: Generation, form: ChoiceFormat
) -> Response:
    """Answers with a stream or with one object, as the body asks."""
    header = {
        "id": f"{form.id_prefix}-{generation.accepted.id}",
        "object": form.chunk_object if body.stream else form.unary_object,
        "created": int(time.time()),
        "model": generation.model,
        "system_fingerprint": generation.accepted.fingerprint,
    }
    if body.stream:
        frames = _frames(context, header, generation, form, body.stream_options.include_usage)
        return EventStream(frames, _failure_frames, context.config.keep_alive_s)
    outputs = await generation.fold()
    choices = map(form.unary_choice, outputs)
    return large_json_response(context, header | {"choices": choices, "usage": _usage(generation)})


async def _frames(
    context: RequestContext,
    header: dict[str, Any],
    generation: Generation,
    form: ChoiceFormat,
    with_usage: bool,
) -> AsyncIterator[str]:
    def chunks(deltas: list[Delta]) -> Iterator[dict[str, Any]]:
        for delta in deltas:
            for choice in form.chunk_choices(delta):
                chunk = header | {"choices": [choice]}
                if with_usage:
                    chunk["usage"] = None
                yield chunk
        if with_usage and not generation.unfinished:
            yield header | {"choices": [], "usage": _usage(generation)}

    async for deltas in generation.deltas():
        pieces = frame_pieces(chunks(deltas), is_last=not generation.unfinished)
        async for text in paced_writes(context, pieces):
            yield text


def _failure_frames(failure: Failure) -> str:
    return frame(envelope(failure)) + DONE


def _usage(generation: Generation) -> dict[str, Any]:
    return {
        "prompt_tokens": generation.prompt_tokens,
        "completion_tokens": generation.completion_tokens,
        "total_tokens": generation.prompt_tokens + generation.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": generation.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": generation.reasoning_tokens},
    }
