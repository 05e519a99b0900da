"""POST /v1/messages and /v1/messages/count_tokens."""

from collections.abc import AsyncIterator, Iterator
from typing import Any

from fastapi import Request, Response
from pydantic_core import from_json

from deployments.contracts.events import Delta
from deployments.contracts.failures import Failure
from deployments.ingress.api.anthropic.body import CountBody, MessagesBody
from deployments.ingress.api.common.blocks import Block, Blocks
from deployments.ingress.api.descriptor import Services
from deployments.ingress.dispatch.generation import Generation
from deployments.ingress.http.body import read_body
from deployments.ingress.http.errors import json_response, to_json
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes
from deployments.ingress.http.sse import EventStream, named_frames

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}
_GROWTH = {
    "reasoning": ("thinking_delta", "thinking"),
    "text": ("text_delta", "text"),
    "call": ("input_json_delta", "partial_json"),
}
# Clients expect a thinking block to be signed. We accept any signature back.
_SIGNATURE = "unsigned"


def anthropic_error(failure: Failure) -> dict[str, Any]:
    kind = _ERROR_TYPES.get(
        failure.status, "api_error" if failure.status >= 500 else "invalid_request_error"
    )
    # Agents look for these words before they compact their history.
    lead = "prompt is too long: " if failure.code == "context_length_exceeded" else ""
    return {"type": "error", "error": {"type": kind, "message": lead + failure.message}}


def _message(generation: Generation) -> dict[str, Any]:
    head = {
        "id": f"msg_{generation.accepted.id}",
        "type": "message",
        "role": "assistant",
        "model": generation.model,
    }
    return head | {
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": _usage(generation),
    }


def _usage(generation: Generation) -> dict[str, Any]:
    return {
        "input_tokens": generation.prompt_tokens - generation.cached_tokens,
        "cache_read_input_tokens": generation.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": generation.completion_tokens,
        "output_tokens_details": {"thinking_tokens": generation.reasoning_tokens},
    }


def _ending(last: Delta) -> dict[str, Any]:
    if isinstance(last.stopped_by, str):
        return {"stop_reason": "stop_sequence", "stop_sequence": last.stopped_by}
    reasons = {"length": "max_tokens", "tool_calls": "tool_use"}
    return {"stop_reason": reasons.get(last.finish_reason or "", "end_turn"), "stop_sequence": None}


def _content(block: Block) -> dict[str, Any]:
    if block.kind == "text":
        return {"type": "text", "text": block.text}
    if block.kind == "reasoning":
        return {
            "type": "thinking",
            "thinking": block.text,
            "signature": _SIGNATURE if block.text else "",
        }
    return {
        "type": "tool_use",
        "id": f"toolu_{block.call_id}",
        "name": block.name,
        "input": _input(block.text),
    }


def _input(arguments: str) -> dict[str, Any]:
    """Of a call that was cut short, the arguments that are whole: what the SDK makes of the stream."""
    try:
        value = from_json(arguments, allow_partial=True)
        to_json(value)  # a number such as 1e999 has no value to send
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _events(blocks: Blocks, delta: Delta) -> Iterator[dict[str, Any]]:
    for change, block, text in blocks.add(delta):
        grown = {"type": "content_block_delta", "index": block.index}
        if change == "open":
            yield {
                "type": "content_block_start",
                "index": block.index,
                "content_block": _content(block),
            }
        elif change == "grow":
            kind, field = _GROWTH[block.kind]
            yield grown | {"delta": {"type": kind, field: text}}
        else:
            if block.kind == "reasoning":
                yield grown | {"delta": {"type": "signature_delta", "signature": _SIGNATURE}}
            yield {"type": "content_block_stop", "index": block.index}


async def _frames(generation: Generation) -> AsyncIterator[str]:
    blocks, started = Blocks(generation.accepted), False
    async for (delta,) in generation.deltas():
        # The first event waits for the first token, which tells how much of the prompt was cached.
        events = [] if started else [{"type": "message_start", "message": _message(generation)}]
        events, started = [*events, *_events(blocks, delta)], True
        if delta.finish_reason:
            events += [
                {"type": "message_delta", "delta": _ending(delta), "usage": _usage(generation)},
                {"type": "message_stop"},
            ]
        if events:
            yield named_frames(events)


def message_routes(services: Services) -> Routes:
    dispatcher = services.dispatcher
    routes = Routes()

    @routes.post("/v1/messages", access=Access.KEY, body=MessagesBody)
    async def create_message(http: Request) -> Response:
        body, context = await read_body(http, MessagesBody), RequestContext.of(http)
        generation = await dispatcher.generate(context, body.model, body.to_request())
        if body.stream:
            return EventStream(
                _frames(generation),
                lambda failure: named_frames([anthropic_error(failure)]),
                context.config.keep_alive_s,
            )
        (whole,) = await generation.fold()
        changes = Blocks(generation.accepted).add(whole)
        content = [_content(block) for change, block, _ in changes if change == "close"]
        return json_response(_message(generation) | {"content": content} | _ending(whole))

    @routes.post("/v1/messages/count_tokens", access=Access.KEY, body=CountBody)
    async def count_message_tokens(http: Request) -> Response:
        body = await read_body(http, CountBody)
        counted = await dispatcher.tokenize(RequestContext.of(http), body.model, body.to_chat())
        return json_response({"input_tokens": len(counted.token_ids)})

    return routes
