"""GET /v1/key: who the caller is. It needs neither Control nor the database."""

from fastapi import Request, Response

from deployments.ingress.api.descriptor import Services
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes


def own_key_routes(services: Services) -> Routes:
    routes = Routes()

    @routes.get("/key", access=Access.KEY)
    async def own_key(http: Request) -> Response:
        key = RequestContext.of(http).caller
        described = {
            "id": key.id,
            "name": key.name,
            "admin": key.admin,
            "expires_at": key.expires_at,
        }
        return json_response(described)

    return routes
