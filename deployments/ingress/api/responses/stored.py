"""The routes for a stored response: retrieve, resume, cancel, delete and list its input."""

from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import Request, Response
from pydantic import Field

from deployments.contracts.failures import Failure, RequestError, invalid
from deployments.contracts.records import Record
from deployments.ingress.api.common.fields import Body
from deployments.ingress.api.common.paging import PageQuery, page_of, read_page
from deployments.ingress.api.descriptor import Services
from deployments.ingress.api.responses.events import KIND, failure_event
from deployments.ingress.cluster.records import Records
from deployments.ingress.http.body import validate
from deployments.ingress.http.errors import json_response, quote
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes
from deployments.ingress.http.sse import EventStream, named_frames
from deployments.ingress.jobs.background import follow

_LOST = {"code": "server_error", "message": "The server that was running this response stopped."}


class RetrieveQuery(Body):
    stream: bool = False
    starting_after: Annotated[int, Field(ge=-1, lt=2**31)] = -1


def found(record: Record | None, response_id: str, param: str | None = None) -> Record:
    if record is None:
        raise RequestError(
            Failure(404, f"There is no stored response {quote(response_id)}.", "not_found", param)
        )
    return record


def described(record: Record) -> dict[str, Any]:
    """A response that was stopped from outside has only its writer's last snapshot."""
    if record.state in ("running", "done"):
        return record.body
    output = [
        item | {"status": "incomplete"} if item["status"] == "in_progress" else item
        for item in record.body["output"]
    ]
    ending: dict[str, Any] = (
        {"status": "failed", "error": _LOST} if record.state == "lost" else {"status": "cancelled"}
    )
    return record.body | ending | {"output": output}


def stored_stream(
    records: Records, context: RequestContext, record: Record, after: int
) -> EventStream:
    async def frames() -> AsyncIterator[str]:
        nonlocal after
        async for events in follow(records, context, record, after):
            after += len(events)
            yield named_frames(events)
        last = found(await records.get(record.key_id, KIND, record.id), record.id)
        if last.state != "done" and after < last.event_count:
            kind = "response.failed" if last.state == "lost" else "response.incomplete"
            yield named_frames(
                [{"type": kind, "response": described(last), "sequence_number": last.event_count}]
            )

    def on_failure(failure: Failure) -> str:
        return named_frames([failure_event(failure) | {"sequence_number": after + 1}])

    return EventStream(frames(), on_failure, context.config.keep_alive_s)


def stored_response_routes(services: Services) -> Routes:
    records = services.records
    routes = Routes(prefix="/responses/{response_id}")

    async def own(http: Request, response_id: str, with_input: bool = False) -> Record:
        return found(
            await records.get(RequestContext.of(http).caller.id, KIND, response_id, with_input),
            response_id,
        )

    @routes.get("", access=Access.KEY, query=RetrieveQuery)
    async def retrieve_response(http: Request, response_id: str) -> Response:
        query, record = (
            validate(dict(http.query_params), RetrieveQuery),
            await own(http, response_id),
        )
        if not query.stream:
            return json_response(described(record))
        if not record.body["background"]:
            raise invalid("Only a background response can be streamed again.", "stream")
        return stored_stream(records, RequestContext.of(http), record, query.starting_after)

    @routes.delete("", access=Access.KEY)
    async def delete_response(http: Request, response_id: str) -> Response:
        if not await records.remove(RequestContext.of(http).caller.id, KIND, response_id):
            found(None, response_id)
        return json_response({"id": response_id, "object": "response", "deleted": True})

    @routes.post("/cancel", access=Access.KEY)
    async def cancel_response(http: Request, response_id: str) -> Response:
        record = found(
            await records.cancel(RequestContext.of(http).caller.id, KIND, response_id), response_id
        )
        if not record.body["background"]:
            raise invalid("Only a background response can be cancelled.")
        return json_response(described(record))

    @routes.get("/input_items", access=Access.KEY, query=PageQuery)
    async def list_input_items(http: Request, response_id: str) -> Response:
        return page_of((await own(http, response_id, with_input=True)).context, read_page(http))

    return routes
