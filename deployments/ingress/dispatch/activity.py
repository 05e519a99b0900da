"""Each key's running generations and its last finished one, on this ingress and across all of them."""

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
from deployments.ingress.dispatch.gates import Handle
from deployments.ingress.http.request_context import RequestContext

_BROADCAST_TIMEOUT_S = 5
_Answer = TypeVar("_Answer")


class Activity:
    def __init__(self) -> None:
        self._running: set[RequestContext] = set()
        self._open_timings: dict[int, tuple[str, Timing]] = {}
        self._last_timings: dict[str, Timing] = {}
        self._ingresses: Handle | None = None

    def track(self, context: RequestContext) -> None:
        self._running.add(context)
        context.cleanup.callback(self._running.discard, context)

    @contextlib.contextmanager
    def timing(self, key_id: str, timing: Timing) -> Iterator[None]:
        """It counts from its last token on, as a client may ask before the request has been cleaned up."""
        self._open_timings[id(timing)] = key_id, timing
        try:
            yield
        finally:
            del self._open_timings[id(timing)]
            if timing.ended_at > self._last_timings.get(key_id, Timing()).ended_at:
                self._last_timings[key_id] = timing

    def halt_here(self, key_id: str, name: str | None) -> int:
        own = [
            each
            for each in self._running
            if each.caller.id == key_id and (name is None or name in each.names)
        ]
        for context in own:
            context.abort(HALTED)
        return len(own)

    def last_timing_here(self, key_id: str) -> Timing | None:
        ended = [
            timing
            for owner, timing in self._open_timings.values()
            if owner == key_id and timing.ended_at
        ]
        return _latest([*ended, self._last_timings.get(key_id)])

    async def halt(self, key_id: str, name: str | None = None) -> None:
        """Ends the key's generations, or those of one name, with what they have written so far."""
        self.halt_here(key_id, name)
        await self._ask_all(Call(IngressCalls.halt_here, key_id, name))

    async def last_timing(self, key_id: str) -> Timing | None:
        return _latest(
            [
                self.last_timing_here(key_id),
                *await self._ask_all(Call(IngressCalls.last_timing_here, key_id)),
            ]
        )

    async def _ask_all(self, call: Call[IngressCalls, Awaitable[_Answer]]) -> list[_Answer]:
        if self._ingresses is None:
            here = serve.get_replica_context()
            self._ingresses = await asyncio.to_thread(
                serve.get_deployment_handle, here.deployment, here.app_name
            )
        return await ask_every_replica(self._ingresses, call)


async def ask_every_replica(handle: Handle, call: Call[Any, Awaitable[_Answer]]) -> list[_Answer]:
    """The answers of those that are alive."""
    try:
        async with asyncio.timeout(_BROADCAST_TIMEOUT_S):
            answers = await handle.broadcast(
                call.method_name, *call.arguments, **call.keywords
            ).results_async(return_exceptions=True)
    except (TimeoutError, DeploymentUnavailableError):
        raise RequestError(
            Failure(503, "A replica did not answer. Try again.", "replica_silent", retry_after_s=1)
        ) from None
    return [answer for answer in answers if not isinstance(answer, BaseException)]


def _latest(timings: list[Timing | None]) -> Timing | None:
    return max(filter(None, timings), key=lambda timing: timing.ended_at, default=None)
