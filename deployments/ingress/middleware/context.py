"""The first middleware. It gives each request its `RequestContext`, which starts its deadline."""

from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from deployments.config import AppConfig
from deployments.ingress.http.request_context import SCOPE_KEY, RequestContext
from deployments.ingress.http.route_table import RouteTable


class ContextMiddleware:
    """Like all our middleware it is plain ASGI: BaseHTTPMiddleware would hide disconnects."""

    def __init__(self, app: ASGIApp, config: AppConfig, routes: RouteTable) -> None:
        self._app = app
        self._config = config
        self._routes = routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":  # No protocol uses WebSockets.
            await send({"type": "websocket.close"})
            return
        if scope["type"] == "http" and _is_bare_route_prefix(scope):
            # Below a route prefix such as /llm, the console's relative links work only from /llm/.
            last_segment = scope["path"].rpartition("/")[2]
            await RedirectResponse(f"./{last_segment}/")(scope, receive, send)
            return
        if scope["type"] == "http":
            scope[SCOPE_KEY] = RequestContext(self._config, route=self._routes.match(scope))
        await self._app(scope, receive, send)


def _is_bare_route_prefix(scope: Scope) -> bool:
    return bool(scope["path"] != "/" and scope["path"] == scope.get("root_path"))
