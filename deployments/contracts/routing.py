"""What a call to a replica carries besides the request."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False)
class RoutingInfo:
    """The first argument of every call to a replica.

    Serve runs our router (ingress/dispatch/router.py) in the caller's process and shows it the
    call's arguments. So this one object carries facts to the router, and its choice back.
    """

    ingress: str
    """The id of the calling ingress, to which the replica sends its heartbeats."""
    prefixes: list[bytes]
    """Hashes of the prompt's prefixes, from the shortest to the whole prompt."""
    suspects: dict[str, float] = field(default_factory=dict)
    """Replicas to avoid, each until a time on the monotonic clock."""
    delay_s: float = 0.0
    """How long the replica should wait before it starts this call."""
    adapter: str | None = None
    """The version of the LoRA adapter that the call needs."""
    replica: str | None = None
    """The id of the replica that the router chose."""
    tries: int = 0
    """How often the router has been asked for a replica."""

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """Pickles only what the replica needs, which of the hashes is the whole prompt's."""
        return RoutingInfo, (self.ingress, self.prefixes[-1:], {}, self.delay_s, self.adapter)
