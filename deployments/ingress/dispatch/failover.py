"""One call to a model, carried on by another replica whenever the one that has it is lost."""

import asyncio
import contextvars
from collections.abc import Callable
from typing import Any

from grpc import RpcError
from ray.exceptions import ObjectLostError, RayActorError, TaskCancelledError
from ray.serve.exceptions import (
    BackPressureError,
    DeploymentUnavailableError,
    RequestCancelledError,
)

from deployments.contracts.actors import ReplicaCalls, ServiceCalls
from deployments.contracts.calls import Call
from deployments.contracts.events import HEARTBEAT, Accepted
from deployments.contracts.failures import (
    REPLICA_LOST,
    REPLICA_UNFIT,
    Failure,
    RequestError,
    overloaded,
)
from deployments.ingress.dispatch.gates import Handle
from deployments.ingress.dispatch.stalls import StallDetector
from deployments.ingress.http.request_context import RequestContext

_RETRY_S = 0.5
_SUSPECT_DELAY_S = 1.0
_NO_REPLICA = Failure(
    503, "The model has no working replica.", "model_unavailable", retry_after_s=5
)
_LOSSES = (
    RayActorError,
    RpcError,
    ObjectLostError,
    TaskCancelledError,
    RequestCancelledError,
    TimeoutError,
    StopAsyncIteration,
)


class FailoverStream:
    def __init__(
        self,
        context: RequestContext,
        handle: Handle,
        stalls: StallDetector,
        prefixes: list[bytes],
        next_call: Callable[[], Call[ServiceCalls, Any]],
        on_failover: Callable[[], None],
    ) -> None:
        """`next_call` gives the call for what is left to do."""
        self._context, self._stalls, self._prefixes = context, stalls, prefixes
        self._handle = handle.options(stream=True)
        self._next_call, self._on_failover = next_call, on_failover
        self._events: Any = None
        self._losses = self._losses_in_a_row = 0
        self._begun, self._produced = context.is_part, False

    async def next(self) -> Any:
        """The next event, heartbeats aside. A resumed generation repeats its first."""
        async with self._context.within_deadline():
            while True:
                event = await self._receive()
                if isinstance(event, Failure):
                    self.cancel()
                    await self._recover(event)
                elif event != HEARTBEAT:
                    self._begun = True
                    if not isinstance(event, Accepted):
                        self._produced, self._losses_in_a_row = True, 0
                    return event

    def cancel(self) -> None:
        if self._events is not None:
            self._events.cancel()
            self._events = None

    async def _receive(self) -> Any:
        if self._events is None:
            self._routing = self._stalls.routing_for(self._prefixes)
            if self._losses and not self._produced:
                # It may be what killed the replica. Streams that were running go first, and so prove harmless.
                self._routing.delay_s = _SUSPECT_DELAY_S
            call = Call(ReplicaCalls.serve, self._routing, self._next_call())
            # In a context of its own, so that Serve gives it an id of its own. Its router spins on two that share one.
            self._events = contextvars.Context().run(call.send_to, self._handle)
        try:
            async with self._stalls.listening(self._routing):
                return await anext(self._events)
        except BackPressureError:
            return overloaded("The model's queue is full. Try again shortly.").failure
        except DeploymentUnavailableError:
            return _NO_REPLICA
        except _LOSSES:
            if (
                task := asyncio.current_task()
            ) and task.cancelling():  # Serve reports our own cancelling so too
                raise asyncio.CancelledError from None
            return REPLICA_LOST

    async def _recover(self, failure: Failure) -> None:
        if failure == REPLICA_LOST:
            self._stalls.suspect(self._routing.replica)
            self._count_loss()
        elif failure == REPLICA_UNFIT:
            self._stalls.suspect(self._routing.replica)
            await asyncio.sleep(_RETRY_S)
        elif self._begun and failure.code in (
            "overloaded",
            _NO_REPLICA.code,
        ):  # too late to turn it away
            await asyncio.sleep(_RETRY_S)
        else:
            raise RequestError(failure)

    def _count_loss(self) -> None:
        self._losses += 1
        self._losses_in_a_row += 1
        if not (allowed := self._context.config.failover_attempts):
            raise RequestError(REPLICA_LOST)
        if self._losses > allowed or self._losses_in_a_row > 1:
            message = f"{self._losses} replicas stopped while serving this request. It may be the cause, so it was ended."
            raise RequestError(Failure(500, message, "replicas_lost", final=True))
        self._on_failover()
