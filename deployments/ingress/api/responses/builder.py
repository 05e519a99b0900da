"""Builds a response object, and its numbered stream events, from a generation."""

import time
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any

from deployments.contracts.failures import Failure
from deployments.contracts.records import Record, RecordState
from deployments.ingress.api.responses.items import StoredItem
from deployments.ingress.api.responses.output import OutputItems, ResponseEvent
from deployments.ingress.api.responses.records import RESPONSE
from deployments.ingress.cluster.records import Records
from deployments.ingress.dispatch.generation import Generation
from deployments.ingress.http.request_context import RequestContext


def error_event(failure: Failure) -> ResponseEvent:
    """The event that reports a failure in a stream, before it is given a sequence number."""
    return {
        "type": "error",
        "code": failure.code,
        "message": failure.message,
        "param": failure.param,
    }


class ResponseBuilder:
    """One response while it is generated. For a background response, this is also the `Job`."""

    def __init__(
        self,
        context: RequestContext,
        generation: Generation,
        settings: dict[str, Any],
        conversation: list[StoredItem],
    ) -> None:
        """`settings` are repeated in the response, and `conversation` is stored as its input."""
        self._context = context
        self._generation = generation
        self._conversation = conversation
        self._output = OutputItems(generation.accepted)
        self._next_sequence_number = 0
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
        """Every field of the response object but its `output`."""

    def snapshot(self) -> dict[str, Any]:
        """The response object as it is at this moment."""
        is_running = self.fields["status"] == "in_progress"
        output = self._output.items("in_progress" if is_running else "incomplete")
        return self.fields | {"output": output}

    async def store(self, records: Records) -> Record:
        """A background response is stored before it runs, and any other after it has ended."""
        (record,) = self.current_records(ended=self.fields["status"] != "queued")
        with_input = replace(record, context=self._conversation)
        await records.add([with_input], self._context.config.keep_responses_s)
        return record

    def current_records(self, ended: bool) -> list[Record]:
        state: RecordState = "done" if ended else "running"
        key_id = self._context.caller.id
        return [Record(self.fields["id"], RESPONSE, key_id, self.snapshot(), state=state)]

    async def events(self) -> AsyncIterator[list[ResponseEvent]]:
        """Runs the generation, and yields all of the response's events in groups."""
        async for events in self.events_before_last():
            yield events
        yield [self.last_event()]

    async def events_before_last(self) -> AsyncIterator[list[ResponseEvent]]:
        """Like `events`, but lets the caller store the response before it reports the end."""
        opening = [self._status_event("created")]
        if self.fields["background"]:
            opening.append(self._status_event("queued"))
        self.fields["status"] = "in_progress"
        opening.append(self._status_event("in_progress"))
        yield opening
        async for deltas in self._generation.deltas():
            events = []
            for delta in deltas:
                events += [self._numbered(event) for event in self._output.add(delta)]
            if events:
                yield events
        self._finish()

    def last_event(self) -> ResponseEvent:
        """response.completed, response.incomplete or response.failed."""
        return self._status_event(self.fields["status"])

    def mark_failed(self, failure: Failure) -> ResponseEvent:
        """Ends the response as failed, and returns the error event."""
        code = "invalid_prompt" if failure.status == 400 else "server_error"
        self._end("failed", error={"code": code, "message": failure.message})
        return self._numbered(error_event(failure))

    def failed(self, failure: Failure) -> list[ResponseEvent]:
        """Ends the response as failed, and returns all of its remaining events."""
        return [self.mark_failed(failure), self.last_event()]

    def _finish(self) -> None:
        if self._generation.finish_reasons == ["length"]:
            self._end("incomplete", incomplete_details={"reason": "max_output_tokens"})
        else:
            self._end("completed", completed_at=int(time.time()))

    def _end(self, status: str, **details: Any) -> None:
        # A response can still fail after it has finished, so the earlier ending is cleared.
        self.fields.update(status=status, completed_at=None, incomplete_details=None)
        self.fields.update(details, usage=_usage(self._generation))

    def _status_event(self, status: str) -> ResponseEvent:
        return self._numbered({"type": f"response.{status}", "response": self.snapshot()})

    def _numbered(self, event: ResponseEvent) -> ResponseEvent:
        numbered = event | {"sequence_number": self._next_sequence_number}
        self._next_sequence_number += 1
        return numbered


def _usage(generation: Generation) -> dict[str, Any]:
    return {
        "input_tokens": generation.prompt_tokens,
        "input_tokens_details": {
            "cached_tokens": generation.cached_tokens,
            "cache_write_tokens": 0,
        },
        "output_tokens": generation.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": generation.reasoning_tokens},
        "total_tokens": generation.prompt_tokens + generation.completion_tokens,
    }
