"""The code that runs in Serve's HTTP proxy, the only process that sees the clients' sockets.

It drops slow clients, declines upgrades, hands requests straight to an ingress, and runs a
watchdog. Serve loads it when RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH is
`deployments.proxy.middlewares`.
"""

import logging
import os

import ray
from starlette.middleware import Middleware
from starlette.types import ASGIApp

from deployments.ingress.direct.sockets import socket_folder
from deployments.proxy.direct import DirectMiddleware
from deployments.proxy.slow_clients import SlowClientMiddleware
from deployments.proxy.upgrades import decline_upgrades
from deployments.validation import ConfigError
from deployments.watchdog import start_watchdog

logger = logging.getLogger(__name__)

_TIMEOUT_VARIABLE = "RAYLOOM_CLIENT_TIMEOUT_S"
_DIRECT_VARIABLE = "RAYLOOM_DIRECT_PATH"
_SWITCH_VALUES = {"1": True, "true": True, "on": True, "0": False, "false": False, "off": False}


def middlewares() -> list[Middleware]:
    """Returns the middleware for Serve to add to its proxy. A request passes the last one first."""
    decline_upgrades()
    slow_clients = Middleware(SlowClientMiddleware, timeout_s=client_timeout_s())
    watchdog = Middleware(_with_watchdog)
    if not uses_direct_path():
        return [watchdog, slow_clients]
    return [Middleware(_with_direct_path), watchdog, slow_clients]


def client_timeout_s() -> int:
    """Reads from the environment how long a slow or silent client is waited for."""
    given = os.environ.get(_TIMEOUT_VARIABLE, "").strip() or "30"
    if not given.isdecimal() or not 1 <= int(given) <= 3600:
        raise ConfigError(
            f"{_TIMEOUT_VARIABLE} should be a whole number of seconds from 1 to 3600 "
            f"(got {given!r})"
        )
    return int(given)


def uses_direct_path() -> bool:
    """Reads from the environment whether the proxy hands requests straight to an ingress."""
    given = os.environ.get(_DIRECT_VARIABLE, "").strip() or "1"
    if given.lower() not in _SWITCH_VALUES:
        raise ConfigError(f"{_DIRECT_VARIABLE} should be 1 or 0 (got {given!r})")
    return _SWITCH_VALUES[given.lower()]


def _with_watchdog(app: ASGIApp) -> ASGIApp:
    """Adds nothing to a request's path. Serve calls this on the proxy's event loop."""
    start_watchdog("proxy")
    return app


def _with_direct_path(app: ASGIApp) -> ASGIApp:
    if not type(app).__module__.startswith("ray."):
        # The direct path would skip an operator's own middleware, which may check who is calling.
        logger.warning(
            "Requests go through Serve, which is slower, because other middleware is listed "
            "before that of deployments.proxy.middlewares."
        )
        return app
    middleware = DirectMiddleware(app, socket_folder(ray.get_runtime_context().get_node_id()))
    middleware.start()
    return middleware
