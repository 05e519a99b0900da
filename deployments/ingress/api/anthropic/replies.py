"""Translates a generation into Anthropic's message object, or into its stream events."""

from collections.abc import AsyncIterator, Iterator
from typing import Any

from pydantic_core import from_json

from deployments.contracts.events import Delta
from deployments.ingress.api.common.blocks import BlockChange, BlockSplitter, ReplyBlock
from deployments.ingress.dispatch.generation import Generation
from deployments.ingress.http.errors import to_json
from deployments.text import without_lone_surrogates

# Clients expect a thinking block to be signed. This server accepts any signature back.
_SIGNATURE = "unsigned"
_STOP_REASONS: dict[str | None, str] = {"length": "max_tokens", "tool_calls": "tool_use"}


async def whole_message(generation: Generation) -> dict[str, Any]:
    """Waits for the generation to end, and returns its message."""
    (output,) = await generation.fold()
    changes = BlockSplitter(generation.accepted).add(output)
    content = [_content_block(change.block) for change in changes if change.action == "close"]
    return _empty_message(generation) | {"content": content} | _stop_fields(output)


async def message_events(generation: Generation) -> AsyncIterator[list[dict[str, Any]]]:
    """The stream's events, in groups that are ready at the same time."""
    splitter = BlockSplitter(generation.accepted)
    has_started = False
    async for deltas in generation.deltas():
        events: list[dict[str, Any]] = []
        if not has_started:
            # message_start waits for the first delta, which says how much of the prompt was cached.
            events.append({"type": "message_start", "message": _empty_message(generation)})
            has_started = True
        for delta in deltas:
            for change in splitter.add(delta):
                events += _block_events(change)
            if delta.finish_reason:
                events += _closing_events(generation, delta)
        if events:
            yield events


def _empty_message(generation: Generation) -> dict[str, Any]:
    return {
        "id": f"msg_{generation.accepted.id}",
        "type": "message",
        "role": "assistant",
        "model": generation.shown_model,
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": _usage(generation),
    }


def _usage(generation: Generation) -> dict[str, Any]:
    """Unlike OpenAI, Anthropic does not count cached tokens among the input tokens."""
    return {
        "input_tokens": generation.prompt_tokens - generation.cached_tokens,
        "cache_read_input_tokens": generation.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": generation.completion_tokens,
        "output_tokens_details": {"thinking_tokens": generation.reasoning_tokens},
    }


def _stop_fields(last: Delta) -> dict[str, Any]:
    if isinstance(last.stopped_by, str):
        return {"stop_reason": "stop_sequence", "stop_sequence": last.stopped_by}
    return {"stop_reason": _STOP_REASONS.get(last.finish_reason, "end_turn"), "stop_sequence": None}


def _content_block(block: ReplyBlock) -> dict[str, Any]:
    if block.kind == "text":
        return {"type": "text", "text": block.text}
    if block.kind == "reasoning":
        # A streamed block starts empty and unsigned. Its signature follows its text.
        signature = _SIGNATURE if block.text else ""
        return {"type": "thinking", "thinking": block.text, "signature": signature}
    return {
        "type": "tool_use",
        "id": f"toolu_{block.call_id}",
        "name": block.tool_name,
        "input": _tool_input(block.text),
    }


def _tool_input(arguments: str) -> dict[str, Any]:
    """A call that was cut short keeps its complete arguments, as when the SDK reads a stream."""
    try:
        value = from_json(without_lone_surrogates(arguments), allow_partial=True)
        to_json(value)  # This raises for a number such as 1e999, which the reply could not hold.
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _block_events(change: BlockChange) -> Iterator[dict[str, Any]]:
    block = change.block
    if change.action == "open":
        content = _content_block(block)
        yield {"type": "content_block_start", "index": block.index, "content_block": content}
    elif change.action == "grow":
        yield _delta_event(block, _addition(block, change.added_text))
    else:
        if block.kind == "reasoning":
            yield _delta_event(block, {"type": "signature_delta", "signature": _SIGNATURE})
        yield {"type": "content_block_stop", "index": block.index}


def _addition(block: ReplyBlock, text: str) -> dict[str, str]:
    if block.kind == "text":
        return {"type": "text_delta", "text": text}
    if block.kind == "reasoning":
        return {"type": "thinking_delta", "thinking": text}
    return {"type": "input_json_delta", "partial_json": text}


def _delta_event(block: ReplyBlock, addition: dict[str, str]) -> dict[str, Any]:
    return {"type": "content_block_delta", "index": block.index, "delta": addition}


def _closing_events(generation: Generation, last: Delta) -> list[dict[str, Any]]:
    return [
        {"type": "message_delta", "delta": _stop_fields(last), "usage": _usage(generation)},
        {"type": "message_stop"},
    ]
