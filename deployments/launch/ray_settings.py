"""The environment for a Ray that Rayloom starts itself. Ray reads it on import, so this imports no Ray."""

import os

# Despite its name, this makes Ray use loopback on Linux too.
_OWN_MACHINE = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
# For a cluster too, so the image sets the same.
SERVING = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": "deployments.proxy.middlewares",
    "RAY_SERVE_USE_GRPC_BY_DEFAULT": "1",  # halves what a streamed chunk costs
    "RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH": str(
        2**31 - 1
    ),  # the default is less than a request may be
}
# These leave more of the cores to the models. Only Ray's dashboard would show what they switch off.
UNWATCHED = {
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_SERVE_METRICS_EXPORT_INTERVAL_MS": "10000",
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.5",
}


def apply_ray_settings(ray_dashboard: bool) -> None:
    """A variable that the user has set stays as it is."""
    for name, value in (_OWN_MACHINE | SERVING | ({} if ray_dashboard else UNWATCHED)).items():
        os.environ.setdefault(name, value)
    if os.environ["RAY_USAGE_STATS_ENABLED"] == "0":  # Ray sends one report even then
        os.environ["RAY_USAGE_STATS_REPORT_URL"] = "http://127.0.0.1:9/"
