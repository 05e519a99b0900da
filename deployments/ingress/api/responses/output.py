"""A response's output items, and the stream events that announce them."""

from collections.abc import Iterator
from typing import Any

from deployments.contracts.events import Accepted, Delta, TokenLogprobs
from deployments.ingress.api.common.blocks import BlockSplitter, ReplyBlock
from deployments.ingress.api.common.logprobs import logprob_entry
from deployments.ingress.api.responses.calls import Call, start_call
from deployments.ingress.api.responses.items import ID_PREFIXES, StoredItem
from deployments.ingress.api.responses.tools import Callee, callees_by_flat_name

ResponseEvent = dict[str, Any]

_ITEM_TYPES = {"reasoning": "reasoning", "text": "message"}
_EVENT_PREFIXES = {"reasoning": "response.reasoning_text", "text": "response.output_text"}
_GENERATION_ID_LENGTH = 32


def response_id_of_item(item_id: str) -> str:
    """The response that an output item belongs to. Both ids hold the id of their generation."""
    _, _, after_prefix = item_id.partition("_")
    return f"resp_{after_prefix[:_GENERATION_ID_LENGTH]}"


class OutputItems:
    """Turns a generation's deltas into output items, with one item for each `ReplyBlock`."""

    def __init__(self, accepted: Accepted, tools: list[dict[str, Any]]) -> None:
        """`tools` are as the response object shows them."""
        self._callees = callees_by_flat_name(tools)
        self._calls: dict[int, Call] = {}
        """The call of each block that is one, by the block's index."""
        self._generation_id = accepted.id
        self._splitter = BlockSplitter(accepted)
        self._tokens: list[TokenLogprobs] = []
        """Every token so far, if the client asked for logprobs. Reasoning tokens come first."""
        self._reasoning_tokens = 0
        self._shown_logprobs: list[dict[str, Any]] = []

    def items(self, unfinished_status: str) -> list[StoredItem]:
        """The items so far. An item that is not complete gets `unfinished_status`."""
        return [
            self._item(block, "completed" if block.complete else unfinished_status)
            for block in self._splitter.blocks
        ]

    def add(self, delta: Delta) -> Iterator[ResponseEvent]:
        """Applies a delta, and yields the events that it causes."""
        self._tokens += delta.logprobs
        self._reasoning_tokens += delta.reasoning_tokens
        for action, block, added_text in self._splitter.add(delta):
            if action == "open":
                yield from self._opening_events(block)
            elif action == "grow" and block.kind == "call":
                yield from self._call_events(block, self._calls[block.index].add(added_text))
            elif action == "grow":
                yield self._delta_event(block, added_text)
            else:
                yield from self._closing_events(block)

    def _opening_events(self, block: ReplyBlock) -> Iterator[ResponseEvent]:
        if block.kind == "call":
            callee = self._callees.get(block.tool_name, Callee("function", block.tool_name))
            self._calls[block.index] = start_call(callee)
            yield _item_event("added", block, self._item(block, "in_progress"))
        else:
            # The item is announced without its one part, which has an event of its own.
            yield _item_event("added", block, self._item(block, "in_progress") | {"content": []})
            yield self._part_event("added", block)

    def _call_events(self, block: ReplyBlock, events: list[ResponseEvent]) -> list[ResponseEvent]:
        return [self._content_event(event["type"], block) | event for event in events]

    def _delta_event(self, block: ReplyBlock, text: str) -> ResponseEvent:
        event = self._content_event(f"{_EVENT_PREFIXES[block.kind]}.delta", block)
        event["delta"] = text
        if block.kind == "text":
            event["logprobs"] = self._show_new_logprobs(block)
        return event

    def _closing_events(self, block: ReplyBlock) -> Iterator[ResponseEvent]:
        if block.kind == "call":
            yield from self._call_events(block, self._calls[block.index].closing_events())
        else:
            done = self._content_event(f"{_EVENT_PREFIXES[block.kind]}.done", block)
            done["text"] = block.text
            if block.kind == "text":
                done["logprobs"] = list(self._shown_logprobs)
            yield done
            yield self._part_event("done", block)
        status = "completed" if block.complete else "incomplete"
        yield _item_event("done", block, self._item(block, status))

    def _show_new_logprobs(self, block: ReplyBlock) -> list[dict[str, Any]]:
        """The logprobs of the tokens that the text has reached. Text can lag behind its tokens."""
        unshown = self._tokens[self._reasoning_tokens + len(self._shown_logprobs) :]
        entries = [logprob_entry(token) for token in unshown if token.text_offset < len(block.text)]
        self._shown_logprobs += entries
        return entries

    def _part_event(self, stage: str, block: ReplyBlock) -> ResponseEvent:
        event = self._content_event(f"response.content_part.{stage}", block)
        return event | {"part": self._part(block)}

    def _content_event(self, event_type: str, block: ReplyBlock) -> ResponseEvent:
        """An event with the fields that say which item's content the event is about."""
        event = {"type": event_type, "output_index": block.index, "item_id": self._item_id(block)}
        if block.kind != "call":
            event["content_index"] = 0
        return event

    def _item_type(self, block: ReplyBlock) -> str:
        if block.kind == "call":
            return self._calls[block.index].item_type
        return _ITEM_TYPES[block.kind]

    def _item_id(self, block: ReplyBlock) -> str:
        prefix = ID_PREFIXES[self._item_type(block)]
        return f"{prefix}_{self._generation_id}{block.index:02x}"

    def _item(self, block: ReplyBlock, status: str) -> StoredItem:
        item = {"id": self._item_id(block), "type": self._item_type(block), "status": status}
        if block.kind == "text":
            return item | {"role": "assistant", "content": [self._part(block)]}
        if block.kind == "reasoning":
            return item | {"summary": [], "content": [self._part(block)]}
        return item | {"call_id": f"call_{block.call_id}"} | self._calls[block.index].item_fields()

    def _part(self, block: ReplyBlock) -> dict[str, Any]:
        if block.kind == "reasoning":
            return {"type": "reasoning_text", "text": block.text}
        return {
            "type": "output_text",
            "text": block.text,
            "annotations": [],
            "logprobs": list(self._shown_logprobs),
        }


def _item_event(stage: str, block: ReplyBlock, item: StoredItem) -> ResponseEvent:
    return {"type": f"response.output_item.{stage}", "output_index": block.index, "item": item}
