"""Runs the prompts of a /generate request.

Each prompt is a generation of its own, because each has its own settings, errors and abort id.
"""

import asyncio
import operator
from collections.abc import AsyncIterator

from deployments.contracts.failures import HALTED
from deployments.contracts.usage import Usage
from deployments.ingress.api.sglang.body import BatchItem, GenerateBody
from deployments.ingress.api.sglang.choices import ChoiceOutput
from deployments.ingress.dispatch.dispatcher import Dispatcher
from deployments.ingress.http.request_context import RequestContext

# Starting a call to a replica takes milliseconds of CPU. A hundred at once pause other streams.
_MAX_STARTING_ITEMS = 8


class GenerateBatch:
    """The running items of one request. They are stopped when the request ends."""

    def __init__(
        self, dispatcher: Dispatcher, context: RequestContext, body: GenerateBody, max_running: int
    ) -> None:
        self.outputs: list[ChoiceOutput] = []
        """Every choice of every item, in the order of the reply."""
        self.first_answer = asyncio.Event()
        """Set once a replica has accepted an item, or an item has failed."""
        self._dispatcher = dispatcher
        self._context = context
        self._body = body
        self._slots = asyncio.Semaphore(max_running)
        self._starting_slots = asyncio.Semaphore(_MAX_STARTING_ITEMS)
        self._tasks: list[asyncio.Task[None]] = []
        self._changed_outputs: set[ChoiceOutput] = set()
        self._has_changes = asyncio.Event()

    def start(self, items: list[BatchItem]) -> None:
        for item in items:
            outputs = self._add_outputs(item)
            item_context = self._item_context(item, outputs)
            self._dispatcher.activity.track(item_context)
            self._tasks.append(asyncio.create_task(self._run(item_context, item, outputs)))
            # A task that is cancelled before its first step never reaches its own cleanup.
            self._context.cleanup.push_async_callback(item_context.cleanup.aclose)
        self._context.cleanup.push_async_callback(self._stop)

    async def wait_for_all(self) -> None:
        await asyncio.wait(self._tasks)

    async def changes(self) -> AsyncIterator[tuple[list[ChoiceOutput], bool]]:
        """Yields the outputs that changed since the last yield, and whether all have ended."""
        unfinished = len(self.outputs)
        while unfinished:
            await self._has_changes.wait()
            self._has_changes.clear()
            changed = sorted(self._changed_outputs, key=lambda output: output.position)
            self._changed_outputs.clear()
            unfinished -= sum(output.ended for output in changed)
            yield changed, unfinished == 0

    def _add_outputs(self, item: BatchItem) -> list[ChoiceOutput]:
        first_position = len(self.outputs)
        with_token_text = self._body.return_text_in_logprobs
        outputs = [
            ChoiceOutput(item, choice, first_position + choice, with_token_text)
            for choice in range(item.request.n)
        ]
        self.outputs += outputs
        return outputs

    def _item_context(self, item: BatchItem, outputs: list[ChoiceOutput]) -> RequestContext:
        """/abort_request stops the item by its own id, a choice's id or the whole batch's id."""
        names = [item.rid, *(output.id for output in outputs)]
        if isinstance(self._body.rid, str):
            names.append(self._body.rid)
        request = self._context
        return RequestContext(
            request.config,
            request.started,
            key=request.key,
            is_part=True,
            names=tuple(names),
            span=request.span,
            user=request.user,
        )

    async def _stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await self.wait_for_all()

    async def _run(
        self, context: RequestContext, item: BatchItem, outputs: list[ChoiceOutput]
    ) -> None:
        try:
            async with context.cleanup:
                async with context.within_deadline():
                    await self._slots.acquire()
                context.cleanup.callback(self._slots.release)
                await self._generate(context, item, outputs)
        except Exception as error:
            failure = context.fail(error)
            for output in outputs:
                if not output.ended:
                    output.failure = failure
                    self._mark_changed(output)
        finally:
            self.first_answer.set()
            self._add_usage(context.usage or Usage())

    async def _generate(
        self, context: RequestContext, item: BatchItem, outputs: list[ChoiceOutput]
    ) -> None:
        async with context.within_deadline():
            await self._starting_slots.acquire()
        try:
            generation = await self._dispatcher.generate(context, self._body.model, item.request)
        finally:
            self._starting_slots.release()
        self.first_answer.set()
        for output in outputs:
            output.prompt_tokens = generation.prompt_tokens
        async for deltas in generation.deltas():
            for delta in deltas:
                output = outputs[delta.index]
                output.add(delta)
                if generation.halted:
                    output.failure = HALTED
                self._mark_changed(output)

    def _mark_changed(self, output: ChoiceOutput) -> None:
        self._changed_outputs.add(output)
        self._has_changes.set()

    def _add_usage(self, usage: Usage) -> None:
        """Each item is billed by itself. The request's total is only for the access log."""
        total = self._context.usage or Usage()
        self._context.usage = Usage(*map(operator.add, total, usage))
