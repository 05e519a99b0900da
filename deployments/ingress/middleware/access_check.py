"""Checks the key, lets the request begin in its turn, and makes a reply of any failure."""

from collections.abc import Awaitable

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from deployments.contracts.failures import RequestError
from deployments.ingress.access.auth import Authenticator, KeyRefusedError
from deployments.ingress.http.errors import error_response
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.middleware.audit import begin_attempt
from deployments.ingress.middleware.backlog import Backlog


class AccessCheckMiddleware:
    """Lets a request through only if its key meets its route's access level."""

    def __init__(self, app: ASGIApp, authenticator: Authenticator) -> None:
        self._app = app
        self._authenticator = authenticator
        self._backlog = Backlog()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request = Request(scope)
        context = RequestContext.of(request)
        reply_started = False

        def send_reply(message: Message) -> Awaitable[None]:
            nonlocal reply_started
            reply_started = True
            return send(message)

        try:
            async with context.cleanup:
                await self._authorize(request, context)
                _require_route(context)
                if not context.route.goes_first:
                    await self._backlog.wait_for_turn(context.caller.tenant.id, context.span)
                await self._app(scope, receive, send_reply)
        except ClientDisconnect:
            pass
        except Exception as error:
            if reply_started:  # The status line has been sent, so it is too late for another.
                raise
            response = error_response(context.fail(error), context.route.error_form)
            await response(scope, receive, send)

    async def _authorize(self, request: Request, context: RequestContext) -> None:
        try:
            context.key = await self._authenticator.authorize(request, context.route.access)
        except KeyRefusedError as error:
            context.key = error.key
            raise
        finally:
            if context.key:
                begin_attempt(request, context.key)


def _require_route(context: RequestContext) -> None:
    route = context.route
    if route.allowed_methods:
        context.reply_headers["allow"] = ", ".join(route.allowed_methods)
    if route.refusal:
        raise RequestError(route.refusal)
