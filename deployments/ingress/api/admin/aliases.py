"""/admin/aliases: list, set and remove aliases."""

from fastapi import Request, Response

from deployments.config import AliasConfig
from deployments.contracts.actors import AdminCalls
from deployments.contracts.calls import Call
from deployments.ingress.api.descriptor import Services
from deployments.ingress.http.body import read_body
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.path_names import PathName
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes


def alias_admin_routes(services: Services) -> Routes:
    control = services.control
    routes = Routes(prefix="/aliases")

    @routes.get("", access=Access.ADMIN, polled=True)
    async def list_aliases(http: Request) -> Response:
        call = Call(AdminCalls.list_aliases)
        aliases = await control.administer(RequestContext.of(http), call, changes=False)
        return json_response({"object": "list", "data": aliases})

    @routes.post("", access=Access.ADMIN, body=AliasConfig)
    async def set_alias(http: Request) -> Response:
        call = Call(AdminCalls.set_alias, await read_body(http, AliasConfig))
        return json_response(await control.administer(RequestContext.of(http), call))

    @routes.delete("/{name:path}", access=Access.ADMIN)
    async def remove_alias(http: Request, name: PathName) -> Response:
        await control.administer(RequestContext.of(http), Call(AdminCalls.remove_alias, name))
        return json_response({"status": "removed", "name": name})

    return routes
