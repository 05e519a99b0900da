"""Gets a job's deltas from a model: for a new job, and for one that another ingress began."""

import asyncio
import contextlib
import time
from dataclasses import replace

from deployments.config import AppConfig
from deployments.contracts.failures import RequestError
from deployments.contracts.keys import Key
from deployments.contracts.requests import GenerationRequest, Resume
from deployments.contracts.usage import RATE_WINDOW_S
from deployments.ingress.access.auth import Authenticator
from deployments.ingress.dispatch.dispatcher import Dispatcher
from deployments.ingress.dispatch.generation import Generation
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.jobs.journal import JobStart
from deployments.ingress.jobs.writer import JobWriter
from deployments.ingress.tracing.spans import Span

_RETRY_PAUSE_S = 2
# A job waits out a key's rate limit, but not its limit for the day.
_LONGEST_AWAITED_REFUSAL_S = RATE_WINDOW_S + 1


async def generate(writer: JobWriter, context: RequestContext, generation: Generation) -> None:
    """Passes the generation's deltas, or its failure, to the writer."""
    try:
        async for deltas in generation.deltas(bills=False):
            writer.add(deltas, generation.halted)
    except Exception as error:
        writer.fail(context.fail(error))


class Resumer:
    """Goes on with adopted jobs. Each passes its key's rights and limits as a new request does."""

    def __init__(
        self, config: AppConfig, dispatcher: Dispatcher, authenticator: Authenticator
    ) -> None:
        self._config = config
        self._dispatcher = dispatcher
        self._authenticator = authenticator

    async def resume(
        self, writer: JobWriter, resume: Resume, cleanup: contextlib.AsyncExitStack, span: Span
    ) -> None:
        context = RequestContext(self._config, cleanup=cleanup, span=span)
        context.model_shown_as = writer.start.shown_model
        request = replace(writer.start.request, resume=resume)
        try:
            generation = await self._wait_for_admission(context, writer.start, request)
        except Exception as error:
            writer.fail(context.fail(error))
            return
        await generate(writer, context, generation)

    async def _wait_for_admission(
        self, context: RequestContext, start: JobStart, request: GenerationRequest
    ) -> Generation:
        """The job has no client that could try again after a refusal, so it does that itself."""
        give_up_at = context.started + self._config.request_timeout_s
        while True:
            try:
                key = await self._authenticator.key_by_id(start.key_id)
                context.key = _with_right_to_target(key, start)
                return await self._dispatcher.generate(context, start.model, request)
            except RequestError as error:
                retry_after_s = error.failure.retry_after_s
                will_pass = retry_after_s and retry_after_s <= _LONGEST_AWAITED_REFUSAL_S
                if not will_pass or time.monotonic() > give_up_at:
                    raise
            await context.cleanup.aclose()  # This frees the slots that the try has taken.
            await asyncio.sleep(_RETRY_PAUSE_S)


def _with_right_to_target(key: Key, start: JobStart) -> Key:
    """A key that may still use the job's alias needs no right to the model behind it."""
    if key.limits.models is None or start.named_model not in key.limits.models:
        return key
    return replace(key, limits=key.limits.model_copy(update={"models": [start.model]}))
