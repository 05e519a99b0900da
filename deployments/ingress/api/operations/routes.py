"""Routes for probes and monitoring."""

from dataclasses import dataclass

from fastapi import Request, Response
from prometheus_client import Metric, generate_latest

from deployments.contracts.actors import AdminCalls
from deployments.contracts.calls import Call
from deployments.contracts.failures import invalid
from deployments.ingress.api.descriptor import Services
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes


@dataclass
class _Collected:
    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


def operation_routes(services: Services) -> Routes:
    catalog = services.catalog
    control = services.control
    prober = services.prober
    routes = Routes()

    @routes.get("/health", access=Access.PUBLIC, with_head=True, polled=True)
    async def health(http: Request) -> Response:
        if RequestContext.of(http).config.health_generates and not await prober.engines_answer():
            return json_response({"status": "failing"}, 503)
        return json_response({"status": "ok"})

    @routes.get("/ready", access=Access.PUBLIC, with_head=True, polled=True)
    async def ready(http: Request) -> Response:
        key, status = RequestContext.of(http).key, catalog.readiness()
        serving = [gate.name for gate in catalog.serving(key)] if key else []
        return json_response(
            {"status": status, "models": serving}, 200 if status == "ready" else 503
        )

    metrics_access = Access.PUBLIC if services.config.public_metrics else Access.KEY

    @routes.get("/metrics", access=metrics_access, polled=True)
    async def metrics(format: str = "prometheus") -> Response:
        if format.lower() not in ("prometheus", "json"):
            raise invalid("format should be prometheus or json.", "format")
        await control.refresh(with_metrics=True)
        families = await control.ask_admin(Call(AdminCalls.metrics))
        if format.lower() == "prometheus":
            return Response(
                generate_latest(_Collected(families)), media_type="text/plain; version=0.0.4"
            )
        described = [
            {
                "name": family.name,
                "type": family.type,
                "help": family.documentation,
                "samples": [
                    {"name": s.name, "labels": s.labels, "value": float(s.value)}
                    for s in family.samples
                ],
            }
            for family in families
        ]
        return json_response({"metrics": described})

    @routes.get("/openapi.json", access=Access.KEY, with_head=True, documented=False)
    async def openapi(http: Request) -> Response:
        document = http.app.openapi()
        route_prefix = http.scope.get("root_path", "").rstrip("/")
        if route_prefix:
            document = document | {"servers": [{"url": route_prefix}]}
        return json_response(document)

    return routes
