"""OpenAI's page objects."""

from typing import Annotated, Any, Literal

from fastapi import Request, Response
from pydantic import Field

from deployments.config import AnyCase
from deployments.contracts.records import Page
from deployments.ingress.api.common.fields import Body
from deployments.ingress.cluster.records import unknown_cursor
from deployments.ingress.http.body import validate
from deployments.ingress.http.errors import json_response


class PageQuery(Body):
    limit: Annotated[int, Field(ge=1, le=100)] = 20
    order: Annotated[Literal["asc", "desc"], AnyCase] = "desc"
    after: str | None = None
    before: str | None = None


def read_page(http: Request) -> Page:
    query = validate(dict(http.query_params), PageQuery)
    return Page(query.limit, query.order == "desc", query.after or None, query.before or None)


def page_reply(items: list[dict[str, Any]], has_more: bool) -> Response:
    ends = {
        "first_id": items[0]["id"] if items else "",
        "last_id": items[-1]["id"] if items else "",
    }
    return json_response({"object": "list", "data": items, "has_more": has_more} | ends)


def page_of(oldest_first: list[dict[str, Any]], page: Page) -> Response:
    items = oldest_first[:: -1 if page.descending else 1]
    places: dict[str | None, int] = {item["id"]: place for place, item in enumerate(items)}
    if any(cursor is not None and cursor not in places for cursor in (page.after, page.before)):
        raise unknown_cursor(page)
    items = items[places.get(page.after, -1) + 1 : places.get(page.before)]
    return page_reply(
        items[-page.limit :] if page.before and not page.after else items[: page.limit],
        len(items) > page.limit,
    )
