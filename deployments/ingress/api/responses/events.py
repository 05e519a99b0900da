"""Builds a response and its events from a generation."""

import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from typing import Any

from deployments.contracts.events import Delta, TokenLogprobs
from deployments.contracts.failures import Failure
from deployments.contracts.records import Record, RecordState
from deployments.ingress.api.common.blocks import Block, Blocks
from deployments.ingress.api.openai.replies import logprob_entry
from deployments.ingress.api.responses.items import ID_PREFIXES, Stored
from deployments.ingress.cluster.records import Records
from deployments.ingress.dispatch.generation import Generation
from deployments.ingress.http.request_context import RequestContext

KIND = "response"
Event = dict[str, Any]

_ITEM_TYPES = {"reasoning": "reasoning", "text": "message", "call": "function_call"}
_TEXT_EVENTS = {
    "reasoning": "reasoning_text",
    "text": "output_text",
    "call": "function_call_arguments",
}


def response_of_item(item_id: str) -> str:
    """An output item's id holds its response's."""
    return "resp_" + item_id.partition("_")[2][:32]


def failure_event(failure: Failure) -> Event:
    return {
        "type": "error",
        "code": failure.code,
        "message": failure.message,
        "param": failure.param,
    }


class ResponseBuilder:
    def __init__(
        self,
        generation: Generation,
        settings: dict[str, Any],
        context: RequestContext,
        items: list[Stored],
    ) -> None:
        self._generation = generation
        self._blocks = Blocks(generation.accepted)
        self._sequence = 0
        self._scored: list[TokenLogprobs] = []
        self._logprobs: list[dict[str, Any]] = []
        self.fields: dict[str, Any] = settings | {
            "id": f"resp_{generation.accepted.id}",
            "object": "response",
            "created_at": int(time.time()),
            "completed_at": None,
            "model": generation.model,
            "status": "queued" if settings["background"] else "in_progress",
            "error": None,
            "incomplete_details": None,
            "usage": None,
        }
        self._context, self._items = context, items

    async def store(self, records: Records) -> Record:
        (record,) = self.current_records(ended=self.fields["status"] != "queued")
        await records.add(
            [replace(record, context=self._items)], self._context.config.keep_responses_s
        )
        return record

    def current_records(self, ended: bool) -> list[Record]:
        state: RecordState = "done" if ended else "running"
        return [
            Record(self.fields["id"], KIND, self._context.caller.id, self.snapshot(), state=state)
        ]

    def snapshot(self) -> dict[str, Any]:
        return self.fields | {"output": [self._item(block) for block in self._blocks.all]}

    async def events(self) -> AsyncIterator[list[Event]]:
        async for events in self.progress():
            yield events
        yield [self.last_event()]

    async def progress(self) -> AsyncIterator[list[Event]]:
        """Every event but the last."""
        first = ["created", "queued"] if self.fields["background"] else ["created"]
        opening = list(map(self._state_event, first))
        self.fields["status"] = "in_progress"
        yield [*opening, self._state_event("in_progress")]
        async for deltas in self._generation.deltas():
            if events := [
                self._numbered(event) for delta in deltas for event in self._events_of(delta)
            ]:
                yield events
        self._end("incomplete" if self._generation.finish_reasons == ["length"] else "completed")

    def last_event(self) -> Event:
        return self._state_event(self.fields["status"])

    def fail(self, failure: Failure) -> Event:
        code = "invalid_prompt" if failure.status == 400 else "server_error"
        self.fields["error"] = {"code": code, "message": failure.message}
        self._end("failed")
        return self._numbered(failure_event(failure))

    def failed(self, failure: Failure) -> list[Event]:
        return [self.fail(failure), self.last_event()]

    def _end(self, status: str) -> None:
        used = self._generation
        self.fields |= {
            "status": status,
            "completed_at": int(time.time()) if status == "completed" else None,
            "incomplete_details": {"reason": "max_output_tokens"}
            if status == "incomplete"
            else None,
            "usage": {
                "input_tokens": used.prompt_tokens,
                "input_tokens_details": {
                    "cached_tokens": used.cached_tokens,
                    "cache_write_tokens": 0,
                },
                "output_tokens": used.completion_tokens,
                "output_tokens_details": {"reasoning_tokens": used.reasoning_tokens},
                "total_tokens": used.prompt_tokens + used.completion_tokens,
            },
        }

    def _state_event(self, state: str) -> Event:
        return self._numbered({"type": f"response.{state}", "response": self.snapshot()})

    def _numbered(self, event: Event) -> Event:
        self._sequence += 1
        return event | {"sequence_number": self._sequence - 1}

    def _events_of(self, delta: Delta) -> Iterator[Event]:
        self._scored += delta.logprobs
        for change, block, text in self._blocks.add(delta):
            at_item = {"output_index": block.index}
            at_text = (
                at_item
                | {"item_id": self._id(block)}
                | ({} if block.kind == "call" else {"content_index": 0})
            )
            name, is_text = f"response.{_TEXT_EVENTS[block.kind]}", block.kind == "text"
            if change == "open":
                empty: Event = {} if block.kind == "call" else {"content": []}
                item = self._item(block) | {"status": "in_progress"} | empty
                yield {"type": "response.output_item.added", **at_item, "item": item}
                if block.kind != "call":
                    yield {
                        "type": "response.content_part.added",
                        **at_text,
                        "part": self._part(block),
                    }
            elif change == "grow":
                logprobs = {"logprobs": self._new_logprobs(block)} if is_text else {}
                yield {"type": f"{name}.delta", **at_text, "delta": text, **logprobs}
            else:
                whole = (
                    {"arguments": block.text, "name": block.name}
                    if block.kind == "call"
                    else {"text": block.text}
                )
                yield {
                    "type": f"{name}.done",
                    **at_text,
                    **whole,
                    **({"logprobs": self._logprobs} if is_text else {}),
                }
                if block.kind != "call":
                    yield {
                        "type": "response.content_part.done",
                        **at_text,
                        "part": self._part(block),
                    }
                item = self._item(block) | {
                    "status": "completed" if block.complete else "incomplete"
                }
                yield {"type": "response.output_item.done", **at_item, "item": item}

    def _new_logprobs(self, block: Block) -> list[dict[str, Any]]:
        """Those of the tokens that the text has reached."""
        unsent = self._scored[self._generation.reasoning_tokens + len(self._logprobs) :]
        entries = [logprob_entry(token) for token in unsent if token.text_offset < len(block.text)]
        self._logprobs += entries
        return entries

    def _id(self, block: Block) -> str:
        return f"{ID_PREFIXES[_ITEM_TYPES[block.kind]]}_{self._generation.accepted.id}{block.index:02x}"

    def _item(self, block: Block) -> Stored:
        running = self.fields["status"] == "in_progress"
        status = "completed" if block.complete else "in_progress" if running else "incomplete"
        head = {"id": self._id(block), "type": _ITEM_TYPES[block.kind], "status": status}
        if block.kind == "call":
            return head | {
                "call_id": f"call_{block.call_id}",
                "name": block.name,
                "arguments": block.text,
            }
        own: dict[str, Any] = {"role": "assistant"} if block.kind == "text" else {"summary": []}
        return head | own | {"content": [self._part(block)]}

    def _part(self, block: Block) -> dict[str, Any]:
        if block.kind == "reasoning":
            return {"type": "reasoning_text", "text": block.text}
        return {
            "type": "output_text",
            "text": block.text,
            "annotations": [],
            "logprobs": list(self._logprobs),
        }
