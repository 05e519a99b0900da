"""The spans of a call's time in replicas: queue, prefill, decode, and any failover between them.

They are worked out from when events arrive, and from two durations in a replica's first delta. So
they need no clock but the ingress's, and nothing from a replica after its death.
"""

import time
from typing import Any

from deployments.contracts.events import Accepted, Delta, PromptLogprobs
from deployments.contracts.failures import REPLICA_LOST, Failure
from deployments.contracts.speech import AudioAccepted, TranscriptPart
from deployments.ingress.tracing.spans import Span, error_type_of

_QUEUE = "queue replica"
_PREFILL = "prefill"
_DECODE = "decode"
_FAILOVER = "failover"


class ReplicaSpans:
    """The call is in one phase at a time. A phase becomes a span when the next one begins."""

    def __init__(self, parent: Span) -> None:
        self._parent = parent
        self._phase: str | None = _QUEUE
        self._phase_began_ns = time.time_ns()
        self._replica: str | None = None
        self._accepted_ns = self._phase_began_ns
        self._last_deltas_ns = self._phase_began_ns
        self._tokens = 0
        """How many tokens the present replica has sent."""
        self._has_finished = False
        """Whether every choice in the latest event ended with it."""
        self._error_type: str | None = None

    def note_call(self, method_name: str, replica: str) -> None:
        """The call goes to a replica. If one turned it away before, its wait simply goes on."""
        self._error_type = None
        if self._phase in (_FAILOVER, _DECODE):
            self._begin(_QUEUE, time.time_ns())
        if method_name != "generate":
            # Other calls tell nothing of their phases, so one span covers them all.
            self._phase = method_name
        self._replica = replica
        self._tokens = 0

    def note_event(self, event: Any) -> None:
        now_ns = time.time_ns()
        if isinstance(event, list):
            self._note_deltas(event, now_ns)
        elif isinstance(event, Accepted):
            self._accepted_ns = now_ns
        elif isinstance(event, Failure):
            self._note_failure(event, now_ns)
        elif not isinstance(event, PromptLogprobs | AudioAccepted | TranscriptPart):
            self.end()  # It is the call's one result.

    def end(self) -> None:
        """Does nothing the second time."""
        self._begin(None, self._last_deltas_ns if self._has_finished else time.time_ns())

    def _note_deltas(self, deltas: list[Delta], now_ns: int) -> None:
        if self._phase == _QUEUE:
            self._note_first_delta(deltas[0], now_ns)
        self._last_deltas_ns = now_ns
        self._tokens += sum(len(delta.token_ids) for delta in deltas)
        self._has_finished = all(delta.finish_reason for delta in deltas)

    def _note_first_delta(self, delta: Delta, now_ns: int) -> None:
        """The delta may have been held back, so its arrival is not when the prefill ended."""
        if delta.queue_and_prefill_s:
            queue_ns, prefill_ns = (round(1e9 * each) for each in delta.queue_and_prefill_s)
            ended_ns = min(self._accepted_ns + queue_ns + prefill_ns, now_ns)
            began_ns = max(ended_ns - prefill_ns, self._phase_began_ns)
        else:  # The replica is of an earlier release.
            began_ns = self._accepted_ns
            ended_ns = now_ns
        self._begin(_PREFILL, began_ns)
        self._begin(_DECODE, ended_ns)

    def _note_failure(self, failure: Failure, now_ns: int) -> None:
        self._error_type = error_type_of(failure)
        self._has_finished = False
        if failure == REPLICA_LOST:
            # The time that it took to notice a frozen replica is part of what the failover cost.
            self._begin(_FAILOVER, self._last_deltas_ns if self._phase == _DECODE else now_ns)

    def _begin(self, phase: str | None, at_ns: int) -> None:
        if self._phase:
            span = self._parent.child(self._phase, start_ns=self._phase_began_ns)
            span.set({"rayloom.replica.id": self._replica})
            if self._phase == _DECODE:
                span.set({"rayloom.output_tokens": self._tokens})
            span.end(self._error_type, at_ns)
        self._phase = phase
        self._phase_began_ns = at_ns
