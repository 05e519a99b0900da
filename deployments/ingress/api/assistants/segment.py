"""A segment: one generation of a run, up to the run's end or to its next wait for tool outputs."""

import copy
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from deployments.contracts.events import Delta
from deployments.contracts.failures import Failure
from deployments.contracts.records import WAIT_S, Record, RecordState
from deployments.ingress.api.assistants.events import RunEvent, run_event
from deployments.ingress.api.assistants.objects import RUN
from deployments.ingress.api.assistants.steps import StepWriter
from deployments.ingress.api.common.blocks import BlockSplitter
from deployments.ingress.jobs.journal import JobStart
from deployments.ingress.jobs.tally import Tally


def segment_details(run: Record, first_events: list[RunEvent]) -> dict[str, Any]:
    """What a segment needs in its `JobStart`.

    `first_events` report what the request did before the generation, such as creating the run.
    """
    return {"run": run.body, "event_count": run.event_count, "first_events": first_events}


class RunSegment:
    """The background `Job` that runs one segment, and keeps the run's status and usage."""

    def __init__(self, start: JobStart) -> None:
        self.tally = Tally(start.accepted)
        self._run: dict[str, Any] = start.details["run"]
        self._record = Record(
            self._run["id"],
            RUN,
            start.key_id,
            self._run,
            event_count=start.details["event_count"],
            parent=self._run["thread_id"],
        )
        self._first_events = start.details["first_events"]
        self._started_at = self._run["started_at"] or start.started_at
        self._splitter = BlockSplitter(start.accepted)
        self._writer = StepWriter(self._record, start.started_at)

    def current_records(self, ended: bool) -> list[Record]:
        state: RecordState
        if not ended:
            state = "running"
        elif self._run["status"] == "requires_action":
            state = "waiting"
        else:
            state = "done"
        return [self._snapshot(state), *copy.deepcopy(self._writer.messages)]

    def opening_events(self) -> list[RunEvent]:
        return [
            *self._first_events,
            self._set_status("queued"),
            self._set_status("in_progress", started_at=self._started_at),
        ]

    def add(self, deltas: list[Delta], now: int) -> list[RunEvent]:
        self._writer.now = now
        events: list[RunEvent] = []
        for delta in deltas:
            self.tally.add(delta)
            for change in self._splitter.add(delta):
                events += self._writer.apply(change)
        return events

    def finished(self, halted: bool) -> list[RunEvent]:
        return list(self._closing_events(halted))

    def failed(self, failure: Failure) -> list[RunEvent]:
        error = {"code": "server_error", "message": failure.message}
        now = int(time.time())
        self._writer.now = now
        return [
            *self._writer.close_step("failed", incomplete_reason="run_failed", last_error=error),
            self._set_status("failed", last_error=error, failed_at=now, usage=self._usage()),
        ]

    def _snapshot(self, state: RecordState) -> Record:
        """A copy of the run's record, which stays as it is while the generation goes on."""
        return replace(self._record, state=state, body=copy.deepcopy(self._run))

    def _set_status(self, status: str, **fields: Any) -> RunEvent:
        self._run.update(fields, status=status)
        return run_event(status, self._run)

    def _closing_events(self, halted: bool) -> Iterator[RunEvent]:
        now = self._writer.now
        usage = self._usage()
        finish_reason = self.tally.finish_reason
        if halted:
            yield from self._writer.close_step("cancelled", incomplete_reason="run_cancelled")
            yield self._set_status("cancelled", cancelled_at=now, usage=usage)
        elif finish_reason == "tool_calls":
            # The step of the calls stays in progress until the client sends their outputs.
            action = _required_action(self._writer.calls)
            yield self._set_status(
                "requires_action", required_action=action, expires_at=now + WAIT_S, usage=usage
            )
        elif finish_reason == "length":
            yield from self._writer.close_step("completed", incomplete_reason="max_tokens")
            details = {"reason": "max_completion_tokens"}
            yield self._set_status("incomplete", incomplete_details=details, usage=usage)
        else:
            yield from self._writer.close_step("completed")
            yield self._set_status("completed", completed_at=now, usage=usage)

    def _usage(self) -> dict[str, int]:
        """The tokens of this segment and of the run's earlier segments."""
        earlier = self._run["usage"] or {}
        prompt = earlier.get("prompt_tokens", 0) + self.tally.usage.prompt_tokens
        completion = earlier.get("completion_tokens", 0) + self.tally.usage.completion_tokens
        return {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
        }


def _required_action(calls: list[dict[str, Any]]) -> dict[str, Any]:
    """Asks the client to run the calls. Unlike a step's calls, these have no `output` field."""
    tool_calls = []
    for call in calls:
        function = {"name": call["function"]["name"], "arguments": call["function"]["arguments"]}
        tool_calls.append(call | {"function": function})
    return {"type": "submit_tool_outputs", "submit_tool_outputs": {"tool_calls": tool_calls}}
