"""Questions about the route table, and the errors for requests that miss it."""

import functools
import re

from fastapi import FastAPI, Request
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.routing import Match

from deployments.contracts.failures import Failure, RequestError
from deployments.ingress.http.body import quote
from deployments.ingress.http.request_context import RequestContext


def route_path(request: Request) -> str:
    """The path below the application's route prefix."""
    return str(request.scope["path"]).removeprefix(request.scope.get("root_path", "").rstrip("/"))


def route_pattern(request: Request) -> str:
    """Such as /v1/models/{name}. Also known for a request that was refused before it was routed."""
    path = route_path(request)
    return next(
        (pattern for pattern, regex in _patterns(request.app) if regex.fullmatch(path)), "unknown"
    )


@functools.cache
def _patterns(app: FastAPI) -> list[tuple[str, re.Pattern[str]]]:
    patterns = [*app.openapi()["paths"], "/openapi.json"]
    patterns.sort(key=lambda pattern: ("{" in pattern, -len(pattern)))  # the most specific first
    return [
        (pattern, re.compile(".+".join(map(re.escape, re.split(r"{\w+}", pattern)))))
        for pattern in patterns
    ]


async def routing_error(request: Request, error: HTTPException) -> Response:
    path = quote(request.scope["path"])
    failure = Failure(error.status_code, f"There is no route {path}.", "unknown_url")
    if error.status_code == 405:
        # Starlette lists only the methods of the first route that has this path.
        allowed = ", ".join(
            method for method in ("GET", "HEAD", "POST", "DELETE") if _is_routed(request, method)
        )
        failure = Failure(
            405, f"{path} takes {allowed}, not {request.method}.", "method_not_allowed"
        )
        RequestContext.of(request).reply_headers["allow"] = allowed
    return RequestContext.of(request).refuse(RequestError(failure))


def _is_routed(request: Request, method: str) -> bool:
    scope = {
        "type": "http",
        "path": request.scope["path"],
        "root_path": request.scope["root_path"],
        "method": method,
    }
    return any(route.matches(scope)[0] == Match.FULL for route in request.app.routes)
