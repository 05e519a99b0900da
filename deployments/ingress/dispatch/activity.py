"""Each key's running generations and its last finished one, on this ingress and on all of them."""

import asyncio
import contextlib
from collections.abc import Awaitable, Iterator
from typing import Any, TypeVar

from ray import serve
from ray.serve.exceptions import DeploymentUnavailableError

from deployments.contracts.actors import IngressCalls
from deployments.contracts.calls import Call
from deployments.contracts.failures import HALTED, Failure, RequestError
from deployments.contracts.usage import Timing
from deployments.ingress.dispatch.versions import Handle
from deployments.ingress.http.request_context import RequestContext

_Answer = TypeVar("_Answer")

_BROADCAST_TIMEOUT_S = 5
_SILENT = Failure(503, "A replica did not answer. Try again.", "replica_silent", retry_after_s=1)


class Activity:
    """Serves Lemonade's /halt and /stats, and SGLang's /abort_request.

    Such a request may reach another ingress than the generation that it is about, so `halt` and
    `last_timing` ask all ingresses. Each ingress answers with the method that ends in `_here`.
    """

    def __init__(self) -> None:
        self._running: set[RequestContext] = set()
        self._open_timings: dict[int, tuple[str, Timing]] = {}
        """The key id and timing of each request that has not been cleaned up yet."""
        self._last_timings: dict[str, Timing] = {}
        self._ingresses: asyncio.Future[Handle] | None = None

    def track(self, context: RequestContext) -> None:
        """Lets the request's key halt it, from now until the request ends."""
        self._running.add(context)
        context.cleanup.callback(self._running.discard, context)

    @contextlib.contextmanager
    def timing(self, key_id: str, timing: Timing) -> Iterator[None]:
        """Registers a generation's timing from its start.

        A client that has its last token may ask for /stats before the request is cleaned up.
        """
        self._open_timings[id(timing)] = key_id, timing
        try:
            yield
        finally:
            del self._open_timings[id(timing)]
            earlier = self._last_timings.get(key_id, Timing())
            if timing.ended_at > earlier.ended_at:
                self._last_timings[key_id] = timing

    async def halt(self, key_id: str, name: str | None = None) -> None:
        """Ends the key's generations, or those of one name, with what they have written so far."""
        self.halt_here(key_id, name)
        await self._ask_all_ingresses(Call(IngressCalls.halt_here, key_id, name))

    def halt_here(self, key_id: str, name: str | None) -> int:
        halted = 0
        for context in self._running:
            if context.caller.id == key_id and (name is None or name in context.names):
                context.abort(HALTED)
                halted += 1
        return halted

    def abort_all(self, failure: Failure) -> None:
        """Ends every generation on this ingress, the items of batched requests included."""
        for context in self._running:
            context.abort(failure)

    async def last_timing(self, key_id: str) -> Timing | None:
        timings = await self._ask_all_ingresses(Call(IngressCalls.last_timing_here, key_id))
        return _latest([self.last_timing_here(key_id), *timings])

    def last_timing_here(self, key_id: str) -> Timing | None:
        timings = [self._last_timings.get(key_id)]
        for owner, timing in self._open_timings.values():
            if owner == key_id and timing.ended_at:
                timings.append(timing)
        return _latest(timings)

    async def _ask_all_ingresses(
        self, call: Call[IngressCalls, Awaitable[_Answer]]
    ) -> list[_Answer]:
        return await ask_every_replica(await self._handle_to_ingresses(), call)

    async def _handle_to_ingresses(self) -> Handle:
        """The lookup blocks its thread while Ray's head is away, so all requests share one."""
        if self._ingresses is None:
            here = serve.get_replica_context()
            self._ingresses = asyncio.ensure_future(
                asyncio.to_thread(serve.get_deployment_handle, here.deployment, here.app_name)
            )
        lookup = self._ingresses
        await asyncio.wait([lookup], timeout=_BROADCAST_TIMEOUT_S)
        if not lookup.done():
            raise RequestError(_SILENT)
        if lookup.exception():
            self._ingresses = None
        return lookup.result()


async def ask_every_replica(handle: Handle, call: Call[Any, Awaitable[_Answer]]) -> list[_Answer]:
    """The answers of the replicas that are alive. A replica that hangs makes this a 503."""
    try:
        async with asyncio.timeout(_BROADCAST_TIMEOUT_S):
            responses = handle.broadcast(call.method_name, *call.arguments, **call.keywords)
            answers = await responses.results_async(return_exceptions=True)
    except (TimeoutError, DeploymentUnavailableError):
        raise RequestError(_SILENT) from None
    return [answer for answer in answers if not isinstance(answer, BaseException)]


def _latest(timings: list[Timing | None]) -> Timing | None:
    return max(filter(None, timings), key=lambda timing: timing.ended_at, default=None)
