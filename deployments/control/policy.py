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

SHARED_STATE_NAME = "control_state"
SHARED_STATE_NAMESPACE = "rayloom"
# The same as in contracts/reports.py, which this module may not import.
REQUESTS_METRIC = "requests"
LONGEST_POLL_S = 5
_PAUSE_AFTER_ERROR_S = 0.5

Scaling = tuple[int, int, float, float]
"""The lowest and highest replica count, `target_ongoing_requests` and `scale_down_after_s`.

It is a plain tuple because Serve's controller may be unable to import a class of Rayloom's.
"""
NO_REPLICAS: Scaling = (0, 0, 1, 0)


class IntentPolicy:
    """Sets a model's replica count by its load, within the bounds that Control has published."""

    def __init__(self) -> None:
        self.scaling: Scaling | None = None
        """None until Control publishes it."""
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
            threading.Thread(target=self._poll, args=deployment, daemon=True).start()
        # Serve's own count is of channels. Each replica reports the requests that they carry.
        requests = (context.aggregated_metrics or {}).get(REQUESTS_METRIC, {})
        return self.decide(context.target_num_replicas, sum(requests.values()), now), {}

    def decide(self, current: int, requests: float, now: float) -> int:
        """Scales up at once, and down to the most that was needed within `scale_down_after_s`."""
        scaling = self.scaling
        if scaling is None:
            return current
        lowest, highest, requests_per_replica, scale_down_after_s = scaling
        if not self._last_needed:
            # After Serve's controller restarts, the policy has no history. Assuming that the
            # current replicas were needed keeps it from scaling down at once.
            self._last_needed[current] = now
        needed_now = math.ceil(requests / requests_per_replica)
        self._last_needed[needed_now] = now
        self._last_needed = {
            count: needed_at
            for count, needed_at in self._last_needed.items()
            if now - needed_at <= scale_down_after_s
        }
        worth_keeping = min(current, max(self._last_needed))
        wanted = max(needed_now, worth_keeping)
        return max(lowest, min(wanted, highest))

    def _poll(self, app: str, deployment: str) -> None:
        """Waits a while for the scaling to change. On any error the last scaling stays."""
        try:
            if self._shared_state is None:
                self._shared_state = ray.get_actor(
                    SHARED_STATE_NAME, namespace=SHARED_STATE_NAMESPACE
                )
            answer = self._shared_state.next_scaling.remote((app, deployment), self.scaling)
            self.scaling = ray.get(answer, timeout=2 * LONGEST_POLL_S)
            self._next_poll = 0.0
        except Exception:
            self._shared_state = None
            self._next_poll = time.monotonic() + _PAUSE_AFTER_ERROR_S
