"""The ingress's autoscaling policy.

Serve pickles this module by value and runs it in its controller, so it imports only Ray.
"""

from typing import Any

from ray.serve.config import AutoscalingContext

REQUESTS_STAT = "requests"


def scale_by_requests(context: AutoscalingContext) -> tuple[float, dict[str, Any]]:
    """Serve's own rule, but on the ingresses' counts, since Serve does not see direct requests.

    Serve applies the bounds and the delays to the number that this returns.
    """
    counts = (context.aggregated_metrics or {}).get(REQUESTS_STAT)
    if not counts or context.config is None:
        # Nothing has been reported yet, as after a restart of Serve's controller.
        return context.target_num_replicas, {}
    requests = sum(counts.values()) + context.total_queued_requests
    return requests / context.config.get_target_ongoing_requests(), {}
