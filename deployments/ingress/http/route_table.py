"""Registers routes with FastAPI, and tells the middleware which of them a request is for.

The middleware needs the route before FastAPI runs it: for the access level, the error form and the
metrics' label. It asks the same route objects in the same order as FastAPI does, so the route that
is checked is always the route that runs.
"""

import inspect
from dataclasses import dataclass, field, replace

from fastapi import FastAPI, Request
from starlette.routing import BaseRoute, Match, compile_path
from starlette.types import Scope

from deployments.contracts.failures import Failure, RequestError
from deployments.ingress.http.errors import ErrorForm, envelope, quote
from deployments.ingress.http.openapi import describe_inputs
from deployments.ingress.http.routes import Access, Handler, Route

METHODS = ("GET", "HEAD", "POST", "PATCH", "DELETE")


@dataclass(frozen=True)
class RouteMatch:
    """What the middleware needs to know about the route that a request is for."""

    pattern: str = "unknown"
    """Such as /v1/models/{name}. It holds none of the client's text, so it can label metrics."""
    access: Access = Access.KEY
    error_form: ErrorForm = envelope
    polled: bool = False
    plain_handler: Handler | None = None
    """The route's handler, if it takes the request and nothing else."""
    refusal: Failure | None = None
    """A 404 or a 405, if no route takes this path with this method."""
    allowed_methods: list[str] = field(default_factory=list)
    """With a 405, the methods that the path does take."""
    action: str | None = None
    """The audit log's name for the route, if it changes something."""
    path_parameters: dict[str, str] = field(default_factory=dict)
    """Filled in only with an `action`, whose target they name."""

    @property
    def goes_first(self) -> bool:
        """Probes, scrapes and admins' calls never wait behind other requests."""
        return self.polled or self.access != Access.KEY


@dataclass(frozen=True)
class _Entry:
    route: Route
    matcher: BaseRoute
    match: RouteMatch


class RouteTable:
    """All of an app's routes. Where two match a request, the one added first wins."""

    def __init__(self, app: FastAPI) -> None:
        self._app = app
        self._entries: list[_Entry] = []
        self._known: dict[tuple[str, str, str], RouteMatch] = {}
        """Earlier matches of routes without parameters, by method, route prefix and path."""

    def add(self, route: Route, protocol_name: str, error_form: ErrorForm) -> None:
        self._app.add_api_route(
            route.path,
            route.handler,
            methods=[route.method],
            tags=[protocol_name],
            include_in_schema=route.documented,
            openapi_extra=describe_inputs(route),
        )
        _, pattern, _ = compile_path(route.path)
        handler = _plain_handler(route)
        match = RouteMatch(
            pattern, route.access, error_form, route.polled, handler, action=route.action
        )
        self._entries.append(_Entry(route, self._app.routes[-1], match))

    def match(self, scope: Scope) -> RouteMatch:
        """Takes time linear in the length of the path, as it runs before the key check."""
        target = (scope["method"], scope.get("root_path", ""), scope["path"])
        if target in self._known:
            return self._known[target]
        with_other_methods = []
        for entry in self._entries:
            outcome, found = entry.matcher.matches(scope)
            if outcome == Match.FULL:
                if "{" not in entry.route.path:
                    self._known[target] = entry.match
                elif entry.match.action:
                    return replace(entry.match, path_parameters=found["path_params"])
                return entry.match
            if outcome == Match.PARTIAL:
                with_other_methods.append(entry)
        if with_other_methods:
            return _wrong_method(scope, with_other_methods)
        return self._unknown_path(scope)

    def _unknown_path(self, scope: Scope) -> RouteMatch:
        """A 404 that fits the routes around the path.

        Below a known path, as /v1/messages/batches is, it has that route's error form. Where all
        routes are an admin's, as in /admin, other keys get the same 403 as for a path that exists.
        """
        path = scope["path"].removeprefix(scope.get("root_path", "").rstrip("/"))
        folder = _first_segment(path)
        neighbours = [each for each in self._entries if _first_segment(each.route.path) == folder]
        levels = {each.route.access for each in neighbours}
        parents = [each for each in neighbours if path.startswith(f"{each.route.path}/")]
        return RouteMatch(
            access=Access.ADMIN if levels == {Access.ADMIN} else Access.KEY,
            error_form=parents[0].match.error_form if parents else envelope,
            refusal=no_route(scope).failure,
        )


def no_route(scope: Scope) -> RequestError:
    return RequestError(Failure(404, f"There is no route {quote(scope['path'])}.", "unknown_url"))


def _plain_handler(route: Route) -> Handler | None:
    parameters = inspect.signature(route.handler).parameters.values()
    takes_only_request = [each.annotation for each in parameters] == [Request]
    return route.handler if takes_only_request and "{" not in route.path else None


def _first_segment(path: str) -> str:
    return path.removeprefix("/").partition("/")[0]


def _wrong_method(scope: Scope, entries: list[_Entry]) -> RouteMatch:
    taken = {entry.route.method for entry in entries}
    allowed = [method for method in METHODS if method in taken]
    message = f"{quote(scope['path'])} takes {', '.join(allowed)}, not {scope['method']}."
    nearest = entries[0].match
    return RouteMatch(
        nearest.pattern,
        nearest.access,
        nearest.error_form,
        refusal=Failure(405, message, "method_not_allowed"),
        allowed_methods=allowed,
    )
