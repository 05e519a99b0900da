"""What one HTTP request holds while it lives, and the middleware that lets go of it."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from deployments.config import AppConfig
from deployments.generation import Failure, RequestError
from deployments.ingress.errors import INTERNAL_ERROR, error_response

logger = logging.getLogger(__name__)


@dataclass
class Exchange:
    config: AppConfig
    started: float
    cleanup: contextlib.AsyncExitStack = field(default_factory=contextlib.AsyncExitStack)
    """Unwound however the request ends, a disconnect included."""

    @staticmethod
    def of(request: Request) -> "Exchange":
        exchange: Exchange = request.scope["rayloom.exchange"]
        return exchange

    @contextlib.asynccontextmanager
    async def within_deadline(self) -> AsyncIterator[None]:
        limit = self.config.request_timeout_s
        try:
            async with asyncio.timeout_at(self.started + limit):
                yield
        except TimeoutError:
            message = f"The request did not finish within the server's limit of {limit:g} seconds."
            raise RequestError(Failure(504, message, "deadline_exceeded")) from None


class ExchangeMiddleware:
    """Pure ASGI, because Starlette's BaseHTTPMiddleware hides disconnects from the handler."""

    def __init__(self, app: ASGIApp, config: AppConfig) -> None:
        self._app = app
        self._config = config

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        exchange = scope["rayloom.exchange"] = Exchange(self._config, asyncio.get_running_loop().time())
        responded = False

        async def watched_send(message: Message) -> None:
            nonlocal responded
            responded = True
            await send(message)

        try:
            async with exchange.cleanup:
                await self._app(scope, receive, watched_send)
        except ClientDisconnect:
            pass
        except Exception as error:
            if not responded:
                await error_response(failure_of(error))(scope, receive, send)
            else:
                raise
        return None


def failure_of(error: Exception) -> Failure:
    if isinstance(error, RequestError):
        return error.failure
    logger.error("A request failed", exc_info=error)
    return INTERNAL_ERROR
