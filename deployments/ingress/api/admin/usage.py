"""GET /admin/usage: the requests and tokens of each key, by model and day."""

from datetime import date

from fastapi import Request, Response

from deployments.config import Name, Section
from deployments.contracts.actors import AdminCalls
from deployments.contracts.calls import Call
from deployments.ingress.api.descriptor import Services
from deployments.ingress.http.body import validate
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes


class UsageQuery(Section):
    """The query parameters that narrow the usage to a key, a model or a range of days."""

    key_id: Name | None = None
    model: Name | None = None
    start: date = date.min
    end: date = date.max


def usage_routes(services: Services) -> Routes:
    routes = Routes()

    @routes.get("/usage", access=Access.ADMIN, query=UsageQuery)
    async def usage(http: Request) -> Response:
        query = validate(dict(http.query_params), UsageQuery)
        first_day = query.start.isoformat()
        last_day = query.end.isoformat()
        call = Call(AdminCalls.usage, query.key_id, query.model, first_day, last_day)
        rows = await services.control.administer(RequestContext.of(http), call, changes=False)
        return json_response({"object": "list", "data": rows})

    return routes
