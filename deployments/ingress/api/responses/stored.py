"""The routes for a stored response: retrieve, stream again, cancel, delete and list its input."""

from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Request, Response
from pydantic import Field

from deployments.contracts.failures import Failure, invalid
from deployments.contracts.records import Record
from deployments.ingress.api.common.fields import Body
from deployments.ingress.api.common.paging import PageQuery, page_reply, read_page, select_page
from deployments.ingress.api.descriptor import Services
from deployments.ingress.api.responses.builder import error_event
from deployments.ingress.api.responses.output import ResponseEvent
from deployments.ingress.api.responses.records import (
    RESPONSE,
    get_response,
    no_such_response,
    response_object,
)
from deployments.ingress.cluster.records import Records
from deployments.ingress.http.body import validate
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes
from deployments.ingress.http.sse import EventStream, named_frames
from deployments.ingress.jobs.following import follow


class RetrieveQuery(Body):
    """With `stream`, asks for a background response's events after a given sequence number."""

    stream: bool = False
    starting_after: Annotated[int, Field(ge=-1, lt=2**31)] = -1


def stream_from_store(
    records: Records, context: RequestContext, record: Record, starting_after: int = -1
) -> EventStream:
    """Streams a background response's events, whichever ingress is running the response."""
    last_sent = starting_after

    async def frames() -> AsyncIterator[str]:
        nonlocal last_sent
        async for events in follow(records, context, record, starting_after):
            last_sent += len(events)
            yield named_frames(events)
        ended = await get_response(records, record.key_id, record.id)
        if ended.state != "done" and last_sent < ended.event_count:
            yield named_frames([_interruption_event(ended)])

    def failure_frame(failure: Failure) -> str:
        return named_frames([error_event(failure) | {"sequence_number": last_sent + 1}])

    return EventStream(frames(), failure_frame, context.config.keep_alive_s)


def _interruption_event(record: Record) -> ResponseEvent:
    """The last event of a cancelled or lost response, which the response's job never wrote."""
    return {
        "type": "response.failed" if record.state == "lost" else "response.incomplete",
        "response": response_object(record),
        "sequence_number": record.event_count,
    }


def stored_response_routes(services: Services) -> Routes:
    records = services.records
    routes = Routes(prefix="/responses/{response_id}")

    @routes.get("", access=Access.KEY, query=RetrieveQuery)
    async def retrieve_response(http: Request, response_id: str) -> Response:
        context = RequestContext.of(http)
        query = validate(dict(http.query_params), RetrieveQuery)
        record = await get_response(records, context.caller.id, response_id)
        if not query.stream:
            return json_response(response_object(record))
        if not record.body["background"]:
            raise invalid("Only a background response can be streamed again.", "stream")
        return stream_from_store(records, context, record, query.starting_after)

    @routes.delete("", access=Access.KEY)
    async def delete_response(http: Request, response_id: str) -> Response:
        key_id = RequestContext.of(http).caller.id
        if not await records.remove(key_id, RESPONSE, response_id):
            raise no_such_response(response_id)
        return json_response({"id": response_id, "object": "response", "deleted": True})

    @routes.post("/cancel", access=Access.KEY)
    async def cancel_response(http: Request, response_id: str) -> Response:
        key_id = RequestContext.of(http).caller.id
        record = await records.cancel(key_id, RESPONSE, response_id)
        if record is None:
            raise no_such_response(response_id)
        if not record.body["background"]:
            raise invalid("Only a background response can be cancelled.")
        return json_response(response_object(record))

    @routes.get("/input_items", access=Access.KEY, query=PageQuery)
    async def list_input_items(http: Request, response_id: str) -> Response:
        key_id = RequestContext.of(http).caller.id
        record = await get_response(records, key_id, response_id, with_input=True)
        items, has_more = select_page(record.context, read_page(http))
        return page_reply(items, has_more)

    return routes
