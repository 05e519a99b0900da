"""The middleware around every route: checks the key, turns failures into replies, and cleans up."""

from collections.abc import Callable, Mapping
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from deployments.contracts.failures import Failure
from deployments.ingress.access.auth import Authenticator
from deployments.ingress.http.errors import envelope
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routing import route_path


class GuardMiddleware:
    """Pure ASGI, because Starlette's BaseHTTPMiddleware hides disconnects from the handler."""

    def __init__(
        self,
        app: ASGIApp,
        authenticator: Authenticator,
        error_forms: Mapping[str, Callable[[Failure], dict[str, Any]]],
    ) -> None:
        """`error_forms` holds, by the start of their paths, the protocols whose errors are not OpenAI's."""
        self._error_forms = error_forms
        self._app = app
        self._authenticator = authenticator

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self._serve(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await self._app(scope, receive, send)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        context, responded = RequestContext.of(request), False
        path = route_path(request)
        context.error_form = next(
            (form for start, form in self._error_forms.items() if path.startswith(start)), envelope
        )

        async def watched_send(message: Message) -> None:
            nonlocal responded
            responded = True
            await send(message)

        try:
            async with context.cleanup:
                context.key = await self._authenticator.authorize(request)
                await self._app(scope, receive, watched_send)
        except ClientDisconnect:
            pass
        except Exception as error:
            if responded:
                raise
            await context.refuse(error)(scope, receive, send)
