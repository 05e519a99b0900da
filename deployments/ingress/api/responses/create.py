"""POST /v1/responses and /v1/responses/input_tokens."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace

from fastapi import Request, Response

from deployments.contracts.failures import Failure, RequestError, invalid
from deployments.contracts.keys import Key
from deployments.contracts.records import JournalEntry, Record
from deployments.contracts.storage import QUOTA_EXCEEDED, Quota
from deployments.ingress.api.descriptor import Services
from deployments.ingress.api.responses.body import ResponseBody
from deployments.ingress.api.responses.builder import ResponseBuilder
from deployments.ingress.api.responses.conversation import gather_conversation
from deployments.ingress.api.responses.output import ResponseEvent
from deployments.ingress.api.responses.records import RESPONSE
from deployments.ingress.api.responses.stored import stream_from_store
from deployments.ingress.dispatch.generation import Generation
from deployments.ingress.http.body import read_body
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes
from deployments.ingress.http.sse import EventStream, named_frames
from deployments.ingress.jobs.job import NewJob

_Store = Callable[[Record], Awaitable[None]]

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
        settings = body.settings_for_reply(conversation)

        quota = await _quota_left_to_check(services, context.caller, body, conversation)

        async def store(record: Record, job: JournalEntry | None = None) -> None:
            """A background response is stored before it runs, and any other after it has ended."""
            with_input = replace(record, context=conversation)
            await records.add([with_input], context.config.keep_responses_s, job, quota)

        if not body.background:
            generation = await services.dispatcher.generate(context, body.model, request)
            builder = ResponseBuilder(
                context.caller.id,
                generation.shown_model,
                generation.accepted,
                settings,
                int(time.time()),
            )
            if body.stream:
                return _streamed_reply(context, generation, builder, store)
            return await _unary_reply(generation, builder, store)
        if not body.store:
            raise invalid("A background response must be stored.", "store")
        model = body.model
        if model is None:
            model = (await services.catalog.resolve(context.caller, None)).name
        new_job = NewJob(RESPONSE, model, request, settings, store)
        record = await services.background.start(context, new_job)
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


async def _quota_left_to_check(
    services: Services, key: Key, body: ResponseBody, conversation: object
) -> Quota | None:
    """A client that asks for storage is refused now, before anything is generated or billed.

    If its input fits, its response is stored whatever the output adds, and None is returned.
    A client that leaves `store` out only wants an answer, so its quota is checked at the end.
    """
    storage = services.storage
    if body.store and body.background:
        await storage.require_room(key, conversation)
        return None
    if body.store and "store" in body.model_fields_set and services.control.reachable:
        try:
            async with asyncio.timeout(_STORE_TIMEOUT_S):
                await storage.require_room(key, conversation)
            return None
        except TimeoutError:
            pass
        except RequestError as error:
            # Generation goes on while the database is away.
            if error.failure.code == QUOTA_EXCEEDED:
                raise
    return storage.quota_of(key)


async def _events_before_last(
    generation: Generation, builder: ResponseBuilder
) -> AsyncIterator[list[ResponseEvent]]:
    yield builder.opening_events()
    async for deltas in generation.deltas():
        if events := builder.add(deltas):
            yield events
    builder.mark_finished()


async def _unary_reply(generation: Generation, builder: ResponseBuilder, store: _Store) -> Response:
    async for _ in _events_before_last(generation, builder):
        pass
    await _store_if_asked(builder, store)
    return json_response(builder.snapshot())


def _streamed_reply(
    context: RequestContext, generation: Generation, builder: ResponseBuilder, store: _Store
) -> EventStream:
    async def frames() -> AsyncIterator[str]:
        try:
            async for events in _events_before_last(generation, builder):
                yield named_frames(events)
        except RequestError as error:
            yield named_frames([builder.mark_failed(context.fail(error))])
        # A client may ask for the response as soon as it sees the last event, so storing is first.
        await _store_if_asked(builder, store)
        yield named_frames([builder.last_event()])

    def failure_frames(failure: Failure) -> str:
        return named_frames(builder.failed(failure))

    return EventStream(frames(), failure_frames, context.config.keep_alive_s)


async def _store_if_asked(builder: ResponseBuilder, store: _Store) -> None:
    """A response that cannot be stored is still worth sending. It then says `store: false`."""
    if not builder.fields["store"]:
        return
    (record,) = builder.current_records(ended=True)
    try:
        async with asyncio.timeout(_STORE_TIMEOUT_S):
            await store(record)
    except (RequestError, TimeoutError):
        builder.fields["store"] = False
