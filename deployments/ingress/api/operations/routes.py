"""Routes for probes and monitoring: /health, /ready, /metrics and /openapi.json."""

from dataclasses import dataclass
from typing import Any

from fastapi import Request, Response
from prometheus_client import Metric, generate_latest

from deployments.contracts.actors import AdminCalls
from deployments.contracts.calls import Call
from deployments.contracts.failures import RequestError, invalid
from deployments.ingress.access.auth import ADMIN_KEY_REQUIRED
from deployments.ingress.api.descriptor import Services
from deployments.ingress.api.operations.visible_metrics import visible_metrics
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes


@dataclass
class _FixedCollector:
    """Wraps the metrics that Control sent, as `generate_latest` formats only a collector."""

    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


def _family_object(family: Metric) -> dict[str, Any]:
    samples = [
        {"name": sample.name, "labels": sample.labels, "value": float(sample.value)}
        for sample in family.samples
    ]
    return {
        "name": family.name,
        "type": family.type,
        "help": family.documentation,
        "samples": samples,
    }


def operation_routes(services: Services) -> Routes:
    routes = Routes()

    @routes.get("/health", access=Access.PUBLIC, with_head=True, polled=True)
    async def health() -> Response:
        if services.config.health_generates and not await services.prober.engines_answer():
            return json_response({"status": "failing"}, status=503)
        return json_response({"status": "ok"})

    @routes.get("/ready", access=Access.PUBLIC, with_head=True, polled=True)
    async def ready(http: Request) -> Response:
        key = RequestContext.of(http).key
        # Anyone may learn whether the server is ready, but models' names need a key.
        gates = services.catalog.serving(key) if key else []
        readiness = "stopping" if services.drain.has_begun else services.catalog.readiness()
        status = 200 if readiness == "ready" else 503
        return json_response({"status": readiness, "models": [gate.name for gate in gates]}, status)

    metrics_access = Access.PUBLIC if services.config.public_metrics else Access.SCRAPE

    @routes.get("/metrics", access=metrics_access, polled=True)
    async def metrics(http: Request, format: str = "prometheus") -> Response:
        key = RequestContext.of(http).key
        if services.config.admin_metrics and not (key and (key.admin or key.scrapes_only)):
            raise RequestError(ADMIN_KEY_REQUIRED)
        format = format.lower()
        if format not in ("prometheus", "json"):
            raise invalid("format should be prometheus or json.", "format")
        await services.control.refresh(with_metrics=True)
        families = await services.control.ask_admin(Call(AdminCalls.metrics))
        families = visible_metrics(families, key)
        if format == "json":
            return json_response({"metrics": [_family_object(family) for family in families]})
        text = generate_latest(_FixedCollector(families))
        return Response(text, media_type="text/plain; version=0.0.4")

    @routes.get("/openapi.json", access=Access.KEY, with_head=True, documented=False)
    async def openapi(http: Request) -> Response:
        document = http.app.openapi()
        route_prefix = http.scope.get("root_path", "").rstrip("/")
        if route_prefix:
            document = document | {"servers": [{"url": route_prefix}]}
        return json_response(document)

    return routes
