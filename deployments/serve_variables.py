"""The environment variables that give Ray Serve's proxy our middleware, and make Serve use gRPC.

Serve reads these variables when it is imported, so each of its processes must start with them:

- `rayloom serve` and the Docker image export them before Ray starts.
- Under a bare `serve run`, app.py gives them to every deployment.
- Serve starts its HTTP proxy before it imports the application, so under a bare `serve run` the
  proxy gets them only from the `controller_options` of the config file. If the file has none,
  Rayloom logs what to export.

This module imports no Ray, as `rayloom serve` uses it before Ray may be imported.
"""

from collections.abc import Mapping
from typing import Any

PROXY_CALLBACK = "RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH"
_USE_GRPC = "RAY_SERVE_USE_GRPC_BY_DEFAULT"
_PROXY_USES_GRPC = "RAY_SERVE_PROXY_USE_GRPC"
_GRPC_MESSAGE_LIMIT = "RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH"
_NO_GRPC_PROXY = "no_grpc_proxy"

SLOW_CLIENT_PROTECTION = {PROXY_CALLBACK: "deployments.proxy.middlewares"}
"""Makes Serve's proxy load `deployments.proxy`: it drops slow clients, and has the direct path."""

GRPC_TRANSPORT = {
    _USE_GRPC: "1",
    # gRPC's default limit of 4 MB is less than a request or a reply may be.
    _GRPC_MESSAGE_LIMIT: str(2**31 - 1),
    # gRPC would send its calls to the cluster's own IP addresses through any `https_proxy`.
    _NO_GRPC_PROXY: "0.0.0.0/0,::/0",
}
"""Makes Serve's processes call each other by gRPC, which halves a streamed chunk's CPU cost."""

ONE_EVENT_LOOP = {
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
}
"""Spares each call and each yield its hops between threads. It suits code that never blocks."""

QUICK_PROXY_RESTART = {"RAY_SERVE_PROXY_HEALTH_CHECK_PERIOD_S": "0.5"}
"""Serve replaces a dead proxy after three health checks, which are 10 seconds apart by default."""

KEEP_REPLACING = {"RAY_SERVE_STOP_FAILED_ROLLING_UPDATES": "0"}
"""Otherwise Serve starts no more ingresses once three have died while an old one still drains."""

# Two filters, of which the later wins. `module:` shows Ray's deprecation notices, which Ray stops
# showing once PYTHONWARNINGS is set. `ignore:` hides the one from ray.runtime_context, which
# Serve's own controller causes as it starts.
_WARNING_FILTERS = (
    "module:This API is deprecated,ignore:This API is deprecated::ray.runtime_context"
)
HIDE_CONTROLLER_NOTICE = {"PYTHONWARNINGS": _WARNING_FILTERS}

IN_CONFIG_FILE = {
    PROXY_CALLBACK: SLOW_CLIENT_PROTECTION[PROXY_CALLBACK],
    # Ray fills in ${NAME} from the environment. Unset, this gives 1: use gRPC. If an operator
    # exports the variable, it gives 10 or 11, which the proxy ignores in favour of that variable.
    _PROXY_USES_GRPC: "1${RAY_SERVE_USE_GRPC_BY_DEFAULT}",
    _GRPC_MESSAGE_LIMIT: GRPC_TRANSPORT[_GRPC_MESSAGE_LIMIT],
    _NO_GRPC_PROXY: GRPC_TRANSPORT[_NO_GRPC_PROXY],
    **QUICK_PROXY_RESTART,
    **KEEP_REPLACING,
    "PYTHONWARNINGS": _WARNING_FILTERS + ",${PYTHONWARNINGS}",
}
"""The variables under `controller_options` in serve_config.yaml and in `rayloom init`'s file."""


def with_variables(
    runtime_env: Mapping[str, Any], variables: Mapping[str, str], environ: Mapping[str, str]
) -> dict[str, Any]:
    """Returns a Ray runtime environment with each of the variables that `environ` lacks added."""
    unset = _unset(variables, environ)
    if not unset:
        return dict(runtime_env)
    return {**runtime_env, "env_vars": unset | runtime_env.get("env_vars", {})}


def without_trace_variables(runtime_env: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a Ray runtime environment as it would be had no OTEL_* variable been set in it."""
    rest = dict(runtime_env)
    variables = rest.pop("env_vars", {})
    kept = {name: value for name, value in variables.items() if not name.startswith("OTEL_")}
    if kept:
        rest["env_vars"] = kept
    return rest


def has_plain_proxy(environ: Mapping[str, str]) -> bool:
    """Tells whether requests pass Serve's own proxy, and that may lack Rayloom's middleware."""
    if environ.get("RAY_SERVE_ENABLE_HA_PROXY") == "1":
        return False
    return environ.get(PROXY_CALLBACK) != SLOW_CLIENT_PROTECTION[PROXY_CALLBACK]


def describe_proxy_gaps(environ: Mapping[str, str]) -> str | None:
    """Returns a log line on what a proxy started with `environ` lacks, and what to export for it.

    A variable that is set, to whatever value, is the operator's choice and is not mentioned.
    """
    gaps = []
    exports = _unset(SLOW_CLIENT_PROTECTION, environ)
    if exports:
        gaps.append("does not drop clients that stop reading")
        gaps.append("does not use the far faster direct path")
    grpc_choice = _proxy_uses_grpc(environ)
    if grpc_choice is None:
        gaps.append("does not use the faster gRPC transport")
        exports |= _unset(GRPC_TRANSPORT, environ)
    elif grpc_choice and _GRPC_MESSAGE_LIMIT not in environ:
        gaps.append("fails on replies above 4 MB")
        exports[_GRPC_MESSAGE_LIMIT] = GRPC_TRANSPORT[_GRPC_MESSAGE_LIMIT]
    if not gaps:
        return None
    assignments = " ".join(f"{name}={value}" for name, value in exports.items())
    return (
        f"Serve's HTTP proxy {' and '.join(gaps)}. "
        f"To change that, run this on every node before Ray starts: export {assignments}"
    )


def _proxy_uses_grpc(environ: Mapping[str, str]) -> bool | None:
    """Reads the operator's choice of transport as Serve's proxy does. None means no choice."""
    if environ.get(_PROXY_USES_GRPC) in ("0", "1"):
        return environ[_PROXY_USES_GRPC] == "1"
    if _USE_GRPC in environ:
        return environ[_USE_GRPC] == "1"
    return None


def _unset(variables: Mapping[str, str], environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if name not in environ}
