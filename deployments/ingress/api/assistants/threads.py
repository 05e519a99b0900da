"""The routes for threads and their messages."""

from typing import Any

from fastapi import Request, Response

from deployments.contracts.records import Record
from deployments.ingress.api.assistants.bodies import NewMessage, NewThread, WithMetadata
from deployments.ingress.api.assistants.errors import thread_is_busy
from deployments.ingress.api.assistants.objects import MESSAGE, RUN, THREAD, deletion_object
from deployments.ingress.api.assistants.store import CallerObjects
from deployments.ingress.api.assistants.views import unfinished_message_object
from deployments.ingress.api.common.paging import PageQuery, page_reply, read_page
from deployments.ingress.api.descriptor import Services
from deployments.ingress.http.body import read_body
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.routes import Access, Routes


async def _message_object(objects: CallerObjects, message: Record) -> dict[str, Any]:
    """A message stored as in progress may belong to a run that was cancelled or lost since."""
    if message.body["status"] != "in_progress":
        return message.body
    run = await objects.get(RUN, message.body["run_id"], message.parent)
    return unfinished_message_object(message.body, run.state)


def thread_routes(services: Services) -> Routes:
    routes = Routes(prefix="/v1/threads")

    @routes.post("", access=Access.KEY, body=NewThread, body_required=False)
    async def create_thread(http: Request) -> Response:
        body = await read_body(http, NewThread, required=False)
        thread, messages = body.to_objects()
        await CallerObjects(services, http).add(thread, *messages)
        return json_response(thread)

    @routes.get("/{thread_id}", access=Access.KEY)
    async def retrieve_thread(http: Request, thread_id: str) -> Response:
        thread = await CallerObjects(services, http).get(THREAD, thread_id)
        return json_response(thread.body)

    @routes.post("/{thread_id}", access=Access.KEY, body=NewThread)
    async def modify_thread(http: Request, thread_id: str) -> Response:
        body = await read_body(http, NewThread)
        changes = body.sent_fields(only={"metadata"})
        thread = await CallerObjects(services, http).edit(THREAD, thread_id, changes)
        return json_response(thread.body)

    @routes.delete("/{thread_id}", access=Access.KEY)
    async def delete_thread(http: Request, thread_id: str) -> Response:
        await CallerObjects(services, http).remove(THREAD, thread_id)
        return json_response(deletion_object(THREAD, thread_id))

    @routes.post("/{thread_id}/messages", access=Access.KEY, body=NewMessage)
    async def create_message(http: Request, thread_id: str) -> Response:
        body = await read_body(http, NewMessage)
        message = body.to_object(thread_id)
        objects = CallerObjects(services, http)
        await objects.get(THREAD, thread_id)
        if not await objects.add(message):
            raise thread_is_busy()
        return json_response(message)

    @routes.get("/{thread_id}/messages", access=Access.KEY, query=PageQuery)
    async def list_messages(http: Request, thread_id: str, run_id: str | None = None) -> Response:
        objects = CallerObjects(services, http)
        await objects.get(THREAD, thread_id)
        messages, has_more = await objects.page(MESSAGE, read_page(http), thread_id, run_id)
        shown = [await _message_object(objects, message) for message in messages]
        return page_reply(shown, has_more)

    @routes.get("/{thread_id}/messages/{message_id}", access=Access.KEY)
    async def retrieve_message(http: Request, thread_id: str, message_id: str) -> Response:
        objects = CallerObjects(services, http)
        message = await objects.get(MESSAGE, message_id, thread_id)
        return json_response(await _message_object(objects, message))

    @routes.post("/{thread_id}/messages/{message_id}", access=Access.KEY, body=WithMetadata)
    async def modify_message(http: Request, thread_id: str, message_id: str) -> Response:
        body = await read_body(http, WithMetadata)
        objects = CallerObjects(services, http)
        message = await objects.edit(MESSAGE, message_id, body.sent_fields(), thread_id)
        return json_response(await _message_object(objects, message))

    @routes.delete("/{thread_id}/messages/{message_id}", access=Access.KEY)
    async def delete_message(http: Request, thread_id: str, message_id: str) -> Response:
        await CallerObjects(services, http).remove(MESSAGE, message_id, thread_id)
        return json_response(deletion_object(MESSAGE, message_id))

    return routes
