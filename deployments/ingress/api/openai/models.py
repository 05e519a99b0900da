"""GET /v1/models and /v1/models/{name}."""

from collections.abc import Callable
from typing import Any

from fastapi import Request, Response

from deployments.ingress.api.descriptor import Services
from deployments.ingress.dispatch.catalog import not_found
from deployments.ingress.dispatch.gates import Gate
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes


def model_object(gate: Gate) -> dict[str, Any]:
    """OpenAI's model object, with the model's task added."""
    return {
        "id": gate.name,
        "object": "model",
        "created": gate.created,
        "owned_by": "rayloom",
        "task": gate.status.task,
    }


def model_routes(
    services: Services, describe: Callable[[Gate], dict[str, Any]] = model_object
) -> Routes:
    """Another protocol can pass `describe` to serve these routes with more fields."""
    routes = Routes()

    @routes.get("/models", access=Access.KEY)
    async def list_models(http: Request) -> Response:
        gates = services.catalog.usable(RequestContext.of(http).caller)
        return json_response({"object": "list", "data": [describe(gate) for gate in gates]})

    @routes.get("/models/{name:path}", access=Access.KEY)
    async def retrieve_model(http: Request, name: str) -> Response:
        for gate in services.catalog.usable(RequestContext.of(http).caller):
            if gate.name == name:
                return json_response(describe(gate))
        raise not_found(name)

    return routes
