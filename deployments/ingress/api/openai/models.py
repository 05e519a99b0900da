"""GET /v1/models."""

from collections.abc import Callable
from typing import Any

from fastapi import Request, Response

from deployments.ingress.api.descriptor import Services
from deployments.ingress.dispatch.catalog import not_found
from deployments.ingress.dispatch.gates import Gate
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes


def model_routes(
    services: Services, more: Callable[[Gate], dict[str, Any]] = lambda gate: {}
) -> Routes:
    catalog = services.catalog
    routes = Routes()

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

    @routes.get("/models", access=Access.KEY)
    async def list_models(http: Request) -> Response:
        return json_response({"object": "list", "data": list(usable(http).values())})

    @routes.get("/models/{name:path}", access=Access.KEY)
    async def retrieve_model(http: Request, name: str) -> Response:
        if described := usable(http).get(name):
            return json_response(described)
        raise not_found(name)

    return routes
