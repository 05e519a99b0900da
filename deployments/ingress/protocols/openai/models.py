"""GET /v1/models."""

from typing import Any

from fastapi import APIRouter, Response

from deployments.ingress.catalog import Catalog
from deployments.ingress.errors import json_response


def model_routes(catalog: Catalog) -> APIRouter:
    router = APIRouter(tags=["OpenAI"])

    def describe(name: str) -> dict[str, Any]:
        return {"id": name, "object": "model", "created": catalog.created, "owned_by": "rayloom"}

    @router.get("/v1/models")
    async def list_models() -> Response:
        usable = [name for name, status in catalog.statuses.items() if status.state != "failed"]
        return json_response({"object": "list", "data": list(map(describe, usable))})

    @router.get("/v1/models/{name:path}")
    async def retrieve_model(name: str) -> Response:
        return json_response(describe(catalog.resolve(name)))

    return router
