"""A segment: one generation of a run, up to the run's end or to its next wait for tool outputs."""

import copy
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from typing import Any

from deployments.contracts.failures import Failure, invalid
from deployments.contracts.records import WAIT_S, Record, RecordState
from deployments.ingress.api.assistants.errors import thread_is_busy
from deployments.ingress.api.assistants.events import RunEvent, run_event
from deployments.ingress.api.assistants.steps import StepWriter
from deployments.ingress.api.common.blocks import BlockSplitter
from deployments.ingress.cluster.records import Records
from deployments.ingress.dispatch.generation import Generation


class RunSegment:
    """The background `Job` that runs one segment, and keeps the run's status and usage."""

    def __init__(
        self,
        generation: Generation,
        run: Record,
        new_records: list[Record],
        first_events: list[RunEvent],
    ) -> None:
        """`new_records` are a thread and messages to store together with a new run.

        `first_events` report what the request did before the generation, such as creating the run.
        """
        self._generation = generation
        self._record = run
        self._run = run.body
        self._new_records = new_records
        self._first_events = first_events
        self._splitter = BlockSplitter(generation.accepted)
        self._writer = StepWriter(run)

    async def store(self, records: Records) -> Record:
        running = self._snapshot("running")
        if self._record.state == "waiting":
            if not await records.resume(running):
                raise invalid("This run is no longer waiting for tool outputs.")
        elif not await records.add([*self._new_records, running]):
            raise thread_is_busy()
        return running

    def current_records(self, ended: bool) -> list[Record]:
        state: RecordState
        if not ended:
            state = "running"
        elif self._run["status"] == "requires_action":
            state = "waiting"
        else:
            state = "done"
        return [self._snapshot(state), *copy.deepcopy(self._writer.messages)]

    async def events(self) -> AsyncIterator[list[Any]]:
        started_at = self._run["started_at"] or int(time.time())
        yield [
            *self._first_events,
            self._set_status("queued"),
            self._set_status("in_progress", started_at=started_at),
        ]
        async for deltas in self._generation.deltas():
            events: list[RunEvent] = []
            for delta in deltas:
                for change in self._splitter.add(delta):
                    events += self._writer.apply(change)
            yield events
        yield list(self._closing_events())

    def failed(self, failure: Failure) -> list[Any]:
        error = {"code": "server_error", "message": failure.message}
        now = int(time.time())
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

    def _closing_events(self) -> Iterator[RunEvent]:
        now = int(time.time())
        usage = self._usage()
        (finish_reason,) = self._generation.finish_reasons
        if self._generation.halted:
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
        prompt = earlier.get("prompt_tokens", 0) + self._generation.prompt_tokens
        completion = earlier.get("completion_tokens", 0) + self._generation.completion_tokens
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
