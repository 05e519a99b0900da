"""One call to a model, carried on by another replica whenever the replica that has it is lost."""

import asyncio
from collections.abc import Callable
from typing import Any

from deployments.contracts.actors import ServiceCalls
from deployments.contracts.adapters import ADAPTER_LOAD_FAILED
from deployments.contracts.calls import Call
from deployments.contracts.channels import CallOptions
from deployments.contracts.events import Accepted
from deployments.contracts.failures import REPLICA_LOST, REPLICA_UNFIT, Failure, RequestError
from deployments.contracts.speech import AudioAccepted
from deployments.ingress.dispatch.channel import CallStream
from deployments.ingress.dispatch.gates import load_failed
from deployments.ingress.dispatch.ranking import Affinity
from deployments.ingress.dispatch.replica_spans import ReplicaSpans
from deployments.ingress.dispatch.replicas import Replicas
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


class FailoverStream:
    """The events of one call. Its reader does not notice when another replica takes over."""

    def __init__(
        self,
        context: RequestContext,
        replicas: Replicas,
        on_failover: Callable[[], None],
        prefixes: list[bytes],
        next_call: NextCall,
        adapter: str | None = None,
    ) -> None:
        self._context = context
        self._replicas = replicas
        self._on_failover = on_failover
        self._affinity = Affinity(tuple(prefixes), adapter)
        self._next_call = next_call
        self._events: CallStream | None = None
        self._replicas_lost = 0
        self._lost_without_output = 0
        self._has_output = False
        self._too_late_to_refuse = context.is_part or context.is_low_priority
        """Once the client has been told that its request runs, a full queue means waiting."""
        self._spans: ReplicaSpans | None = None
        if context.span.is_sampled:
            self._spans = ReplicaSpans(context.span)
            context.cleanup.callback(self._spans.end)

    async def next(self) -> Any:
        """The next event. After a failover, `Accepted` comes again."""
        while True:
            async with self._context.within_deadline():
                event = await self._receive()
            if self._spans:
                self._spans.note_event(event)
            if not isinstance(event, Failure):
                self._note_progress(event)
                return event
            self._cancel_call()
            await self._recover_or_raise(event)

    def cancel(self) -> None:
        self._cancel_call()
        if self._spans:
            self._spans.end()

    def _cancel_call(self) -> None:
        if self._events is not None:
            self._events.cancel()
            self._events = None

    async def _receive(self) -> Any:
        while self._events is None:
            if channel := self._replicas.choose(self._affinity, self._context.is_low_priority):
                call = self._next_call()
                self._events = channel.start_call(self._options(), call)
                if self._spans:
                    self._spans.note_call(call.method_name, channel.replica)
            elif not await self._replicas.wait_for_replica():
                return _NO_REPLICA
        return await self._events.next()

    def _options(self) -> CallOptions:
        prefixes = self._affinity.prefixes
        prompt_hash = prefixes[-1] if prefixes else None
        delay_s = 0.0
        if self._replicas_lost and not self._has_output:
            # This request may be what killed the replica. It starts a little later than the
            # streams that were already running, so that they produce output and are not blamed.
            delay_s = _SUSPECT_REQUEST_DELAY_S
        return CallOptions(
            prompt_hash, self._affinity.adapter, delay_s, self._context.is_low_priority
        )

    def _note_progress(self, event: Any) -> None:
        self._too_late_to_refuse = True
        if not isinstance(event, Accepted | AudioAccepted):
            self._has_output = True
            self._lost_without_output = 0

    async def _recover_or_raise(self, failure: Failure) -> None:
        if failure == REPLICA_LOST:
            self._count_lost_replica()
        elif failure == REPLICA_UNFIT:
            pass  # That replica's channel takes no more calls, so the next try goes elsewhere.
        elif self._too_late_to_refuse and failure.code in ("overloaded", _NO_REPLICA.code):
            async with self._context.within_deadline():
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
