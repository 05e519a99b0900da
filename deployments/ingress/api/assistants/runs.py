"""Runs and their steps. A run is a background job, so it outlives its request and any ingress can show it."""

import time
from collections.abc import AsyncIterator
from typing import Any

from fastapi import Request, Response

from deployments.contracts.failures import invalid
from deployments.contracts.records import Page, Record
from deployments.ingress.api.assistants.objects import (
    ASSISTANT,
    MESSAGE,
    RUN,
    THREAD,
    Owned,
    WithMetadata,
    missing,
    thread_is_busy,
)
from deployments.ingress.api.assistants.outcome import public, standing_run
from deployments.ingress.api.assistants.request import (
    OutputsBody,
    RunBody,
    ThreadAndRunBody,
    next_request,
)
from deployments.ingress.api.assistants.segment import Event, RunSegment, event
from deployments.ingress.api.common.fields import MAX_MESSAGES
from deployments.ingress.api.common.paging import PageQuery, page_of, page_reply, read_page
from deployments.ingress.api.descriptor import Services
from deployments.ingress.http.body import read_body
from deployments.ingress.http.errors import envelope, json_response
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes
from deployments.ingress.http.sse import DONE, EventStream, named_frame
from deployments.ingress.jobs.background import follow

_DONE = f"event: done\n{DONE}"
_POLL_AFTER = {"openai-poll-after-ms": "300"}


def _reply(record: Record) -> Response:
    return json_response(public(standing_run(record)), headers=_POLL_AFTER)


async def _frames(owned: Owned, context: RequestContext, record: Record) -> AsyncIterator[str]:
    async for events in follow(owned.records, context, record, record.event_count - 1):
        yield "".join(named_frame(name, data) for name, data in events)
    last = await owned.get(RUN, record.id, record.parent)
    if last.state in ("cancelled", "lost"):
        run = public(standing_run(last))
        yield named_frame(f"thread.run.{run['status']}", run)
    yield _DONE


def _take_outputs(run: dict[str, Any], body: OutputsBody) -> Event:
    step, outputs = (
        run["steps"][-1],
        {given.tool_call_id: given.output for given in body.tool_outputs},
    )
    calls = step["step_details"]["tool_calls"]
    if sorted(given.tool_call_id for given in body.tool_outputs) != (
        wanted := sorted(call["id"] for call in calls)
    ):
        raise invalid(
            f"tool_outputs must have one entry for each of {', '.join(wanted)}.", "tool_outputs"
        )
    for call in calls:
        call["function"]["output"] = outputs[call["id"]]
    step |= {"status": "completed", "completed_at": int(time.time())}
    run |= {
        "status": "queued",
        "required_action": None,
        "expires_at": None,
        "unshown_calls": [*run["unshown_calls"], calls],
    }
    return event("thread.run.step.completed", step)


def run_routes(services: Services) -> Routes:
    dispatcher = services.dispatcher
    background = services.background
    records = services.records
    routes = Routes(prefix="/v1/threads")

    async def start(
        http: Request, run: Record, new: list[Record], opening: list[Event], stream: bool
    ) -> Response:
        """Nothing is stored unless a replica accepts the request."""
        owned, context = Owned(records, http), RequestContext.of(http)
        latest, _ = await records.children(
            owned.key_id, MESSAGE, run.parent, Page(MAX_MESSAGES, True), None, True
        )
        request = next_request(
            run.body,
            latest[::-1] + [record for record in new if record.kind == MESSAGE],
            context.config.images.max_count,
        )

        async def begin(own: RequestContext) -> RunSegment:
            return RunSegment(
                await dispatcher.generate(own, run.body["model"], request), run, new, opening
            )

        stored = await background.start(context, begin)
        if not stream:
            return _reply(stored)
        return EventStream(
            _frames(owned, context, stored),
            lambda failure: named_frame("error", envelope(failure)) + _DONE,
            context.config.keep_alive_s,
        )

    async def create(
        http: Request, body: RunBody, thread_id: str, new: list[dict[str, Any]]
    ) -> Response:
        owned = Owned(records, http)
        run = body.to_run((await owned.get(ASSISTANT, body.assistant_id)).body, thread_id)
        opening = [
            *(event("thread.created", thread) for thread in new[:1]),
            event("thread.run.created", public(run)),
        ]
        new = [*new, *(message.to_object(thread_id) for message in body.additional_messages)]
        return await start(
            http, owned.record(run), list(map(owned.record, new)), opening, body.stream
        )

    @routes.post("/runs", access=Access.KEY, body=ThreadAndRunBody)
    async def create_thread_and_run(http: Request) -> Response:
        body = await read_body(http, ThreadAndRunBody)
        objects = body.thread.to_objects()
        return await create(http, body, objects[0]["id"], objects)

    @routes.post("/{thread_id}/runs", access=Access.KEY, body=RunBody)
    async def create_run(http: Request, thread_id: str) -> Response:
        body, owned = await read_body(http, RunBody), Owned(records, http)
        await owned.get(THREAD, thread_id)
        latest, _ = await records.children(owned.key_id, RUN, thread_id, Page(1, descending=True))
        # The store checks too, but only after the prefill began.
        if latest and latest[0].state in ("running", "waiting"):
            raise thread_is_busy()
        return await create(http, body, thread_id, [])

    @routes.post(
        "/{thread_id}/runs/{run_id}/submit_tool_outputs", access=Access.KEY, body=OutputsBody
    )
    async def submit_tool_outputs(http: Request, thread_id: str, run_id: str) -> Response:
        body, run = (
            await read_body(http, OutputsBody),
            await Owned(records, http).get(RUN, run_id, thread_id),
        )
        if run.state != "waiting":
            raise invalid(
                f"This run is {standing_run(run)['status']}, and is not waiting for tool outputs."
            )
        return await start(http, run, [], [_take_outputs(run.body, body)], body.stream)

    @routes.get("/{thread_id}/runs", access=Access.KEY, query=PageQuery)
    async def list_runs(http: Request, thread_id: str) -> Response:
        owned = Owned(records, http)
        await owned.get(THREAD, thread_id)
        found, more = await records.children(owned.key_id, RUN, thread_id, read_page(http))
        return page_reply([public(standing_run(record)) for record in found], more)

    @routes.get("/{thread_id}/runs/{run_id}", access=Access.KEY)
    async def retrieve_run(http: Request, thread_id: str, run_id: str) -> Response:
        return _reply(await Owned(records, http).get(RUN, run_id, thread_id))

    @routes.post("/{thread_id}/runs/{run_id}", access=Access.KEY, body=WithMetadata)
    async def modify_run(http: Request, thread_id: str, run_id: str) -> Response:
        changes = (await read_body(http, WithMetadata)).given()
        return _reply(await Owned(records, http).edit(RUN, run_id, changes, thread_id))

    @routes.post("/{thread_id}/runs/{run_id}/cancel", access=Access.KEY)
    async def cancel_run(http: Request, thread_id: str, run_id: str) -> Response:
        owned = Owned(records, http)
        run = await owned.get(RUN, run_id, thread_id)
        if run.state not in ("running", "waiting"):
            raise invalid(f"This run is {standing_run(run)['status']}, and cannot be cancelled.")
        await records.cancel(owned.key_id, RUN, run_id)
        return _reply(await owned.edit(RUN, run_id, {"cancelled_at": int(time.time())}, thread_id))

    @routes.get("/{thread_id}/runs/{run_id}/steps", access=Access.KEY, query=PageQuery)
    async def list_run_steps(http: Request, thread_id: str, run_id: str) -> Response:
        return page_of(
            standing_run(await Owned(records, http).get(RUN, run_id, thread_id))["steps"],
            read_page(http),
        )

    @routes.get("/{thread_id}/runs/{run_id}/steps/{step_id}", access=Access.KEY)
    async def retrieve_run_step(
        http: Request, thread_id: str, run_id: str, step_id: str
    ) -> Response:
        for step in standing_run(await Owned(records, http).get(RUN, run_id, thread_id))["steps"]:
            if step["id"] == step_id:
                return json_response(step)
        raise missing("step", step_id)

    return routes
