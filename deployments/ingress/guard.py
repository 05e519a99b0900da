"""The middleware around every route: checks the key, turns failures into replies, and cleans up."""

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from deployments.ingress.auth import Authenticator
from deployments.ingress.errors import error_response
from deployments.ingress.exchange import Exchange


class GuardMiddleware:
    """Pure ASGI, because Starlette's BaseHTTPMiddleware hides disconnects from the handler."""

    def __init__(self, app: ASGIApp, authenticator: Authenticator) -> None:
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
        exchange, responded = Exchange.of(request), False

        async def watched_send(message: Message) -> None:
            nonlocal responded
            responded = True
            await send(message)

        try:
            async with exchange.cleanup:
                exchange.key = await self._authenticator.authorize(request)
                await self._app(scope, receive, watched_send)
        except ClientDisconnect:
            pass
        except Exception as error:
            if responded:
                raise
            await error_response(exchange.fail(error))(scope, receive, send)
