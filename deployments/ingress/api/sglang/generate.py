"""POST /generate. Each item is a generation of its own, so it has its own settings, errors and end."""

import asyncio
import operator
from collections.abc import AsyncIterator

from fastapi import Request, Response

from deployments.contracts.failures import HALTED, RequestError
from deployments.contracts.usage import Usage
from deployments.ingress.api.descriptor import Services
from deployments.ingress.api.sglang.body import GenerateBody, Item
from deployments.ingress.api.sglang.items import Output, sglang_error
from deployments.ingress.dispatch.dispatcher import Dispatcher
from deployments.ingress.http.body import read_body
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes
from deployments.ingress.http.sse import DONE, EventStream, frame

_ITEMS_AT_ONCE = 128


class Batch:
    def __init__(
        self,
        dispatcher: Dispatcher,
        context: RequestContext,
        body: GenerateBody,
        items: list[Item],
        window: int,
    ) -> None:
        self.outputs: list[Output] = []
        self.first_answer = asyncio.Event()
        self._dispatcher, self._context = dispatcher, context
        self._window = asyncio.Semaphore(window)
        self._changed = asyncio.Event()
        self._unsent: set[Output] = set()
        self._tasks = []
        for item in items:
            outputs = [
                Output(item, choice, body.return_text_in_logprobs)
                for choice in range(item.request.n)
            ]
            self.outputs += outputs
            names = (
                item.rid,
                *(output.id for output in outputs),
                *([body.rid] if isinstance(body.rid, str) else []),
            )
            part = RequestContext(
                context.config, context.started, key=context.key, is_part=True, names=names
            )
            dispatcher.activity.track(part)
            self._tasks.append(asyncio.create_task(self._run(part, item, outputs)))
            context.cleanup.push_async_callback(
                part.cleanup.aclose
            )  # for one that is cancelled before it starts
        context.cleanup.push_async_callback(self._stop)

    async def finish(self) -> None:
        await asyncio.wait(self._tasks)

    async def frames(self, with_index: bool) -> AsyncIterator[str]:
        """What has piled up for a choice goes out as one frame."""
        places, incremental = (
            {output: at for at, output in enumerate(self.outputs)},
            self._context.config.incremental_streaming_output,
        )
        unfinished = len(places)
        while unfinished:
            await self._changed.wait()
            self._changed.clear()
            ready, self._unsent = sorted(self._unsent, key=places.__getitem__), set()
            unfinished -= sum(output.ended for output in ready)
            described = (
                o.describe(incremental) | ({"index": places[o]} if with_index else {})
                for o in ready
            )
            yield "".join(map(frame, described)) + ("" if unfinished else DONE)

    async def _stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await self.finish()

    async def _run(self, part: RequestContext, item: Item, outputs: list[Output]) -> None:
        try:
            async with part.cleanup:
                async with part.within_deadline():
                    await self._window.acquire()
                part.cleanup.callback(self._window.release)
                await self._generate(part, item, outputs)
        except Exception as error:
            failure = part.fail(error)
            for output in (output for output in outputs if not output.ended):
                output.failure = failure
                self._mark(output)
        finally:
            self.first_answer.set()
            self._context.usage = Usage(
                *map(operator.add, self._context.usage or Usage(), part.usage or Usage())
            )

    async def _generate(self, part: RequestContext, item: Item, outputs: list[Output]) -> None:
        generation = await self._dispatcher.generate(part, self._context.model, item.request)
        self.first_answer.set()
        for output in outputs:
            output.prompt_tokens = generation.prompt_tokens
        async for deltas in generation.deltas():
            for delta in deltas:
                outputs[delta.index].add(delta)
                outputs[delta.index].failure = HALTED if generation.halted else None
                self._mark(outputs[delta.index])

    def _mark(self, output: Output) -> None:
        self._unsent.add(output)
        self._changed.set()


def generate_routes(services: Services) -> Routes:
    dispatcher = services.dispatcher
    routes = Routes()

    @routes.post("/generate", access=Access.KEY, body=GenerateBody)
    async def generate(http: Request) -> Response:
        body, context = await read_body(http, GenerateBody), RequestContext.of(http)
        items = body.to_items()
        gate = await dispatcher.admit_batch(context, body.model)
        batch = Batch(dispatcher, context, body, items, min(_ITEMS_AT_ONCE, gate.status.capacity))
        has_many = body.is_list or len(batch.outputs) > 1
        if not body.stream:
            await batch.finish()
        elif not body.is_list:
            await batch.first_answer.wait()
        if not body.is_list and (failure := batch.outputs[0].failure) and failure != HALTED:
            raise RequestError(failure)
        if body.stream:  # its clients take every line for data, so there are no comments
            return EventStream(
                batch.frames(has_many), lambda failure: frame(sglang_error(failure)) + DONE, None
            )
        described = [output.describe() for output in batch.outputs]
        return json_response(described if has_many else described[0])

    return routes
