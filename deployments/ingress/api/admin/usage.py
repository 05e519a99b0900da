"""Usage reports: GET /admin/usage for all keys, and GET /v1/usage for the caller's own."""

import asyncio
from collections.abc import AsyncIterator
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, Literal, TypeVar
from weakref import WeakValueDictionary

from fastapi import Request, Response
from pydantic import BeforeValidator

from deployments.contracts.actors import AdminCalls
from deployments.contracts.calls import Call
from deployments.contracts.money import format_cost
from deployments.contracts.storage import MIB
from deployments.contracts.usage_reports import (
    DEFAULT_DIMENSIONS,
    DIMENSIONS,
    Dimension,
    UsagePage,
    UsageSelection,
)
from deployments.ingress.access.accounts import Account, Standing
from deployments.ingress.api.admin.usage_formats import csv_rows, json_rows
from deployments.ingress.api.descriptor import Services
from deployments.ingress.http.body import validate
from deployments.ingress.http.errors import to_json
from deployments.ingress.http.large_replies import ChunkedResponse, paced_writes
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes
from deployments.validation import AnyCase, Name, Section

_CSV_HEADERS = {
    "content-type": "text/csv; charset=utf-8",
    "content-disposition": 'attachment; filename="usage.csv"',
}
_JSON_HEADERS = {"content-type": "application/json"}


def _parse_dimensions(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    names = {name.strip().lower() for name in given.split(",")}
    if not names <= set(DIMENSIONS):
        raise ValueError(f"should be some of {', '.join(DIMENSIONS)}, with commas between them")
    return tuple(name for name in DIMENSIONS if name in names)


class OwnUsageQuery(Section):
    """The query parameters that narrow a report, and say how to add it up and write it."""

    model: Name | None = None
    user: Name | None = None
    start: date = date.min
    end: date = date.max
    group_by: Annotated[tuple[Dimension, ...], BeforeValidator(_parse_dimensions)] = (
        DEFAULT_DIMENSIONS
    )
    format: Annotated[Literal["json", "csv"], AnyCase] = "json"

    def selection(self, key_id: str | None, team: str | None = None) -> UsageSelection:
        start = self.start.isoformat()
        end = self.end.isoformat()
        return UsageSelection(self.group_by, start, end, key_id, team, self.model, self.user)


class UsageQuery(OwnUsageQuery):
    """An admin may also choose whose usage to see."""

    key_id: Name | None = None
    team: Name | None = None


_Query = TypeVar("_Query", bound=OwnUsageQuery)


def usage_routes(services: Services) -> Routes:
    routes = Routes()
    reports = _Reports(services)

    @routes.get("/usage", access=Access.ADMIN, query=UsageQuery)
    async def usage(http: Request) -> Response:
        context = RequestContext.of(http)
        query = _read_query(http, UsageQuery)
        selection = query.selection(query.key_id, query.team)
        first_page = await reports.read_page(context, selection)
        return reports.reply(context, selection, first_page, query.format)

    return routes


def own_usage_routes(services: Services) -> Routes:
    routes = Routes()
    reports = _Reports(services)

    def describe_limits(account: Account) -> str:
        found = services.dispatcher.limiter.standings(account)
        return _json_object({each.name: _describe_standing(account, each) for each in found})

    @routes.get("/usage", access=Access.KEY, query=OwnUsageQuery)
    async def own_usage(http: Request) -> Response:
        context = RequestContext.of(http)
        key = context.caller
        query = _read_query(http, OwnUsageQuery)
        selection = query.selection(key.id)
        if key.limits.models is not None:
            selection = selection._replace(visible_models=tuple(key.limits.models))
        first_page = await reports.read_page(context, selection)
        async with context.within_deadline():
            stored = await services.storage.use_of(key)
        members = {
            "key_id": to_json(key.id),
            "key_name": to_json(key.name),
            "limits": describe_limits(Account(key.id, "key", key.limits)),
            "storage": _describe_storage(stored.key_bytes, key.limits.storage_mb),
            "team": "null",
        }
        if team := key.team:
            limits = describe_limits(Account(team.id, "team", team.limits))
            described = {"id": to_json(team.id), "name": to_json(team.name), "limits": limits}
            described["storage"] = _describe_storage(stored.team_bytes, team.limits.storage_mb)
            members["team"] = _json_object(described)
        return reports.reply(context, selection, first_page, query.format, members)

    return routes


class _Reports:
    """Fetches a report from Control a page at a time, and sends each page on."""

    def __init__(self, services: Services) -> None:
        self._control = services.control
        self._locks_by_tenant: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def read_page(
        self,
        context: RequestContext,
        selection: UsageSelection,
        after: tuple[str, ...] | None = None,
    ) -> UsagePage:
        # Control reads one page at a time, so one tenant's many reports must not fill its queue.
        lock = self._locks_by_tenant.setdefault(context.caller.tenant.id, asyncio.Lock())
        async with context.within_deadline(), lock:
            if after is None:
                # The report must count this ingress's latest usage.
                await self._control.refresh()
            return await self._control.ask_admin(Call(AdminCalls.usage, selection, after))

    def reply(
        self,
        context: RequestContext,
        selection: UsageSelection,
        first_page: UsagePage,
        form: Literal["json", "csv"],
        members: dict[str, str] | None = None,
    ) -> Response:
        """`members` holds further members of a JSON reply, each as JSON text."""
        write_rows = csv_rows if form == "csv" else json_rows

        def writes_of(page: UsagePage) -> AsyncIterator[str]:
            return paced_writes(context, write_rows(page, page is first_page))

        async def rows() -> AsyncIterator[str]:
            page = first_page
            while page.next_after is not None:
                # Control reads the next page while this one is written.
                reading = asyncio.create_task(self.read_page(context, selection, page.next_after))
                try:
                    async for text in writes_of(page):
                        yield text
                    page = await reading
                finally:
                    reading.cancel()
            async for text in writes_of(page):
                yield text

        async def json_list() -> AsyncIterator[str]:
            opening = _json_object({"object": '"list"', **(members or {}), "data": "["})
            yield opening.removesuffix("}")
            async for text in rows():
                yield text
            yield "]}"

        if form == "csv":
            return ChunkedResponse(rows(), _CSV_HEADERS)
        return ChunkedResponse(json_list(), _JSON_HEADERS)


def _read_query(http: Request, schema: type[_Query]) -> _Query:
    given = dict(http.query_params)
    if "group_by" in given:
        given["group_by"] = ",".join(http.query_params.getlist("group_by"))
    return validate(given, schema)


def _describe_standing(account: Account, standing: Standing) -> str:
    amounts = {"limit": standing.limit, "used": standing.used, "remaining": standing.remaining}
    budget = account.limits.budget
    if budget and standing.name == "budget":
        members = {name: format_cost(amount) for name, amount in amounts.items()}
        members["period"] = to_json(budget.period)
    else:
        members = {name: str(amount) for name, amount in amounts.items()}
    return _json_object(members | {"reset_s": to_json(standing.reset_s)})


def _describe_storage(used_bytes: int, limit_mb: float | None) -> str:
    if limit_mb is None:
        return "null"
    limit_bytes = int(Decimal(limit_mb) * MIB)
    remaining = max(limit_bytes - used_bytes, 0)
    amounts = {"limit_bytes": limit_bytes, "used_bytes": used_bytes, "remaining_bytes": remaining}
    return to_json(amounts)


def _json_object(members: dict[str, str]) -> str:
    """Each value is JSON text already, which keeps an amount of money exact."""
    return "{" + ",".join(f'"{name}":{text}' for name, text in members.items()) + "}"
