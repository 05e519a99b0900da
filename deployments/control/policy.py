"""The autoscaling policy of every model deployment.

Serve pickles this module by value and calls it inside its controller, up to ten times a second. So it imports
only Ray and the standard library, and it must neither block nor raise.
"""

import math
import threading
import time
from typing import Any

import ray
from ray.serve.config import AutoscalingContext

SHARED_STATE_NAME = "board"
SHARED_STATE_NAMESPACE = "rayloom"
_POLL_INTERVAL_S = 0.5


class IntentPolicy:
    """Follows load between the floor and the ceiling that Control has published."""

    def __init__(self, scale_down_after_s: float) -> None:
        self.bounds: tuple[int, int] | None = None
        self._scale_down_after_s = scale_down_after_s
        self._last_needed: dict[int, float] = {}
        self._shared_state: Any = None
        self._next_poll = 0.0

    def __call__(self, context: AutoscalingContext) -> tuple[int, dict[str, Any]]:
        now = time.monotonic()
        if now >= self._next_poll:
            self._next_poll = math.inf
            threading.Thread(
                target=self._poll, args=(context.app_name, context.deployment_name), daemon=True
            ).start()
        per_replica = context.config.target_ongoing_requests if context.config else 1
        return self.decide(
            context.target_num_replicas, context.total_num_requests / per_replica, now
        ), {}

    def decide(self, current: int, needed: float, now: float) -> int:
        """Goes up at once, and down to the most that was needed within `scale_down_after_s`."""
        if self.bounds is None:
            return current
        floor, ceiling = self.bounds
        if not self._last_needed:  # a restarted controller knows no history
            self._last_needed[current] = now
        self._last_needed[math.ceil(needed)] = now
        self._last_needed = {
            n: at for n, at in self._last_needed.items() if now - at <= self._scale_down_after_s
        }
        wanted = max(math.ceil(needed), min(current, max(self._last_needed)))
        return max(floor, min(wanted, ceiling))

    def _poll(self, app: str, deployment: str) -> None:
        try:
            self._shared_state = self._shared_state or ray.get_actor(
                SHARED_STATE_NAME, namespace=SHARED_STATE_NAMESPACE
            )
            self.bounds = ray.get(self._shared_state.bounds.remote(app, deployment), timeout=5)
        except Exception:
            self._shared_state = None
        finally:
            self._next_poll = time.monotonic() + _POLL_INTERVAL_S
