"""What the routes for files and for batches share."""

import re
from typing import Annotated, Literal

from pydantic import Field

from deployments.contracts.failures import Failure, RequestError
from deployments.contracts.records import Page
from deployments.ingress.api.common.fields import Body
from deployments.ingress.cluster.records import unknown_cursor
from deployments.ingress.http.errors import quote
from deployments.validation import NotBoolean

_THIRTY_DAYS_S = 30 * 86400
# Every id that we make has this form. Any other is answered without a query, because PostgreSQL
# raises an error for some characters, such as NUL.
_OUR_ID = re.compile(r"[A-Za-z0-9_-]{1,80}")


class ExpiresAfter(Body):
    """How long a file is kept."""

    anchor: Literal["created_at"] = "created_at"
    seconds: Annotated[int, Field(ge=3600, le=_THIRTY_DAYS_S), NotBoolean] = _THIRTY_DAYS_S


def may_exist(object_id: str) -> bool:
    return _OUR_ID.fullmatch(object_id) is not None


def not_found(kind: str, object_id: str, param: str | None = None) -> RequestError:
    message = f"No {kind} has the id {quote(object_id)}."
    return RequestError(Failure(404, message, f"{kind}_not_found", param))


def checked_page(limit: int, descending: bool, after: str | None) -> Page:
    page = Page(limit, descending, after or None)
    if after and not may_exist(after):
        raise unknown_cursor(page)
    return page
