"""What a call to a replica carries besides the request."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False)
class RoutingInfo:
    """The first argument of every call to a replica. The router, in the same process, reads and writes it."""

    ingress: str
    prefixes: list[bytes]
    suspects: dict[str, float] = field(default_factory=dict)
    """Replicas to avoid, each until a time on the monotonic clock."""
    delay_s: float = 0.0
    """How long the replica lets other requests go first."""
    replica: str | None = None
    tries: int = 0

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """All that the replica needs."""
        return RoutingInfo, (self.ingress, self.prefixes[-1:], {}, self.delay_s)
