"""GET /admin/audit: who has changed what, or has tried to."""

import calendar
from datetime import date
from typing import Annotated

from fastapi import Request, Response
from pydantic import Field

from deployments.contracts.actors import AdminCalls
from deployments.contracts.audit import AuditFilter
from deployments.contracts.calls import Call
from deployments.ingress.api.descriptor import Services
from deployments.ingress.http.body import validate
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes
from deployments.validation import Section

_DAY_S = 86400
# PostgreSQL raises an error for a NUL.
_Text = Annotated[str, Field(min_length=1, max_length=256, pattern=r"^[^\x00]*$")]


class AuditQuery(Section):
    """The query parameters that pick a page, and narrow it. `start` and `end` are UTC days."""

    limit: Annotated[int, Field(ge=1, le=1000)] = 100
    after: Annotated[str, Field(pattern=r"^audit_[0-9a-f]{24}$")] | None = None
    key_id: _Text | None = None
    action: _Text | None = None
    target: _Text | None = None
    status: Annotated[int, Field(ge=100, le=599)] | None = None
    start: date | None = None
    end: date | None = None

    def to_filter(self) -> AuditFilter:
        since = calendar.timegm(self.start.timetuple()) if self.start else None
        until = calendar.timegm(self.end.timetuple()) + _DAY_S if self.end else None
        return AuditFilter(**self.model_dump(exclude={"start", "end"}), since=since, until=until)


def audit_routes(services: Services) -> Routes:
    routes = Routes()

    @routes.get("/audit", access=Access.ADMIN, query=AuditQuery)
    async def list_audit_entries(http: Request) -> Response:
        query = validate(dict(http.query_params), AuditQuery)
        await services.audit.flush()
        call = Call(AdminCalls.list_audit_entries, query.to_filter())
        context = RequestContext.of(http)
        entries, has_more = await services.control.administer(context, call, changes=False)
        last_id = entries[-1]["id"] if entries else None
        page = {"object": "list", "data": entries, "has_more": has_more, "last_id": last_id}
        return json_response(page)

    return routes
