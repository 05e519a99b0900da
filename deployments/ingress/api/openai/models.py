"""GET /v1/models and /v1/models/{name}."""

from collections.abc import Callable
from typing import Any

from fastapi import Request, Response

from deployments.ingress.api.descriptor import Services
from deployments.ingress.dispatch.catalog import NamedModel
from deployments.ingress.dispatch.gates import not_found
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes


def model_object(model: NamedModel) -> dict[str, Any]:
    """OpenAI's model object, with the model's task and an adapter's base added."""
    return {
        "id": model.name,
        "object": "model",
        "created": model.gate.created,
        "owned_by": "rayloom",
        "task": model.gate.status.task,
        "parent": model.parent,
    }


def model_routes(
    services: Services, describe: Callable[[NamedModel], dict[str, Any]] = model_object
) -> Routes:
    """Another protocol can pass `describe` to serve these routes with more fields."""
    routes = Routes()

    @routes.get("/models", access=Access.KEY)
    async def list_models(http: Request) -> Response:
        models = services.catalog.usable(RequestContext.of(http).caller)
        return json_response({"object": "list", "data": [describe(model) for model in models]})

    @routes.get("/models/{name:path}", access=Access.KEY)
    async def retrieve_model(http: Request, name: str) -> Response:
        for model in services.catalog.usable(RequestContext.of(http).caller):
            if model.name == name:
                return json_response(describe(model))
        raise not_found(name)

    return routes
