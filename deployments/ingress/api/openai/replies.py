"""What chat and completions replies have in common: the outer object, usage, and the stream."""

import time
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any, Protocol

from fastapi import Response

from deployments.contracts.events import Delta
from deployments.contracts.failures import Failure
from deployments.ingress.api.openai.fields import GenerationBody
from deployments.ingress.dispatch.generation import Generation
from deployments.ingress.http.errors import envelope, to_json
from deployments.ingress.http.json_pieces import json_pieces
from deployments.ingress.http.large_replies import large_json_response, paced_writes
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.sse import DONE, EventStream, frame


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
        "model": generation.shown_model,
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
    # A stream's chunks differ only in their choice, so the text around it is written once.
    before_choice = f'data: {to_json(header).removesuffix("}")},"choices":['
    after_choice = '],"usage":null}\n\n' if with_usage else "]}\n\n"

    def pieces(deltas: list[Delta]) -> Iterator[str]:
        for delta in deltas:
            for choice in form.chunk_choices(delta):
                yield before_choice
                yield from json_pieces(choice)
                yield after_choice
        if generation.unfinished:
            return
        if with_usage:
            yield frame(header | {"choices": [], "usage": _usage(generation)})
        yield DONE

    # An event holds a bounded number of tokens. Only logprobs or a prompt can make it large.
    may_be_large = generation.request.logprobs is not None or generation.request.echo
    async for deltas in generation.deltas():
        if may_be_large:
            async for text in paced_writes(context, pieces(deltas)):
                yield text
        elif text := "".join(pieces(deltas)):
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
