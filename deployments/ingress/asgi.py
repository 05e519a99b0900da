"""Assembles the FastAPI app from the protocols and the middleware."""

from collections.abc import Iterable
from importlib.metadata import version

from fastapi import FastAPI
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware

from deployments.ingress.access.auth import Authenticator
from deployments.ingress.api.descriptor import Services, WireProtocol
from deployments.ingress.http.route_table import METHODS, RouteTable
from deployments.ingress.metrics import IngressMetrics
from deployments.ingress.middleware.access_check import AccessCheckMiddleware
from deployments.ingress.middleware.audit import AuditMiddleware
from deployments.ingress.middleware.context import ContextMiddleware
from deployments.ingress.middleware.drain import DrainMiddleware
from deployments.ingress.middleware.observe import ObserveMiddleware
from deployments.ingress.middleware.shortcut import ShortcutMiddleware
from deployments.ingress.tracing.spans import NO_TRACER, Tracer

# A browser hides a reply's headers from another origin's scripts unless they are listed.
_EXPOSED_HEADERS = [
    "retry-after",
    "x-request-id",
    "x-ratelimit-limit-requests",
    "x-ratelimit-limit-tokens",
    "x-ratelimit-remaining-requests",
    "x-ratelimit-remaining-tokens",
    "x-ratelimit-reset-requests",
    "x-ratelimit-reset-tokens",
]


def build_asgi_app(
    protocols: Iterable[WireProtocol],
    services: Services,
    metrics: IngressMetrics,
    tracer: Tracer = NO_TRACER,
) -> FastAPI:
    config = services.config
    # FastAPI's own documentation routes are off. They would have no access level, and /docs loads
    # its scripts from another site. api/operations serves /openapi.json instead.
    app = FastAPI(
        title="Rayloom",
        version=version("rayloom"),
        openapi_url=None,
        redirect_slashes=False,
        # FastAPI's own telemetry would repeat our spans, and export URLs and errors' messages.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    table = RouteTable(app)
    for protocol in protocols:
        for route in protocol.routes(services):
            table.add(route, protocol.name, protocol.error_form)
    # A request passes these from top to bottom. CORS comes before the access check, so that a
    # browser's preflight needs no key and a 401 carries the CORS headers.
    app.user_middleware = [
        Middleware(ContextMiddleware, config=config, routes=table),
        Middleware(ObserveMiddleware, config=config, metrics=metrics, tracer=tracer),
        Middleware(
            CORSMiddleware,
            allow_origins=config.cors_origins,
            allow_methods=METHODS,
            allow_headers=["*"],
            expose_headers=_EXPOSED_HEADERS,
        ),
        Middleware(AuditMiddleware, outbox=services.audit),
        Middleware(AccessCheckMiddleware, authenticator=Authenticator(config, services.control)),
        Middleware(DrainMiddleware, drain=services.drain),
        Middleware(ShortcutMiddleware),
    ]
    return app
