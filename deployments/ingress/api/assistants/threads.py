"""/v1/threads and their messages."""

from typing import Any

from fastapi import Request, Response

from deployments.contracts.records import Record
from deployments.ingress.api.assistants.objects import (
    MESSAGE,
    RUN,
    THREAD,
    NewMessage,
    NewThread,
    Owned,
    WithMetadata,
    thread_is_busy,
)
from deployments.ingress.api.assistants.outcome import cut_message
from deployments.ingress.api.common.paging import PageQuery, page_reply, read_page
from deployments.ingress.api.descriptor import Services
from deployments.ingress.http.body import read_body
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.routes import Access, Routes


async def _described(owned: Owned, message: Record) -> dict[str, Any]:
    """A message that is in progress may belong to a run that was stopped from outside."""
    if message.body["status"] != "in_progress":
        return message.body
    return cut_message(
        message.body, (await owned.get(RUN, message.body["run_id"], message.parent)).state
    )


def thread_routes(services: Services) -> Routes:
    records = services.records
    routes = Routes(prefix="/v1/threads")

    @routes.post("", access=Access.KEY, body=NewThread, body_required=False)
    async def create_thread(http: Request) -> Response:
        objects = (await read_body(http, NewThread, required=False)).to_objects()
        await records.add(list(map(Owned(records, http).record, objects)))
        return json_response(objects[0])

    @routes.get("/{thread_id}", access=Access.KEY)
    async def retrieve_thread(http: Request, thread_id: str) -> Response:
        return json_response((await Owned(records, http).get(THREAD, thread_id)).body)

    @routes.post("/{thread_id}", access=Access.KEY, body=NewThread)
    async def modify_thread(http: Request, thread_id: str) -> Response:
        changes = (await read_body(http, NewThread)).given("metadata")
        return json_response((await Owned(records, http).edit(THREAD, thread_id, changes)).body)

    @routes.delete("/{thread_id}", access=Access.KEY)
    async def delete_thread(http: Request, thread_id: str) -> Response:
        return await Owned(records, http).remove(THREAD, thread_id)

    @routes.post("/{thread_id}/messages", access=Access.KEY, body=NewMessage)
    async def create_message(http: Request, thread_id: str) -> Response:
        message, owned = (
            (await read_body(http, NewMessage)).to_object(thread_id),
            Owned(records, http),
        )
        await owned.get(THREAD, thread_id)
        if not await records.add([owned.record(message)]):
            raise thread_is_busy()
        return json_response(message)

    @routes.get("/{thread_id}/messages", access=Access.KEY, query=PageQuery)
    async def list_messages(http: Request, thread_id: str, run_id: str | None = None) -> Response:
        owned = Owned(records, http)
        await owned.get(THREAD, thread_id)
        found, more = await records.children(
            owned.key_id, MESSAGE, thread_id, read_page(http), run_id
        )
        return page_reply([await _described(owned, record) for record in found], more)

    @routes.get("/{thread_id}/messages/{message_id}", access=Access.KEY)
    async def retrieve_message(http: Request, thread_id: str, message_id: str) -> Response:
        owned = Owned(records, http)
        return json_response(
            await _described(owned, await owned.get(MESSAGE, message_id, thread_id))
        )

    @routes.post("/{thread_id}/messages/{message_id}", access=Access.KEY, body=WithMetadata)
    async def modify_message(http: Request, thread_id: str, message_id: str) -> Response:
        changes, owned = (await read_body(http, WithMetadata)).given(), Owned(records, http)
        return json_response(
            await _described(owned, await owned.edit(MESSAGE, message_id, changes, thread_id))
        )

    @routes.delete("/{thread_id}/messages/{message_id}", access=Access.KEY)
    async def delete_message(http: Request, thread_id: str, message_id: str) -> Response:
        return await Owned(records, http).remove(MESSAGE, message_id, thread_id)

    return routes
