"""POST /v1/responses and /v1/responses/input_tokens."""

import asyncio
from collections.abc import AsyncIterator

from fastapi import Request, Response

from deployments.contracts.failures import Failure, RequestError, invalid
from deployments.ingress.api.descriptor import Services
from deployments.ingress.api.responses.body import ResponseBody
from deployments.ingress.api.responses.builder import ResponseBuilder
from deployments.ingress.api.responses.conversation import gather_conversation
from deployments.ingress.api.responses.stored import stream_from_store
from deployments.ingress.cluster.records import Records
from deployments.ingress.http.body import read_body
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes
from deployments.ingress.http.sse import EventStream, named_frames

_STORE_TIMEOUT_S = 5


def response_routes(services: Services) -> Routes:
    records = services.records
    routes = Routes()

    @routes.post("/responses", access=Access.KEY, body=ResponseBody)
    async def create_response(http: Request) -> Response:
        context = RequestContext.of(http)
        body = await read_body(http, ResponseBody)
        body.refuse_unsupported()
        conversation = await gather_conversation(records, context.caller.id, body)
        request = body.to_request(conversation)

        async def begin(job_context: RequestContext) -> ResponseBuilder:
            generation = await services.dispatcher.generate(job_context, body.model, request)
            return ResponseBuilder(job_context, generation, body.settings_for_reply(), conversation)

        if not body.background:
            builder = await begin(context)
            if body.stream:
                return _streamed_reply(records, context, builder)
            return await _unary_reply(records, builder)
        if not body.store:
            raise invalid("A background response must be stored.", "store")
        record = await services.background.start(context, begin)
        if body.stream:
            return stream_from_store(records, context, record)
        return json_response(record.body)

    @routes.post("/responses/input_tokens", access=Access.KEY, body=ResponseBody)
    async def count_input_tokens(http: Request) -> Response:
        context = RequestContext.of(http)
        body = await read_body(http, ResponseBody)
        body.refuse_unsupported()
        chat = body.to_chat(await gather_conversation(records, context.caller.id, body))
        tokenized = await services.dispatcher.tokenize(context, body.model, chat)
        count = len(tokenized.token_ids)
        return json_response({"object": "response.input_tokens", "input_tokens": count})

    return routes


async def _unary_reply(records: Records, builder: ResponseBuilder) -> Response:
    async for _ in builder.events_before_last():
        pass
    await _store_if_asked(records, builder)
    return json_response(builder.snapshot())


def _streamed_reply(
    records: Records, context: RequestContext, builder: ResponseBuilder
) -> EventStream:
    async def frames() -> AsyncIterator[str]:
        try:
            async for events in builder.events_before_last():
                yield named_frames(events)
        except RequestError as error:
            yield named_frames([builder.mark_failed(context.fail(error))])
        # A client may ask for the response as soon as it sees the last event, so storing is first.
        await _store_if_asked(records, builder)
        yield named_frames([builder.last_event()])

    def failure_frames(failure: Failure) -> str:
        return named_frames(builder.failed(failure))

    return EventStream(frames(), failure_frames, context.config.keep_alive_s)


async def _store_if_asked(records: Records, builder: ResponseBuilder) -> None:
    """A response that cannot be stored is still worth sending. It then says `store: false`."""
    if not builder.fields["store"]:
        return
    try:
        async with asyncio.timeout(_STORE_TIMEOUT_S):
            await builder.store(records)
    except (RequestError, TimeoutError):
        builder.fields["store"] = False
