"""One generation of a run, from its start or a tool's results to its end or its next calls."""

import copy
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from typing import Any

from deployments.contracts.events import Delta
from deployments.contracts.failures import Failure, invalid
from deployments.contracts.records import WAIT_S, Record, RecordState
from deployments.ingress.api.assistants.objects import (
    MESSAGE,
    new_message,
    new_object,
    text_block,
    thread_is_busy,
)
from deployments.ingress.api.assistants.outcome import public
from deployments.ingress.api.common.blocks import Block, Blocks, Change
from deployments.ingress.cluster.records import Records
from deployments.ingress.dispatch.generation import Generation

Event = tuple[str, Any]


def event(name: str, data: Any) -> Event:
    return name, copy.deepcopy(data)


class RunSegment:
    def __init__(
        self, generation: Generation, run: Record, with_run: list[Record], opening: list[Event]
    ) -> None:
        """`with_run` are stored together with a new run. `opening` is what has happened before this segment."""
        self._generation, self._record, self._with_run, self._opening = (
            generation,
            run,
            with_run,
            opening,
        )
        self._run = run.body
        self._blocks = Blocks(generation.accepted)
        self._messages: list[Record] = []
        self._calls: list[dict[str, Any]] = []

    async def store(self, records: Records) -> Record:
        running = replace(self._record, state="running", body=copy.deepcopy(self._run))
        if self._record.state != "waiting":
            if not await records.add([*self._with_run, running]):
                raise thread_is_busy()
        elif not await records.resume(running):
            raise invalid("This run is no longer waiting for tool outputs.")
        return running

    def current_records(self, ended: bool) -> list[Record]:
        state: RecordState = (
            "running"
            if not ended
            else "waiting"
            if self._run["status"] == "requires_action"
            else "done"
        )
        return copy.deepcopy([replace(self._record, state=state), *self._messages])

    async def events(self) -> AsyncIterator[list[Any]]:
        started_at = self._run["started_at"] or int(time.time())
        yield [
            *self._opening,
            self._entering("queued"),
            self._entering("in_progress", started_at=started_at),
        ]
        async for deltas in self._generation.deltas():
            yield [each for delta in deltas for each in self._events_of(delta)]
        yield list(self._ending())

    def failed(self, failure: Failure) -> list[Any]:
        error = {"code": "server_error", "message": failure.message}
        closing = self._close_step("failed", "run_failed", last_error=error)
        return [
            *closing,
            self._entering(
                "failed", last_error=error, failed_at=int(time.time()), usage=self._count()
            ),
        ]

    def _entering(self, status: str, **fields: Any) -> Event:
        self._run |= {"status": status} | fields
        return event(f"thread.run.{status}", public(self._run))

    def _events_of(self, delta: Delta) -> Iterator[Event]:
        for change, block, text in self._blocks.add(delta):
            if block.kind == "text" and not self._calls:  # the calls must stay the last step
                yield from self._write(change, text)
            elif block.kind == "call":
                yield from self._call(change, block, text)

    def _write(self, change: Change, text: str) -> Iterator[Event]:
        if change == "open":
            own = {
                "assistant_id": self._run["assistant_id"],
                "run_id": self._run["id"],
                "status": "in_progress",
            }
            message = new_message(self._run["thread_id"], "assistant", [], **own)
            # The calls that led to it are kept with it, for the prompts of later runs.
            calls, self._run["unshown_calls"] = self._run["unshown_calls"], []
            self._messages.append(
                replace(
                    self._record,
                    id=message["id"],
                    kind=MESSAGE,
                    body=message,
                    context=calls,
                    state="done",
                    label=own["run_id"],
                    event_count=0,
                )
            )
            yield from self._open_step("message_creation", {"message_id": message["id"]})
            yield from (
                event(f"thread.message.{name}", message) for name in ("created", "in_progress")
            )
            message["content"] = [text_block("")]
        elif change == "grow":
            message = self._messages[-1].body
            message["content"][0]["text"]["value"] += text
            delta = {"content": [{"index": 0} | text_block(text)]}
            yield event(
                "thread.message.delta",
                {"id": message["id"], "object": "thread.message.delta", "delta": delta},
            )

    def _call(self, change: Change, block: Block, text: str) -> Iterator[Event]:
        if change == "open":
            if not self._calls:
                yield from self._open_step("tool_calls", self._calls)
            function = {"name": block.name, "arguments": "", "output": None}
            self._calls.append(
                piece := {"id": f"call_{block.call_id}", "type": "function", "function": function}
            )
        elif change == "grow":
            self._calls[-1]["function"]["arguments"] += text
            piece = {"type": "function", "function": {"arguments": text}}
        else:
            return
        delta = {
            "step_details": {
                "type": "tool_calls",
                "tool_calls": [piece | {"index": len(self._calls) - 1}],
            }
        }
        yield event(
            "thread.run.step.delta",
            {"id": self._run["steps"][-1]["id"], "object": "thread.run.step.delta", "delta": delta},
        )

    def _open_step(self, kind: str, details: Any) -> Iterator[Event]:
        yield from self._close_step("completed")
        own = {name: self._run[name] for name in ("assistant_id", "thread_id")} | {
            "run_id": self._run["id"],
            "type": kind,
        }
        step = new_object(
            "thread.run.step",
            **own,
            status="in_progress",
            step_details={"type": kind, kind: details},
        )
        self._run["steps"].append(step)
        yield from (event(f"thread.run.step.{name}", step) for name in ("created", "in_progress"))

    def _close_step(self, status: str, cut_by: str | None = None, **fields: Any) -> Iterator[Event]:
        steps, now = self._run["steps"], int(time.time())
        if not steps or steps[-1]["status"] != "in_progress":
            return
        if steps[-1]["type"] == "message_creation":
            message = next(
                m.body
                for m in self._messages
                if m.id == steps[-1]["step_details"]["message_creation"]["message_id"]
            )
            ending = "incomplete" if cut_by else "completed"
            message |= {
                "status": ending,
                f"{ending}_at": now,
                "incomplete_details": cut_by and {"reason": cut_by},
            }
            yield event(f"thread.message.{ending}", message)
        steps[-1] |= {"status": status, f"{status}_at": now} | fields
        yield event(f"thread.run.step.{status}", steps[-1])

    def _ending(self) -> Iterator[Event]:
        generation, now, usage = self._generation, int(time.time()), self._count()
        if generation.halted:
            yield from self._close_step("cancelled", "run_cancelled")
            yield self._entering("cancelled", cancelled_at=now, usage=usage)
        elif generation.finish_reasons == ["tool_calls"]:
            action = {
                "type": "submit_tool_outputs",
                "submit_tool_outputs": {"tool_calls": list(map(_asked, self._calls))},
            }
            yield self._entering(
                "requires_action", required_action=action, expires_at=now + WAIT_S, usage=usage
            )
        elif generation.finish_reasons == ["length"]:
            yield from self._close_step("completed", "max_tokens")
            yield self._entering(
                "incomplete", incomplete_details={"reason": "max_completion_tokens"}, usage=usage
            )
        else:
            yield from self._close_step("completed")
            yield self._entering("completed", completed_at=now, usage=usage)

    def _count(self) -> dict[str, int]:
        """This segment's tokens and those before it."""
        earlier, generation = self._run["usage"] or {}, self._generation
        counts = {
            name: earlier.get(name, 0) + getattr(generation, name)
            for name in ("prompt_tokens", "completion_tokens")
        }
        return counts | {"total_tokens": sum(counts.values())}


def _asked(call: dict[str, Any]) -> dict[str, Any]:
    return call | {"function": {name: call["function"][name] for name in ("name", "arguments")}}
