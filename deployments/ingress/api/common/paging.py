"""OpenAI's paged lists: the query that asks for a page, and the object that holds one."""

from typing import Annotated, Any, Literal

from fastapi import Request, Response
from pydantic import Field

from deployments.contracts.records import Page
from deployments.ingress.api.common.fields import Body
from deployments.ingress.cluster.records import unknown_cursor
from deployments.ingress.http.body import validate
from deployments.ingress.http.errors import json_response
from deployments.validation import AnyCase


class PageQuery(Body):
    """The query parameters of a list route. `after` and `before` are ids of items in the list."""

    limit: Annotated[int, Field(ge=1, le=100)] = 20
    order: Annotated[Literal["asc", "desc"], AnyCase] = "desc"
    after: str | None = None
    before: str | None = None


def read_page(http: Request) -> Page:
    """The page that the request's query asks for."""
    query = validate(dict(http.query_params), PageQuery)
    return Page(
        query.limit,
        descending=query.order == "desc",
        after=query.after or None,
        before=query.before or None,
    )


def page_reply(items: list[dict[str, Any]], has_more: bool) -> Response:
    """Replies with items that are already one page."""
    return json_response(
        {
            "object": "list",
            "data": items,
            "has_more": has_more,
            "first_id": items[0]["id"] if items else "",
            "last_id": items[-1]["id"] if items else "",
        }
    )


def select_page(oldest_first: list[dict[str, Any]], page: Page) -> tuple[list[Any], bool]:
    """One page of a list that is held whole in memory, and whether more items follow."""
    items = oldest_first[::-1] if page.descending else oldest_first
    positions = {item["id"]: position for position, item in enumerate(items)}
    for cursor in (page.after, page.before):
        if cursor is not None and cursor not in positions:
            raise unknown_cursor(page)
    start = positions[page.after] + 1 if page.after else 0
    end = positions[page.before] if page.before else len(items)
    in_range = items[start:end]
    has_more = len(in_range) > page.limit
    if page.before and not page.after:
        # A client that pages backwards wants the items nearest to its cursor.
        return in_range[-page.limit :], has_more
    return in_range[: page.limit], has_more
