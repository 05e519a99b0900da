"""What travels on a channel, which carries all the calls of one ingress to one model replica.

Every Serve call and every yield costs far more CPU than a token does. So a channel is a single
long-lived Ray generator that yields the events of many calls at once, and new calls go up to the
replica in batches too.

Batches are pickled before Serve gets them, as Serve's own pickler runs Python code for each object.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

HEARTBEAT_INTERVAL_S = 1.0
"""A channel yields at least this often, with or without events."""

END_OF_CALL = None
"""The event that follows a call's last real one."""


class CallOptions(NamedTuple):
    """What a replica is told about a call, besides the call itself."""

    prompt_hash: bytes | None = None
    """The hash of the whole prompt, which the replica passes on to the other ingresses."""
    adapter: str | None = None
    """The version of the LoRA adapter that the call needs."""
    delay_s: float = 0.0
    """How long the replica should wait before it starts the call."""
    is_low_priority: bool = False


class NewCall(NamedTuple):
    """A call on its way to a replica."""

    number: int
    """Counts up from 0 on each channel."""
    options: CallOptions
    pickled_call: bytes
    """A `Call` of `ServiceCalls`."""


class CallBatch(NamedTuple):
    """What an ingress sends up a channel."""

    started: list[NewCall]
    cancelled: list[int]


class EventBatch(NamedTuple):
    """What a replica yields on a channel."""

    events: list[tuple[int, Any]]
    """Each event comes after the number of its call."""
    is_working: bool
    """False while the replica can serve nothing, as when its engine is stuck."""
    other_calls: int
    """How many calls the replica is running for other ingresses."""
    other_low_priority_calls: int = 0
    """How many of `other_calls` have low priority."""


RoutingStats = dict[str, Any]
"""What a replica's `record_routing_stats` last returned."""


@dataclass(frozen=True)
class Destination:
    """The first argument of a call to a replica, which Serve shows to our router in the caller."""

    replica: str | None
    """The id of the replica. None sends the call nowhere, and serves only to reach the router."""
    watcher: Callable[[dict[str, RoutingStats]], None] | None = None
    """From now on, the router tells this function of the running replicas, from any thread."""

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """Leaves the watcher behind."""
        return Destination, (self.replica,)
