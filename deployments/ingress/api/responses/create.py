"""POST /v1/responses, and counting a request's tokens."""

import asyncio
from collections.abc import AsyncIterator

from fastapi import Request, Response

from deployments.contracts.failures import RequestError, invalid
from deployments.ingress.api.common.fields import MAX_MESSAGES
from deployments.ingress.api.descriptor import Services
from deployments.ingress.api.responses.body import ResponseBody
from deployments.ingress.api.responses.events import KIND, ResponseBuilder, response_of_item
from deployments.ingress.api.responses.items import Stored, to_stored
from deployments.ingress.api.responses.stored import described, found, stored_stream
from deployments.ingress.cluster.records import Records
from deployments.ingress.http.body import read_body
from deployments.ingress.http.errors import json_response, quote
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes
from deployments.ingress.http.sse import EventStream, named_frames

_STORE_WAIT_S = 5


async def _whole_input(records: Records, key_id: str, body: ResponseBody) -> list[Stored]:
    """Each response stores its whole conversation, so deleting an earlier one takes nothing from it."""
    body.refuse_unsupported()
    items: list[Stored] = []
    if (previous_id := body.previous_response_id) is not None:
        previous = found(
            await records.get(key_id, KIND, previous_id, True), previous_id, "previous_response_id"
        )
        if previous.state == "running":
            raise invalid("The previous response is still running.", "previous_response_id")
        items += previous.context + described(previous)["output"]
    referable: dict[str, Stored] = {}
    for index, item in enumerate(body.input):
        if item.kind == "item_reference":
            item_id = item.id or ""
            if item_id not in referable and (
                record := await records.get(key_id, KIND, response_of_item(item_id))
            ):
                referable |= {output["id"]: output for output in described(record)["output"]}
            if item_id not in referable:
                raise invalid(
                    f"There is no stored output item {quote(item_id)}.",
                    f"input[{index}].id",
                    "not_found",
                )
            items.append(referable[item_id])
        elif stored := to_stored(item, f"input[{index}]"):
            items.append(stored)
    if len(items) > MAX_MESSAGES:
        raise invalid(
            f"The conversation has {len(items)} items, but the limit is {MAX_MESSAGES}.", "input"
        )
    return items


async def _store(records: Records, builder: ResponseBuilder) -> None:
    """A reply that cannot be stored is still worth sending."""
    if builder.fields["store"]:
        try:
            async with asyncio.timeout(_STORE_WAIT_S):
                await builder.store(records)
        except (RequestError, TimeoutError):
            builder.fields["store"] = False


async def _frames(
    records: Records, context: RequestContext, builder: ResponseBuilder
) -> AsyncIterator[str]:
    try:
        async for events in builder.progress():
            yield named_frames(events)
    except RequestError as error:
        yield named_frames([builder.fail(context.fail(error))])
    await _store(records, builder)
    yield named_frames([builder.last_event()])


def response_routes(services: Services) -> Routes:
    dispatcher = services.dispatcher
    background = services.background
    records = services.records
    routes = Routes()

    @routes.post("/responses", access=Access.KEY, body=ResponseBody)
    async def create_response(http: Request) -> Response:
        body, context = await read_body(http, ResponseBody), RequestContext.of(http)
        items = await _whole_input(records, context.caller.id, body)
        request = body.to_request(items)

        async def begin(own: RequestContext) -> ResponseBuilder:
            return ResponseBuilder(
                await dispatcher.generate(own, body.model, request), body.echo(), own, items
            )

        if body.background:
            if not body.store:
                raise invalid("A background response must be stored.", "store")
            record = await background.start(context, begin)
            return (
                stored_stream(records, context, record, -1)
                if body.stream
                else json_response(record.body)
            )
        builder = await begin(context)
        if body.stream:
            frames = _frames(records, context, builder)
            return EventStream(
                frames,
                lambda failure: named_frames(builder.failed(failure)),
                context.config.keep_alive_s,
            )
        async for _ in builder.progress():
            pass
        await _store(records, builder)
        return json_response(builder.snapshot())

    @routes.post("/responses/input_tokens", access=Access.KEY, body=ResponseBody)
    async def count_input_tokens(http: Request) -> Response:
        body, context = await read_body(http, ResponseBody), RequestContext.of(http)
        chat = body.to_chat(await _whole_input(records, context.caller.id, body))
        counted = await dispatcher.tokenize(context, body.model, chat)
        return json_response(
            {"object": "response.input_tokens", "input_tokens": len(counted.token_ids)}
        )

    return routes
