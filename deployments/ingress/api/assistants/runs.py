"""The routes for a thread's runs and their steps."""

import time

from fastapi import Request, Response

from deployments.contracts.failures import invalid
from deployments.contracts.records import Page
from deployments.ingress.api.assistants.bodies import WithMetadata
from deployments.ingress.api.assistants.errors import no_such_object, thread_is_busy
from deployments.ingress.api.assistants.objects import RUN, STEP, THREAD
from deployments.ingress.api.assistants.run_bodies import RunBody, ThreadAndRunBody, ToolOutputsBody
from deployments.ingress.api.assistants.run_start import RunStarter, run_reply
from deployments.ingress.api.assistants.store import CallerObjects
from deployments.ingress.api.assistants.views import ACTIVE_STATES, run_object, step_objects
from deployments.ingress.api.common.paging import PageQuery, page_reply, read_page, select_page
from deployments.ingress.api.descriptor import Services
from deployments.ingress.http.body import read_body
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.routes import Access, Routes


def run_routes(services: Services) -> Routes:
    routes = Routes(prefix="/v1/threads")

    @routes.post("/runs", access=Access.KEY, body=ThreadAndRunBody)
    async def create_thread_and_run(http: Request) -> Response:
        body = await read_body(http, ThreadAndRunBody)
        return await RunStarter(services, http).start_on_new_thread(body)

    @routes.post("/{thread_id}/runs", access=Access.KEY, body=RunBody)
    async def create_run(http: Request, thread_id: str) -> Response:
        body = await read_body(http, RunBody)
        objects = CallerObjects(services, http)
        await objects.get(THREAD, thread_id)
        # The store also refuses a second active run, but only once a replica has begun the prompt.
        latest, _ = await objects.page(RUN, Page(limit=1, descending=True), thread_id)
        if latest and latest[0].state in ACTIVE_STATES:
            raise thread_is_busy()
        return await RunStarter(services, http).start_on_thread(body, thread_id)

    @routes.post(
        "/{thread_id}/runs/{run_id}/submit_tool_outputs", access=Access.KEY, body=ToolOutputsBody
    )
    async def submit_tool_outputs(http: Request, thread_id: str, run_id: str) -> Response:
        body = await read_body(http, ToolOutputsBody)
        run = await CallerObjects(services, http).get(RUN, run_id, thread_id)
        if run.state != "waiting":
            status = run_object(run)["status"]
            raise invalid(f"This run is {status}, and is not waiting for tool outputs.")
        return await RunStarter(services, http).resume(run, body)

    @routes.get("/{thread_id}/runs", access=Access.KEY, query=PageQuery)
    async def list_runs(http: Request, thread_id: str) -> Response:
        objects = CallerObjects(services, http)
        await objects.get(THREAD, thread_id)
        runs, has_more = await objects.page(RUN, read_page(http), thread_id)
        return page_reply([run_object(run) for run in runs], has_more)

    @routes.get("/{thread_id}/runs/{run_id}", access=Access.KEY)
    async def retrieve_run(http: Request, thread_id: str, run_id: str) -> Response:
        run = await CallerObjects(services, http).get(RUN, run_id, thread_id)
        return run_reply(run)

    @routes.post("/{thread_id}/runs/{run_id}", access=Access.KEY, body=WithMetadata)
    async def modify_run(http: Request, thread_id: str, run_id: str) -> Response:
        body = await read_body(http, WithMetadata)
        run = await CallerObjects(services, http).edit(RUN, run_id, body.sent_fields(), thread_id)
        return run_reply(run)

    @routes.post("/{thread_id}/runs/{run_id}/cancel", access=Access.KEY)
    async def cancel_run(http: Request, thread_id: str, run_id: str) -> Response:
        objects = CallerObjects(services, http)
        run = await objects.get(RUN, run_id, thread_id)
        if run.state not in ACTIVE_STATES:
            raise invalid(f"This run is {run_object(run)['status']}, and cannot be cancelled.")
        await objects.cancel_run(run_id)
        run = await objects.edit(RUN, run_id, {"cancelled_at": int(time.time())}, thread_id)
        return run_reply(run)

    @routes.get("/{thread_id}/runs/{run_id}/steps", access=Access.KEY, query=PageQuery)
    async def list_run_steps(http: Request, thread_id: str, run_id: str) -> Response:
        run = await CallerObjects(services, http).get(RUN, run_id, thread_id)
        steps, has_more = select_page(step_objects(run), read_page(http))
        return page_reply(steps, has_more)

    @routes.get("/{thread_id}/runs/{run_id}/steps/{step_id}", access=Access.KEY)
    async def retrieve_run_step(
        http: Request, thread_id: str, run_id: str, step_id: str
    ) -> Response:
        run = await CallerObjects(services, http).get(RUN, run_id, thread_id)
        for step in step_objects(run):
            if step["id"] == step_id:
                return json_response(step)
        raise no_such_object(STEP, step_id)

    return routes
