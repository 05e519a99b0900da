"""/admin/models: list, add, change, load, unload and remove models."""

from collections.abc import Collection
from typing import Annotated, Any, ClassVar

from fastapi import Request, Response
from pydantic import Field, create_model

from deployments.config import MAX_REPLICAS, ModelConfig
from deployments.contracts.actors import AdminCalls
from deployments.contracts.calls import Call
from deployments.ingress.api.descriptor import Services
from deployments.ingress.http.body import read_body
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.path_names import PathName
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes
from deployments.validation import Count, PositiveCount, Section


class LoadModelBody(Section):
    """Settings that hold until the model is next loaded or unloaded."""

    min_replicas: Annotated[Count, Field(le=MAX_REPLICAS)] | None = None
    max_replicas: Annotated[PositiveCount, Field(le=MAX_REPLICAS)] | None = None
    max_generation_tokens: PositiveCount | None = None
    max_prompt_tokens: PositiveCount | None = None
    opens_thinking: bool = False

    def load_options(self) -> dict[str, Any]:
        """The fields of `LoadOptions` that the admin set."""
        return self.model_dump(exclude={"min_replicas", "max_replicas"}, exclude_defaults=True)


class _KeepsNulls(Section):
    null_clears: ClassVar[Collection[str]] = ModelConfig.model_fields


_ANY_VALUE: dict[str, Any] = dict.fromkeys(ModelConfig.model_fields, (Any, None))
# Control checks the values, as whether they fit depends on the rest of the model's entry.
ChangeModelBody = create_model(
    "ChangeModelBody",
    __base__=_KeepsNulls,
    __doc__="Any keys of a model's entry. A null restores the key's default.",
    **_ANY_VALUE,
)


def model_admin_routes(services: Services) -> Routes:
    control = services.control
    routes = Routes(prefix="/models")

    @routes.get("", access=Access.ADMIN, polled=True)
    async def list_model_states(http: Request) -> Response:
        call = Call(AdminCalls.list_models)
        models = await control.administer(RequestContext.of(http), call, changes=False)
        return json_response({"object": "list", "data": models})

    @routes.post("", access=Access.ADMIN, body=ModelConfig)
    async def add_model(http: Request) -> Response:
        config = await read_body(http, ModelConfig)
        call = Call(AdminCalls.add_model, config)
        status = await control.administer(RequestContext.of(http), call)
        return json_response({"status": status, "model": config.name})

    @routes.post("/{name:path}/load", access=Access.ADMIN, body=LoadModelBody, body_required=False)
    async def load_model(http: Request, name: PathName) -> Response:
        body = await read_body(http, LoadModelBody, required=False)
        options = body.load_options()
        call = Call(AdminCalls.load_model, name, body.min_replicas, body.max_replicas, options)
        await control.administer(RequestContext.of(http), call)
        return json_response({"status": "loaded", "model": name})

    @routes.post("/{name:path}/unload", access=Access.ADMIN)
    async def unload_model(http: Request, name: PathName) -> Response:
        call = Call(AdminCalls.unload_model, name)
        drained = await control.administer(RequestContext.of(http), call)
        return json_response({"status": "unloaded", "model": name, "drained": drained})

    @routes.patch("/{name:path}", access=Access.ADMIN, body=ChangeModelBody)
    async def change_model(http: Request, name: PathName) -> Response:
        body = await read_body(http, ChangeModelBody)
        call = Call(AdminCalls.change_model, name, body.model_dump(exclude_unset=True))
        version = await control.administer(RequestContext.of(http), call)
        return json_response({"status": "changed", "model": name, "version": version})

    @routes.delete("/{name:path}", access=Access.ADMIN)
    async def remove_model(http: Request, name: PathName) -> Response:
        call = Call(AdminCalls.remove_model, name)
        drained = await control.administer(RequestContext.of(http), call)
        return json_response({"status": "removed", "model": name, "drained": drained})

    return routes
