"""/admin/adapters: list, add and remove LoRA adapters."""

from fastapi import Request, Response

from deployments.config import AdapterConfig
from deployments.contracts.actors import AdminCalls
from deployments.contracts.calls import Call
from deployments.ingress.api.descriptor import Services
from deployments.ingress.http.body import read_body
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.path_names import PathName
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes
from deployments.validation import Name


class AddAdapterBody(AdapterConfig):
    """An adapter, and the name of the model that it adapts."""

    model: Name


def adapter_admin_routes(services: Services) -> Routes:
    control = services.control
    routes = Routes(prefix="/adapters")

    @routes.get("", access=Access.ADMIN, polled=True)
    async def list_adapters(http: Request) -> Response:
        call = Call(AdminCalls.list_adapters)
        adapters = await control.administer(RequestContext.of(http), call, changes=False)
        return json_response({"object": "list", "data": adapters})

    @routes.post("", access=Access.ADMIN, body=AddAdapterBody)
    async def add_adapter(http: Request) -> Response:
        body = await read_body(http, AddAdapterBody)
        config = AdapterConfig(name=body.name, source=body.source, revision=body.revision)
        call = Call(AdminCalls.add_adapter, body.model, config)
        return json_response(await control.administer(RequestContext.of(http), call))

    @routes.delete("/{name:path}", access=Access.ADMIN)
    async def remove_adapter(http: Request, name: PathName) -> Response:
        await control.administer(RequestContext.of(http), Call(AdminCalls.remove_adapter, name))
        return json_response({"status": "removed", "name": name})

    return routes
