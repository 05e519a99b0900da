"""Writes a run's steps and messages, and yields the events that report each change."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from deployments.contracts.failures import invalid
from deployments.contracts.records import Record
from deployments.ingress.api.assistants.events import RunEvent, delta_event, object_event
from deployments.ingress.api.assistants.objects import (
    MESSAGE,
    STEP,
    id_within_run,
    new_message,
    new_object,
    text_block,
)
from deployments.ingress.api.assistants.run_bodies import ToolOutput
from deployments.ingress.api.common.blocks import BlockChange, ReplyBlock


class StepWriter:
    """Adds one segment's output to a run: a step for each message, then one for all tool calls."""

    def __init__(self, run: Record, now: int) -> None:
        self.now = now
        """The Unix time that the next changes show. A replay sets it to that of the first time."""
        self.messages: list[Record] = []
        self.calls: list[dict[str, Any]] = []
        self._run_record = run
        self._run = run.body
        self._steps: list[dict[str, Any]] = run.body["steps"]

    def apply(self, change: BlockChange) -> Iterator[RunEvent]:
        """Reasoning is left out, because the Assistants API has no place for it."""
        action, block, added_text = change
        if block.kind == "call":
            if action == "open":
                yield from self._open_call(block)
            elif action == "grow":
                yield self._extend_call(added_text)
        # Text after a call is dropped. The calls must stay the last step, to receive their outputs.
        elif block.kind == "text" and not self.calls:
            if action == "open":
                yield from self._open_message()
            elif action == "grow":
                yield self._extend_message(added_text)

    def close_step(
        self, status: str, incomplete_reason: str | None = None, **fields: Any
    ) -> Iterator[RunEvent]:
        """Ends the step in progress, if any. A reason marks the step's message as incomplete."""
        if not self._steps or self._steps[-1]["status"] != "in_progress":
            return
        step = self._steps[-1]
        if step["type"] == "message_creation":
            yield self._close_message(incomplete_reason, self.now)
        step.update({"status": status, f"{status}_at": self.now}, **fields)
        yield object_event(status, step)

    def _open_step(self, step_type: str, details: Any) -> Iterator[RunEvent]:
        step = new_object(
            STEP,
            id=id_within_run(STEP, self._run["id"], len(self._steps)),
            created_at=self.now,
            assistant_id=self._run["assistant_id"],
            thread_id=self._run["thread_id"],
            run_id=self._run["id"],
            type=step_type,
            status="in_progress",
            step_details={"type": step_type, step_type: details},
        )
        self._steps.append(step)
        yield object_event("created", step)
        yield object_event("in_progress", step)

    def _open_message(self) -> Iterator[RunEvent]:
        yield from self.close_step("completed")
        message = new_message(
            self._run["thread_id"],
            "assistant",
            content=[],
            id=id_within_run(MESSAGE, self._run["id"], len(self._steps)),
            created_at=self.now,
            assistant_id=self._run["assistant_id"],
            run_id=self._run["id"],
            status="in_progress",
        )
        # The tool calls that led to this message move into its record, for later runs' prompts.
        record = replace(
            self._run_record,
            id=message["id"],
            kind=MESSAGE,
            body=message,
            context=self._run["unshown_calls"],
            state="done",
            label=self._run["id"],
            event_count=0,
        )
        self._run["unshown_calls"] = []
        self.messages.append(record)
        yield from self._open_step("message_creation", {"message_id": message["id"]})
        yield object_event("created", message)
        yield object_event("in_progress", message)
        # The events above show no content, as OpenAI's do. The first delta adds the text block.
        message["content"] = [text_block("")]

    def _extend_message(self, text: str) -> RunEvent:
        message = self.messages[-1].body
        message["content"][0]["text"]["value"] += text
        return delta_event(message, {"content": [{"index": 0} | text_block(text)]})

    def _close_message(self, incomplete_reason: str | None, now: int) -> RunEvent:
        message = self.messages[-1].body
        if incomplete_reason:
            details = {"reason": incomplete_reason}
            message.update(status="incomplete", incomplete_at=now, incomplete_details=details)
        else:
            message.update(status="completed", completed_at=now)
        return object_event(message["status"], message)

    def _open_call(self, block: ReplyBlock) -> Iterator[RunEvent]:
        if not self.calls:
            yield from self.close_step("completed")
            # The step holds this very list, so it shows every call that is added later.
            yield from self._open_step("tool_calls", self.calls)
        function = {"name": block.tool_name, "arguments": "", "output": None}
        call = {"id": f"call_{block.call_id}", "type": "function", "function": function}
        self.calls.append(call)
        yield self._call_delta(call)

    def _extend_call(self, arguments: str) -> RunEvent:
        self.calls[-1]["function"]["arguments"] += arguments
        return self._call_delta({"type": "function", "function": {"arguments": arguments}})

    def _call_delta(self, addition: dict[str, Any]) -> RunEvent:
        indexed = addition | {"index": len(self.calls) - 1}
        details = {"type": "tool_calls", "tool_calls": [indexed]}
        return delta_event(self._steps[-1], {"step_details": details})


def apply_tool_outputs(run: dict[str, Any], outputs: list[ToolOutput]) -> RunEvent:
    """Completes a waiting run's last step with the client's outputs, and queues the run again."""
    step = run["steps"][-1]
    calls = step["step_details"]["tool_calls"]
    awaited_ids = sorted(call["id"] for call in calls)
    if sorted(output.tool_call_id for output in outputs) != awaited_ids:
        message = f"tool_outputs must have one entry for each of {', '.join(awaited_ids)}."
        raise invalid(message, "tool_outputs")
    texts_by_id = {output.tool_call_id: output.output for output in outputs}
    for call in calls:
        call["function"]["output"] = texts_by_id[call["id"]]
    step.update(status="completed", completed_at=int(time.time()))
    run.update(status="queued", required_action=None, expires_at=None)
    run["unshown_calls"] = [*run["unshown_calls"], calls]
    return object_event("completed", step)
