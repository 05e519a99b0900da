"""One call to a model, carried on by another replica whenever the replica that has it is lost."""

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
from deployments.contracts.adapters import ADAPTER_LOAD_FAILED
from deployments.contracts.calls import Call
from deployments.contracts.events import HEARTBEAT, Accepted
from deployments.contracts.failures import (
    REPLICA_LOST,
    REPLICA_UNFIT,
    Failure,
    RequestError,
    overloaded,
)
from deployments.ingress.dispatch.gates import Handle, load_failed
from deployments.ingress.dispatch.stalls import StallDetector
from deployments.ingress.http.request_context import RequestContext

NextCall = Callable[[], Call[ServiceCalls, Any]]
"""Gives the call for the work that is still to do. It is asked again after each failover."""
OpenStream = Callable[[list[bytes], NextCall, str | None], "FailoverStream"]
"""Opens a stream to one model, given the prompt's prefix hashes and its adapter's version."""

_RETRY_PAUSE_S = 0.5
_SUSPECT_REQUEST_DELAY_S = 1.0
_NO_REPLICA = Failure(
    503, "The model has no working replica.", "model_unavailable", retry_after_s=5
)
# The ways in which a dead or stalled replica shows. A stream that ends early is one of them.
_REPLICA_LOST_ERRORS = (
    RayActorError,
    RpcError,
    ObjectLostError,
    TaskCancelledError,
    RequestCancelledError,
    TimeoutError,
    StopAsyncIteration,
)


class FailoverStream:
    """The events of one call. Its reader does not notice when another replica takes over."""

    def __init__(
        self,
        context: RequestContext,
        handle: Handle,
        stalls: StallDetector,
        on_failover: Callable[[], None],
        prefixes: list[bytes],
        next_call: NextCall,
        adapter: str | None = None,
    ) -> None:
        self._context = context
        self._handle = handle.options(stream=True)
        self._stalls = stalls
        self._on_failover = on_failover
        self._prefixes = prefixes
        self._next_call = next_call
        self._adapter = adapter
        self._events: Any = None
        self._replicas_lost = 0
        self._lost_without_output = 0
        self._has_output = False
        self._too_late_to_refuse = context.is_part
        """Once the client has been told that its request runs, a full queue means waiting."""

    async def next(self) -> Any:
        """The next event other than a heartbeat. After a failover, `Accepted` comes again."""
        async with self._context.within_deadline():
            while True:
                event = await self._receive()
                if isinstance(event, Failure):
                    self.cancel()
                    await self._recover_or_raise(event)
                elif event != HEARTBEAT:
                    self._note_progress(event)
                    return event

    def cancel(self) -> None:
        if self._events is not None:
            self._events.cancel()
            self._events = None

    def _start_call(self) -> None:
        self._routing = self._stalls.routing_for(self._prefixes)
        self._routing.adapter = self._adapter
        if self._replicas_lost and not self._has_output:
            # This request may be what killed the replica. It starts a little later than the
            # streams that were already running, so that they produce output and are not blamed.
            self._routing.delay_s = _SUSPECT_REQUEST_DELAY_S
        call = Call(ReplicaCalls.serve, self._routing, self._next_call())
        # Serve takes a call's id from context variables, and its router spins for ever on two
        # calls that share an id. Empty variables give every call an id of its own.
        self._events = contextvars.Context().run(call.send_to, self._handle)

    async def _receive(self) -> Any:
        """The replica's next event, with Ray's exceptions turned into failures."""
        if self._events is None:
            self._start_call()
        try:
            async with self._stalls.listening(self._routing):
                return await anext(self._events)
        except BackPressureError:
            return overloaded("The model's queue is full. Try again shortly.").failure
        except DeploymentUnavailableError:
            return _NO_REPLICA
        except _REPLICA_LOST_ERRORS:
            # Serve raises the same errors when this task is cancelled, as when the client leaves.
            task = asyncio.current_task()
            if task and task.cancelling():
                raise asyncio.CancelledError from None
            return REPLICA_LOST

    def _note_progress(self, event: Any) -> None:
        self._too_late_to_refuse = True
        if not isinstance(event, Accepted):
            self._has_output = True
            self._lost_without_output = 0

    async def _recover_or_raise(self, failure: Failure) -> None:
        if failure == REPLICA_LOST:
            self._stalls.suspect(self._routing.replica)
            self._count_lost_replica()
        elif failure == REPLICA_UNFIT:
            self._stalls.suspect(self._routing.replica)
            await asyncio.sleep(_RETRY_PAUSE_S)
        elif self._too_late_to_refuse and failure.code in ("overloaded", _NO_REPLICA.code):
            await asyncio.sleep(_RETRY_PAUSE_S)
        elif failure.code == ADAPTER_LOAD_FAILED:
            raise RequestError(load_failed(self._context.model or "", failure.message))
        else:
            raise RequestError(failure)

    def _count_lost_replica(self) -> None:
        """Ends a request that may itself be killing replicas, before it has killed them all."""
        self._replicas_lost += 1
        self._lost_without_output += 1
        allowed = self._context.config.failover_attempts
        if not allowed:
            raise RequestError(REPLICA_LOST)
        if self._replicas_lost > allowed or self._lost_without_output > 1:
            message = (
                f"{self._replicas_lost} replicas stopped while serving this request. "
                "It may be the cause, so it was ended."
            )
            raise RequestError(Failure(500, message, "replicas_lost", final=True))
        self._on_failover()
