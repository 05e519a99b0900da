"""Routes for probes and monitoring."""

from dataclasses import dataclass

from fastapi import APIRouter, Request, Response
from prometheus_client import Metric, generate_latest

from deployments.contracts.actors import AdminCalls
from deployments.contracts.calls import Call
from deployments.contracts.failures import invalid
from deployments.ingress.cluster.client import ControlClient
from deployments.ingress.dispatch.catalog import Catalog
from deployments.ingress.dispatch.probe import Prober
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.request_context import RequestContext


@dataclass
class _Collected:
    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


def operation_routes(catalog: Catalog, control: ControlClient, prober: Prober) -> APIRouter:
    router = APIRouter(tags=["Operations"])

    @router.get("/health")
    @router.head("/health", include_in_schema=False)
    async def health(http: Request) -> Response:
        if RequestContext.of(http).config.health_generates and not await prober.engines_answer():
            return json_response({"status": "failing"}, 503)
        return json_response({"status": "ok"})

    @router.get("/ready")
    @router.head("/ready", include_in_schema=False)
    async def ready(http: Request) -> Response:
        key, status = RequestContext.of(http).key, catalog.readiness()
        serving = [gate.name for gate in catalog.serving(key)] if key else []
        return json_response(
            {"status": status, "models": serving}, 200 if status == "ready" else 503
        )

    @router.get("/metrics")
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

    return router
