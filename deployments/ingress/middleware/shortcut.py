"""The last middleware. It calls the handlers that need nothing from FastAPI but the request."""

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from deployments.ingress.http.request_context import SCOPE_KEY


class ShortcutMiddleware:
    """FastAPI would match the route again, look for parameters, and wrap every write twice."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = scope[SCOPE_KEY].route.plain_handler if scope["type"] == "http" else None
        if handler is None:
            await self._app(scope, receive, send)
            return
        response = await handler(Request(scope, receive))
        await response(scope, receive, send)
