"""GET /v1/models."""

from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, Request, Response

from deployments.ingress.dispatch.catalog import Catalog, not_found
from deployments.ingress.dispatch.gates import Gate
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.request_context import RequestContext


def model_routes(
    catalog: Catalog, more: Callable[[Gate], dict[str, Any]] = lambda gate: {}
) -> APIRouter:
    router = APIRouter(tags=["OpenAI"])

    def usable(http: Request) -> dict[str, dict[str, Any]]:
        return {
            gate.name: {
                "id": gate.name,
                "object": "model",
                "created": gate.created,
                "owned_by": "rayloom",
            }
            | {"task": gate.status.task}
            | more(gate)
            for gate in catalog.usable(RequestContext.of(http).caller)
        }

    @router.get("/models")
    async def list_models(http: Request) -> Response:
        return json_response({"object": "list", "data": list(usable(http).values())})

    @router.get("/models/{name:path}")
    async def retrieve_model(http: Request, name: str) -> Response:
        if described := usable(http).get(name):
            return json_response(described)
        raise not_found(name)

    return router
