"""POST /generate."""

import asyncio
from collections.abc import AsyncIterator

from fastapi import Request, Response

from deployments.contracts.failures import Failure, RequestError
from deployments.ingress.api.descriptor import Services
from deployments.ingress.api.sglang.batch import GenerateBatch
from deployments.ingress.api.sglang.body import GenerateBody
from deployments.ingress.api.sglang.errors import sglang_error
from deployments.ingress.http.body import read_body
from deployments.ingress.http.large_replies import large_json_response, paced_writes
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes
from deployments.ingress.http.sse import DONE, EventStream, frame, frame_pieces

_MAX_RUNNING_ITEMS = 128


def generate_routes(services: Services) -> Routes:
    routes = Routes()

    @routes.post("/generate", access=Access.KEY, body=GenerateBody)
    async def generate(http: Request) -> Response:
        context = RequestContext.of(http)
        body = await read_body(http, GenerateBody)
        if body.is_batch:
            # Each item's settings are checked apart. On the event loop, that would pause streams.
            items = await asyncio.to_thread(body.to_items)
        else:
            items = body.to_items()
        gate = await services.dispatcher.admit_batch(context, body.model)
        max_running = min(_MAX_RUNNING_ITEMS, gate.status.capacity)
        batch = GenerateBatch(services.dispatcher, context, body, max_running)
        batch.start(items)
        if body.stream:
            return await _streamed_reply(context, body, batch)
        return await _unary_reply(context, body, batch)

    return routes


async def _unary_reply(
    context: RequestContext, body: GenerateBody, batch: GenerateBatch
) -> Response:
    await batch.wait_for_all()
    if not body.is_batch:
        _raise_if_failed(batch)
    reports = [output.report() for output in batch.outputs]
    return large_json_response(context, reports if _replies_with_list(body, batch) else reports[0])


async def _streamed_reply(
    context: RequestContext, body: GenerateBody, batch: GenerateBatch
) -> Response:
    if not body.is_batch:
        await batch.first_answer.wait()
        _raise_if_failed(batch)
    incremental = context.config.incremental_streaming_output
    frames = _frames(context, batch, incremental, with_index=_replies_with_list(body, batch))
    # SGLang's clients parse every line as data, so this stream has no keep-alive comments.
    return EventStream(frames, _failure_frames, keep_alive_s=None)


def _replies_with_list(body: GenerateBody, batch: GenerateBatch) -> bool:
    return body.is_batch or len(batch.outputs) > 1


def _raise_if_failed(batch: GenerateBatch) -> None:
    """A lone prompt's failure is an HTTP error. In a batch, an error takes its item's place."""
    error = batch.outputs[0].error
    if error:
        raise RequestError(error)


async def _frames(
    context: RequestContext, batch: GenerateBatch, incremental: bool, with_index: bool
) -> AsyncIterator[str]:
    """All that a choice has produced since its last frame goes out as one frame."""
    async for changed, is_last in batch.changes():
        reports = []
        for output in changed:
            report = output.report(incremental)
            if with_index:
                report["index"] = output.position
            reports.append(report)
        async for text in paced_writes(context, frame_pieces(reports, is_last)):
            yield text


def _failure_frames(failure: Failure) -> str:
    return frame(sglang_error(failure)) + DONE
