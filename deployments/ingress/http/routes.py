"""How a protocol declares its routes. Every route must say who may call it."""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, TypeVar

from pydantic import BaseModel
from starlette.responses import Response

Handler = Callable[..., Awaitable[Response]]
_Handler = TypeVar("_Handler", bound=Handler)


class Access(Enum):
    """Who may call a route."""

    PUBLIC = "public"
    """Anyone. A valid key is still recognised, so that the route can tell its holder more."""
    SCRAPE = "scrape"
    """Any valid key. It is the only level that lets a scrape key in."""
    KEY = "key"
    """Any valid key but a scrape key."""
    ADMIN = "admin"
    """An admin key."""


@dataclass(frozen=True)
class Route:
    """One method on one path."""

    method: str
    path: str
    handler: Handler
    access: Access
    body: type[BaseModel] | None = None
    """The JSON body that /openapi.json shows. The handler reads it with `read_body`."""
    body_required: bool = True
    query: type[BaseModel] | None = None
    """The query parameters that /openapi.json shows."""
    documented: bool = True
    """Whether /openapi.json lists the route."""
    polled: bool = False
    """Whether probes or the console call it all the time. The access log shows only failures."""
    changes_by_get: bool = False
    """Whether a GET changes something, as some other servers' protocols have it."""

    def __post_init__(self) -> None:
        if not isinstance(self.access, Access):
            raise TypeError(f"{self.method} {self.path} states no access level")
        # Paths are matched before the key check. With two parameters that can span slashes,
        # matching would take time quadratic in the length of a stranger's URL.
        if self.path.count(":path}") > 1:
            raise ValueError(f"{self.path} may have only one parameter that spans slashes")

    @property
    def action(self) -> str | None:
        """The audit log's name for an admin route that changes something: that of its handler."""
        only_reads = self.method in ("GET", "HEAD") and not self.changes_by_get
        if self.access != Access.ADMIN or only_reads:
            return None
        return self.handler.__name__


class Routes:
    """A group of routes, collected by decorators. The keywords are the fields of `Route`.

    routes = Routes(prefix="/v1")

    @routes.post("/things", access=Access.KEY, body=ThingBody)
    async def create_thing(http: Request) -> Response: ...
    """

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self._routes: list[Route] = []

    def __iter__(self) -> Iterator[Route]:
        return iter(self._routes)

    def get(
        self,
        path: str,
        *,
        access: Access,
        query: type[BaseModel] | None = None,
        with_head: bool = False,
        documented: bool = True,
        polled: bool = False,
        changes: bool = False,
    ) -> Callable[[_Handler], _Handler]:
        """`with_head` also answers HEAD, which load balancers send to health checks."""
        return self._adder(
            "GET",
            path,
            access,
            with_head,
            query=query,
            documented=documented,
            polled=polled,
            changes_by_get=changes,
        )

    def post(
        self,
        path: str,
        *,
        access: Access,
        body: type[BaseModel] | None = None,
        body_required: bool = True,
    ) -> Callable[[_Handler], _Handler]:
        return self._adder("POST", path, access, body=body, body_required=body_required)

    def patch(
        self, path: str, *, access: Access, body: type[BaseModel]
    ) -> Callable[[_Handler], _Handler]:
        return self._adder("PATCH", path, access, body=body)

    def delete(self, path: str, *, access: Access) -> Callable[[_Handler], _Handler]:
        return self._adder("DELETE", path, access)

    def _adder(
        self, method: str, path: str, access: Access, with_head: bool = False, **fields: Any
    ) -> Callable[[_Handler], _Handler]:
        def add(handler: _Handler) -> _Handler:
            route = Route(method, self._prefix + path, handler, access, **fields)
            self._routes.append(route)
            if with_head:
                self._routes.append(replace(route, method="HEAD", documented=False))
            return handler

        return add
