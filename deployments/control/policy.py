"""The autoscaling policy of every model deployment.

Serve pickles this module by value and calls the policy inside its controller, up to ten times a
second. So the module imports only Ray and the standard library, and the policy must neither block
nor raise.
"""

import math
import threading
import time
from typing import Any

import ray
from ray.serve.config import AutoscalingContext

SHARED_STATE_NAME = "shared_state"
SHARED_STATE_NAMESPACE = "rayloom"
# The same as in contracts/reports.py, which this module may not import.
REQUESTS_METRIC = "requests"
_POLL_INTERVAL_S = 0.5
_POLL_TIMEOUT_S = 5


class IntentPolicy:
    """Sets a model's replica count by its load, within the bounds that Control has published."""

    def __init__(self, scale_down_after_s: float) -> None:
        self.bounds: tuple[int, int] | None = None
        """The lowest and the highest replica count allowed. None until Control publishes them."""
        self._scale_down_after_s = scale_down_after_s
        # For each replica count that the load has recently called for, when it last did.
        self._last_needed: dict[int, float] = {}
        self._shared_state: Any = None
        self._next_poll = 0.0

    def __call__(self, context: AutoscalingContext) -> tuple[int, dict[str, Any]]:
        """Returns the replica count, and the state for Serve to keep, of which there is none."""
        now = time.monotonic()
        if now >= self._next_poll:
            # No other poll starts until this one has ended and set the time of the next.
            self._next_poll = math.inf
            deployment = (context.app_name, context.deployment_name)
            threading.Thread(target=self._poll_bounds, args=deployment, daemon=True).start()
        requests_per_replica = context.config.target_ongoing_requests if context.config else 1
        # Serve's own count is of channels. Each replica reports the requests that they carry.
        requests = (context.aggregated_metrics or {}).get(REQUESTS_METRIC, {})
        needed = sum(requests.values()) / requests_per_replica
        return self.decide(context.target_num_replicas, needed, now), {}

    def decide(self, current: int, needed: float, now: float) -> int:
        """Scales up at once, and down to the most that was needed within `scale_down_after_s`."""
        if self.bounds is None:
            return current
        if not self._last_needed:
            # After Serve's controller restarts, the policy has no history. Assuming that the
            # current replicas were needed keeps it from scaling down at once.
            self._last_needed[current] = now
        needed_now = math.ceil(needed)
        self._last_needed[needed_now] = now
        self._last_needed = {
            count: needed_at
            for count, needed_at in self._last_needed.items()
            if now - needed_at <= self._scale_down_after_s
        }
        worth_keeping = min(current, max(self._last_needed))
        wanted = max(needed_now, worth_keeping)
        lowest, highest = self.bounds
        return max(lowest, min(wanted, highest))

    def _poll_bounds(self, app: str, deployment: str) -> None:
        """Fetches the bounds from the shared state actor. On any error the last bounds stay."""
        try:
            if self._shared_state is None:
                self._shared_state = ray.get_actor(
                    SHARED_STATE_NAME, namespace=SHARED_STATE_NAMESPACE
                )
            answer = self._shared_state.bounds.remote(app, deployment)
            self.bounds = ray.get(answer, timeout=_POLL_TIMEOUT_S)
        except Exception:
            self._shared_state = None
        finally:
            self._next_poll = time.monotonic() + _POLL_INTERVAL_S
