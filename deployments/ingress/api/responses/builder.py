"""Builds a response object, and its numbered stream events, from a generation."""

import time
from typing import Any

from deployments.contracts.events import Accepted, Delta
from deployments.contracts.failures import Failure
from deployments.contracts.records import Record, RecordState
from deployments.ingress.api.responses.output import OutputItems, ResponseEvent
from deployments.ingress.api.responses.records import RESPONSE
from deployments.ingress.http.errors import envelope
from deployments.ingress.jobs.journal import JobStart
from deployments.ingress.jobs.tally import Tally


def error_event(failure: Failure) -> ResponseEvent:
    """The event that reports a failure in a stream, before it is given a sequence number.

    OpenAI describes the fields at the top level, and Open Responses inside `error`.
    """
    return {
        "type": "error",
        "code": failure.code,
        "message": failure.message,
        "param": failure.param,
    } | envelope(failure)


class ResponseBuilder:
    """One response while it is generated. For a background response, this is also the `Job`."""

    def __init__(
        self, key_id: str, model: str, accepted: Accepted, settings: dict[str, Any], created_at: int
    ) -> None:
        """`settings` are the fields of the request that the response repeats."""
        self.tally = Tally(accepted)
        self._key_id = key_id
        self._output = OutputItems(accepted, settings["tools"])
        self._next_sequence_number = 0
        self.fields: dict[str, Any] = settings | {
            "id": f"resp_{accepted.id}",
            "object": "response",
            "created_at": created_at,
            "completed_at": None,
            "model": model,
            "status": "queued" if settings["background"] else "in_progress",
            "error": None,
            "incomplete_details": None,
            "usage": None,
        }
        """Every field of the response object but its `output`."""
        if accepted.temperature is not None:
            self.fields.update(temperature=accepted.temperature, top_p=accepted.top_p)

    @staticmethod
    def for_job(start: JobStart) -> "ResponseBuilder":
        settings = start.details
        return ResponseBuilder(
            start.key_id,
            start.shown_model or start.model,
            start.accepted,
            settings,
            start.started_at,
        )

    def snapshot(self) -> dict[str, Any]:
        """The response object as it is at this moment."""
        is_running = self.fields["status"] == "in_progress"
        output = self._output.items("in_progress" if is_running else "incomplete")
        return self.fields | {"output": output}

    def current_records(self, ended: bool) -> list[Record]:
        state: RecordState = "done" if ended else "running"
        return [Record(self.fields["id"], RESPONSE, self._key_id, self.snapshot(), state=state)]

    def opening_events(self) -> list[ResponseEvent]:
        events = [self._status_event("created")]
        if self.fields["background"]:
            events.append(self._status_event("queued"))
        self.fields["status"] = "in_progress"
        events.append(self._status_event("in_progress"))
        return events

    def add(self, deltas: list[Delta], now: int = 0) -> list[ResponseEvent]:
        """None of these events shows a time, so `now` is unused."""
        events = []
        for delta in deltas:
            self.tally.add(delta)
            events += [self._numbered(event) for event in self._output.add(delta)]
        return events

    def mark_finished(self) -> None:
        if self.tally.finish_reason == "length":
            self._end("incomplete", incomplete_details={"reason": "max_output_tokens"})
        else:
            self._end("completed", completed_at=int(time.time()))

    def finished(self, halted: bool) -> list[ResponseEvent]:
        """A halted response ends as any other does."""
        self.mark_finished()
        return [self.last_event()]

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

    def _end(self, status: str, **details: Any) -> None:
        # A response can still fail after it has finished, so the earlier ending is cleared.
        self.fields.update(status=status, completed_at=None, incomplete_details=None)
        self.fields.update(details, usage=_usage(self.tally))

    def _status_event(self, status: str) -> ResponseEvent:
        return self._numbered({"type": f"response.{status}", "response": self.snapshot()})

    def _numbered(self, event: ResponseEvent) -> ResponseEvent:
        numbered = event | {"sequence_number": self._next_sequence_number}
        self._next_sequence_number += 1
        return numbered


def _usage(tally: Tally) -> dict[str, Any]:
    usage = tally.usage
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": tally.reasoning_tokens},
        "total_tokens": usage.tokens,
    }
