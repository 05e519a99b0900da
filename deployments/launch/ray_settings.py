"""The environment variables for a Ray that `rayloom serve` starts.

Ray reads its variables when it is imported, so this module must not import Ray.
"""

import os

from deployments.serve_variables import (
    GRPC_TRANSPORT,
    HIDE_CONTROLLER_NOTICE,
    KEEP_REPLACING,
    QUICK_PROXY_RESTART,
    SLOW_CLIENT_PROTECTION,
)

# Despite its name, this variable makes Ray listen on loopback on Linux too.
_LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}

_USAGE_STATS = "RAY_USAGE_STATS_ENABLED"
_REPORT_URL = "RAY_USAGE_STATS_REPORT_URL"
# Ray sends one usage report even when usage statistics are off. Nothing listens on the discard
# port, so a report that is sent there stays on this machine.
_NO_USAGE_REPORT = {_USAGE_STATS: "0", _REPORT_URL: "http://127.0.0.1:9/"}

SERVING = {
    **_NO_USAGE_REPORT,
    **SLOW_CLIENT_PROTECTION,
    **GRPC_TRANSPORT,
    **QUICK_PROXY_RESTART,
    **KEEP_REPLACING,
    **HIDE_CONTROLLER_NOTICE,
}
"""The variables that suit a cluster as well as one machine. The Dockerfile sets the same ones."""

UNWATCHED = {
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_SERVE_METRICS_EXPORT_INTERVAL_MS": "10000",
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.5",
}
"""The variables that save CPU for the models by cutting what only Ray's dashboard would show."""


def apply_ray_settings(ray_dashboard: bool) -> None:
    """Sets Ray's variables in this process, except those that the operator has exported."""
    defaults = _LOOPBACK_ONLY | SERVING
    if not ray_dashboard:
        defaults |= UNWATCHED
    if os.environ.get(_USAGE_STATS, "0") == "0":
        os.environ.update(_NO_USAGE_REPORT)
    else:
        # The operator wants Ray's reports to be sent.
        del defaults[_REPORT_URL]
    for name, value in defaults.items():
        os.environ.setdefault(name, value)
