"""What one HTTP request holds while it lives."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import Any

from starlette.requests import HTTPConnection
from starlette.responses import Response

from deployments.config import AppConfig
from deployments.contracts.failures import Failure, RequestError
from deployments.contracts.keys import Key
from deployments.contracts.usage import Usage
from deployments.ingress.http.errors import INTERNAL_ERROR, envelope, error_response

logger = logging.getLogger(__name__)
SCOPE_KEY = "rayloom.context"


@dataclass(eq=False)
class RequestContext:
    config: AppConfig
    started: float = field(default_factory=time.monotonic)
    cleanup: contextlib.AsyncExitStack = field(default_factory=contextlib.AsyncExitStack)
    """Unwound however the request ends, a disconnect included."""
    key: Key | None = None
    reply_headers: dict[str, str] = field(default_factory=dict)
    error_form: Callable[[Failure], dict[str, Any]] = envelope
    is_part: bool = False
    """Whether this is one item of a request, which has been admitted as a whole."""
    names: tuple[str, ...] = ()
    """What its client can halt it by."""
    # For the access log and the metrics.
    model: str | None = None
    usage: Usage | None = None
    first_token_s: float | None = None
    failure: Failure | None = None
    _abort: Failure | None = None
    _timeout: asyncio.Timeout | None = None

    @staticmethod
    def of(request: HTTPConnection) -> "RequestContext":
        context: RequestContext = request.scope[SCOPE_KEY]
        return context

    @property
    def caller(self) -> Key:
        assert self.key is not None, "only public routes run without a key"
        return self.key

    @contextlib.asynccontextmanager
    async def within_deadline(self) -> AsyncIterator[None]:
        """Every wait of a request runs inside this, so that the deadline or `abort` can end it."""
        if self._abort:
            raise RequestError(self._abort)
        limit = self.config.request_timeout_s
        try:
            async with asyncio.timeout(self.started + limit - time.monotonic()) as self._timeout:
                yield
        except TimeoutError:
            message = f"The request did not finish within the server's limit of {limit:g} seconds."
            raise RequestError(self._abort or Failure(504, message, "deadline_exceeded")) from None
        finally:
            self._timeout = None

    def abort(self, failure: Failure) -> None:
        self._abort = failure
        if self._timeout and not self._timeout.expired():
            self._timeout.reschedule(0)

    def refuse(self, error: Exception) -> Response:
        return error_response(self.fail(error), self.error_form)

    def fail(self, error: Exception) -> Failure:
        """Records what went wrong, and returns what the client may be told."""
        if not isinstance(error, RequestError):
            logger.error("A request failed", exc_info=error)
        self.failure = error.failure if isinstance(error, RequestError) else INTERNAL_ERROR
        return self.failure
