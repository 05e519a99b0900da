"""GET /v1/models and /v1/models/{name}."""

from collections.abc import Callable
from typing import Any

from fastapi import Request, Response

from deployments.ingress.api.descriptor import Services
from deployments.ingress.dispatch.catalog import NamedModel
from deployments.ingress.dispatch.gates import not_found
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.path_names import PathName
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes


def model_object(model: NamedModel) -> dict[str, Any]:
    """OpenAI's model object, with what the model can do and an adapter's base added."""
    status = model.gate.status
    return {
        "id": model.name,
        "object": "model",
        "created": model.gate.created,
        "owned_by": "rayloom",
        "task": status.task,
        "takes_images": status.takes_images,
        "max_model_len": status.max_context or None,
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
    async def retrieve_model(http: Request, name: PathName) -> Response:
        for model in services.catalog.usable(RequestContext.of(http).caller):
            if model.name == name:
                return json_response(describe(model))
        raise not_found(name)

    return routes
