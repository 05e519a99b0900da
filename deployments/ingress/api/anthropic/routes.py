"""POST /v1/messages and /v1/messages/count_tokens."""

from collections.abc import AsyncIterator

from fastapi import Request, Response

from deployments.contracts.failures import Failure
from deployments.ingress.api.anthropic.body import CountTokensBody, MessagesBody
from deployments.ingress.api.anthropic.errors import anthropic_error
from deployments.ingress.api.anthropic.replies import message_events, whole_message
from deployments.ingress.api.descriptor import Services
from deployments.ingress.dispatch.generation import Generation
from deployments.ingress.http.body import read_body
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes
from deployments.ingress.http.sse import EventStream, named_frames


def message_routes(services: Services) -> Routes:
    routes = Routes()

    @routes.post("/v1/messages", access=Access.KEY, body=MessagesBody)
    async def create_message(http: Request) -> Response:
        context = RequestContext.of(http)
        body = await read_body(http, MessagesBody)
        generation = await services.dispatcher.generate(context, body.model, body.to_request())
        if body.stream:
            return EventStream(_frames(generation), _failure_frame, context.config.keep_alive_s)
        return json_response(await whole_message(generation))

    @routes.post("/v1/messages/count_tokens", access=Access.KEY, body=CountTokensBody)
    async def count_message_tokens(http: Request) -> Response:
        context = RequestContext.of(http)
        body = await read_body(http, CountTokensBody)
        tokenized = await services.dispatcher.tokenize(context, body.model, body.to_chat())
        return json_response({"input_tokens": len(tokenized.token_ids)})

    return routes


async def _frames(generation: Generation) -> AsyncIterator[str]:
    async for events in message_events(generation):
        yield named_frames(events)


def _failure_frame(failure: Failure) -> str:
    return named_frames([anthropic_error(failure)])
