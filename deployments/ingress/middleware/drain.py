"""Keeps track of the running requests, and refuses new ones once the server is stopping."""

from starlette.types import ASGIApp, Receive, Scope, Send

from deployments.contracts.failures import RequestError
from deployments.ingress.http.drain import SERVER_STOPPING, Drain
from deployments.ingress.http.request_context import SCOPE_KEY


class DrainMiddleware:
    """Probes and scrapes are answered to the end, and a stop does not wait for them."""

    def __init__(self, app: ASGIApp, drain: Drain) -> None:
        self._app = app
        self._drain = drain

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and not scope[SCOPE_KEY].route.polled:
            if self._drain.has_begun:
                raise RequestError(SERVER_STOPPING)
            context = scope[SCOPE_KEY]
            self._drain.running.add(context)
            context.cleanup.callback(self._drain.running.discard, context)
        await self._app(scope, receive, send)
