"""/v1/batches, and /admin/batches."""

import time
import uuid
from typing import Annotated, Literal

from fastapi import Request, Response
from pydantic import Field

from deployments.contracts.batches import Batch, BatchCalls, BatchOrder, Progress
from deployments.contracts.calls import Call
from deployments.contracts.failures import Failure, RequestError, invalid
from deployments.ingress.api.batches.endpoints import Endpoint
from deployments.ingress.api.batches.fields import ExpiresAfter, checked_page, may_exist, not_found
from deployments.ingress.api.batches.files import find_file
from deployments.ingress.api.batches.objects import admin_batch_object, batch_object
from deployments.ingress.api.common.fields import Body, Metadata
from deployments.ingress.api.common.paging import page_reply
from deployments.ingress.api.descriptor import Services
from deployments.ingress.cluster.records import unknown_cursor
from deployments.ingress.http.body import read_body, validate
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes
from deployments.validation import AnyCase

_WINDOW_S = 24 * 3600


class BatchBody(Body):
    """A request to answer each line of an uploaded file."""

    input_file_id: str
    endpoint: Endpoint
    completion_window: Annotated[Literal["24h"], AnyCase] = "24h"
    metadata: Metadata | None = None
    output_expires_after: ExpiresAfter = ExpiresAfter()


class BatchQuery(Body):
    """Which batches to list, newest first."""

    limit: Annotated[int, Field(ge=1, le=100)] = 20
    after: str | None = None


class AdminBatchQuery(BatchQuery):
    """`active` leaves out the batches that have ended."""

    key_id: str | None = None
    active: bool = False


def batch_routes(services: Services) -> Routes:
    control = services.control
    routes = Routes(prefix="/batches")

    @routes.post("", access=Access.KEY, body=BatchBody)
    async def create_batch(http: Request) -> Response:
        context = RequestContext.of(http)
        body = await read_body(http, BatchBody)
        file = await find_file(services, context, body.input_file_id, "input_file_id")
        if file.purpose != "batch":
            raise invalid("The file holds a batch's results, not requests.", "input_file_id")
        now = int(time.time())
        order = BatchOrder(
            id=f"batch_{uuid.uuid4().hex}",
            key_id=context.caller.id,
            input_file_id=file.id,
            input_bytes=file.size,
            endpoint=body.endpoint,
            created_at=now,
            expires_at=now + _WINDOW_S,
            keep_results_s=body.output_expires_after.seconds,
            metadata=body.metadata,
        )
        quota = services.storage.quota_of(context.caller)
        if not await control.query_batches(Call(BatchCalls.add_batch, order, quota)):
            raise not_found("file", file.id, "input_file_id")
        services.batches.hurry()
        return json_response(batch_object(Batch(order, Progress())))

    @routes.get("", access=Access.KEY, query=BatchQuery)
    async def list_batches(http: Request) -> Response:
        query = validate(dict(http.query_params), BatchQuery)
        batches, has_more = await _list(services, RequestContext.of(http).caller.id, query)
        return page_reply([batch_object(batch) for batch in batches], has_more)

    @routes.get("/{batch_id}", access=Access.KEY)
    async def retrieve_batch(http: Request, batch_id: str) -> Response:
        call = Call(BatchCalls.get_batch, RequestContext.of(http).caller.id, batch_id)
        batch = await control.query_batches(call) if may_exist(batch_id) else None
        if batch is None:
            raise not_found("batch", batch_id)
        return json_response(batch_object(batch))

    @routes.post("/{batch_id}/cancel", access=Access.KEY)
    async def cancel_own_batch(http: Request, batch_id: str) -> Response:
        batch = await _cancel(services, RequestContext.of(http).caller.id, batch_id)
        return json_response(batch_object(batch))

    return routes


def batch_admin_routes(services: Services) -> Routes:
    routes = Routes(prefix="/batches")

    @routes.get("", access=Access.ADMIN, query=AdminBatchQuery, polled=True)
    async def list_all_batches(http: Request) -> Response:
        query = validate(dict(http.query_params), AdminBatchQuery)
        if query.key_id and not may_exist(query.key_id):
            return page_reply([], has_more=False)
        batches, has_more = await _list(services, query.key_id or None, query, query.active)
        return page_reply([admin_batch_object(batch) for batch in batches], has_more)

    @routes.post("/{batch_id}/cancel", access=Access.ADMIN)
    async def cancel_batch(http: Request, batch_id: str) -> Response:
        return json_response(admin_batch_object(await _cancel(services, None, batch_id)))

    return routes


async def _list(
    services: Services, key_id: str | None, query: BatchQuery, only_active: bool = False
) -> tuple[list[Batch], bool]:
    page = checked_page(query.limit, descending=True, after=query.after)
    call = Call(BatchCalls.list_batches, key_id, page, only_active)
    found = await services.control.query_batches(call)
    if found is None:
        raise unknown_cursor(page)
    return found


async def _cancel(services: Services, key_id: str | None, batch_id: str) -> Batch:
    call = Call(BatchCalls.cancel_batch, key_id, batch_id)
    batch = await services.control.query_batches(call) if may_exist(batch_id) else None
    if batch is None:
        raise not_found("batch", batch_id)
    if batch.cancelling_at is None:
        message = f"The batch has already ended, as {batch.progress.status}."
        raise RequestError(Failure(409, message, "batch_ended", final=True))
    services.batches.hurry()
    return batch
