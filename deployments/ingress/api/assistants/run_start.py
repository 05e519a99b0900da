"""Starts a run's next segment as a background job, and answers with the run or its events."""

from collections.abc import AsyncIterator
from typing import Any

from fastapi import Request, Response

from deployments.contracts.failures import Failure, invalid
from deployments.contracts.records import JournalEntry, Record
from deployments.ingress.api.assistants.errors import thread_is_busy
from deployments.ingress.api.assistants.events import RunEvent, object_event, run_event
from deployments.ingress.api.assistants.objects import ASSISTANT, MESSAGE, RUN
from deployments.ingress.api.assistants.run_bodies import RunBody, ThreadAndRunBody, ToolOutputsBody
from deployments.ingress.api.assistants.run_request import next_request
from deployments.ingress.api.assistants.segment import segment_details
from deployments.ingress.api.assistants.steps import apply_tool_outputs
from deployments.ingress.api.assistants.store import CallerObjects
from deployments.ingress.api.assistants.views import INTERRUPTED_STATES, run_object
from deployments.ingress.api.descriptor import Services
from deployments.ingress.http.errors import envelope, json_response
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.sse import DONE, EventStream, named_frame
from deployments.ingress.jobs.following import follow
from deployments.ingress.jobs.job import NewJob

_DONE_FRAME = f"event: done\n{DONE}"
# OpenAI's SDK waits this long between polls of a run. Without the header it waits a second.
_POLL_HEADERS = {"openai-poll-after-ms": "300"}


def run_reply(run: Record) -> Response:
    return json_response(run_object(run), headers=_POLL_HEADERS)


class RunStarter:
    """Starts a segment for one request. Nothing is stored unless a replica accepts the prompt."""

    def __init__(self, services: Services, http: Request) -> None:
        self._services = services
        self._context = RequestContext.of(http)
        self._objects = CallerObjects(services, http)

    async def start_on_new_thread(self, body: ThreadAndRunBody) -> Response:
        thread, messages = body.thread.to_objects()
        first_events = [object_event("created", thread)]
        return await self._start_run(body, thread["id"], [thread, *messages], first_events)

    async def start_on_thread(self, body: RunBody, thread_id: str) -> Response:
        return await self._start_run(body, thread_id, new_objects=[], first_events=[])

    async def resume(self, run: Record, body: ToolOutputsBody) -> Response:
        """Continues a run that is waiting for tool outputs."""
        step_completed = apply_tool_outputs(run.body, body.tool_outputs)
        return await self._start_segment(
            run, new_records=[], first_events=[step_completed], stream=body.stream
        )

    async def _start_run(
        self,
        body: RunBody,
        thread_id: str,
        new_objects: list[dict[str, Any]],
        first_events: list[RunEvent],
    ) -> Response:
        assistant = await self._objects.get(ASSISTANT, body.assistant_id)
        run = body.to_run(assistant.body, thread_id)
        additional = [message.to_object(thread_id) for message in body.additional_messages]
        return await self._start_segment(
            self._objects.to_record(run),
            new_records=[self._objects.to_record(each) for each in (*new_objects, *additional)],
            first_events=[*first_events, run_event("created", run)],
            stream=body.stream,
        )

    async def _start_segment(
        self, run: Record, new_records: list[Record], first_events: list[RunEvent], stream: bool
    ) -> Response:
        config = self._context.config
        history = await self._objects.history(run.body["thread_id"])
        history += [record for record in new_records if record.kind == MESSAGE]
        request = next_request(run.body, history, config.images.max_count)
        # Checking before the model starts means that a refused run costs nothing.
        bodies = [record.body for record in (run, *new_records)]
        await self._services.storage.require_room(self._context.caller, bodies)

        async def store(running: Record, job: JournalEntry) -> None:
            records = self._services.records
            if run.state == "waiting":
                if not await records.resume(running, job):
                    raise invalid("This run is no longer waiting for tool outputs.")
            elif not await records.add([*new_records, running], job=job):
                raise thread_is_busy()

        new_job = NewJob(RUN, run.body["model"], request, segment_details(run, first_events), store)
        stored = await self._services.background.start(self._context, new_job)
        if stream:
            return EventStream(self._frames(stored), _failure_frames, config.keep_alive_s)
        return run_reply(stored)

    async def _frames(self, run: Record) -> AsyncIterator[str]:
        last_earlier_event = run.event_count - 1  # The client has had earlier segments' events.
        async for events in follow(self._services.records, self._context, run, last_earlier_event):
            yield "".join(named_frame(name, data) for name, data in events)
        ended = await self._objects.get(RUN, run.id, run.parent)
        if ended.state in INTERRUPTED_STATES:
            # The job of a cancelled or lost run wrote no last event, so one is made here.
            shown = run_object(ended)
            yield named_frame(f"thread.run.{shown['status']}", shown)
        yield _DONE_FRAME


def _failure_frames(failure: Failure) -> str:
    return named_frame("error", envelope(failure)) + _DONE_FRAME
