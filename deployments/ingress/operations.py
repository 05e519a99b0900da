"""Routes for operators and their probes. None of them touches a model."""

from dataclasses import asdict

from fastapi import APIRouter, Response

from deployments.ingress.catalog import Catalog
from deployments.ingress.errors import json_response


def operation_routes(catalog: Catalog) -> APIRouter:
    router = APIRouter(tags=["Operations"])

    @router.get("/health")
    @router.head("/health", include_in_schema=False)
    async def health() -> Response:
        return json_response({"status": "ok"})

    @router.get("/ready")
    @router.head("/ready", include_in_schema=False)
    async def ready() -> Response:
        serving = [name for name, status in catalog.statuses.items() if status.state == "serving"]
        loading = any(status.state == "loading" for status in catalog.statuses.values())
        status = "ready" if serving else "loading" if loading else "failed"
        return json_response({"status": status, "models": serving}, 200 if serving else 503)

    @router.get("/admin/models")
    async def model_states() -> Response:
        data = [
            {"name": name, "state": status.state, "error": status.error, "replicas": list(map(asdict, status.replicas))}
            for name, status in catalog.statuses.items()
        ]
        return json_response({"object": "list", "data": data})

    return router
