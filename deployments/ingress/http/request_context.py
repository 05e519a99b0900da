"""The state of one request while it lives: its key, its deadline and what to clean up after it."""

import contextlib
import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from pydantic import BaseModel
from starlette.requests import HTTPConnection

from deployments.config import AppConfig
from deployments.contracts.audit import Attempt
from deployments.contracts.failures import Failure, RequestError
from deployments.contracts.keys import Key
from deployments.contracts.requests import Tenant
from deployments.contracts.usage import Usage, UsageScope
from deployments.ingress.http.deadline import BoundedWait, Deadline
from deployments.ingress.http.errors import INTERNAL_ERROR
from deployments.ingress.http.hidden_models import naming_only
from deployments.ingress.http.route_table import RouteMatch
from deployments.ingress.tracing.spans import NO_SPAN, Span

logger = logging.getLogger(__name__)

SCOPE_KEY = "rayloom.context"
"""Where the ASGI scope holds the request's context."""


@dataclass(eq=False)
class RequestContext:
    """Every HTTP request has one. So has a background job, and each item of a batched request."""

    config: AppConfig
    started: float = field(default_factory=time.monotonic)
    route: RouteMatch = field(default_factory=RouteMatch)
    key: Key | None = None
    cleanup: contextlib.AsyncExitStack = field(default_factory=contextlib.AsyncExitStack)
    """Runs when the request ends, however it ends: it frees slots and cancels the generation."""
    reply_headers: dict[str, str] = field(default_factory=dict)
    is_part: bool = False
    """Whether this is one item of a batched request, which has passed the limits as a whole."""
    is_low_priority: bool = False
    """Whether this is a line of a batch, which uses only the capacity that live requests leave.

    It waits for room instead of being refused, and has no deadline.
    """
    bill: Callable[[UsageScope, Usage], None] | None = None
    """Takes the usage in the ledger's place. A batch stores a line's bill with its result."""
    names: tuple[str, ...] = ()
    """The ids by which the client can stop this request, as with SGLang's /abort_request."""
    model_shown_as: str | None = None
    """The alias that replies name in place of `model`, if the key may not learn of that."""
    attempt: Attempt | None = None
    """What the audit log says of this request, if it tries to change something."""
    body: BaseModel | None = None
    """An attempt's body, once it has passed its checks."""
    span: Span = NO_SPAN
    """The parent of the spans that the request starts now."""
    user: str = ""
    """The user that the body names, whom the request's usage is put down to."""

    # These are filled in along the way, for the access log and the metrics.
    model: str | None = None
    usage: Usage | None = None
    reasoning_tokens: int = 0
    first_token_s: float | None = None
    failure: Failure | None = None

    def __post_init__(self) -> None:
        timeout_s = math.inf if self.is_low_priority else self.config.request_timeout_s
        self._deadline = Deadline(self.started, timeout_s)

    @staticmethod
    def of(request: HTTPConnection) -> "RequestContext":
        context: RequestContext = request.scope[SCOPE_KEY]
        return context

    @property
    def caller(self) -> Key:
        """The key, for routes that are not public."""
        assert self.key is not None, "only public routes run without a key"
        return self.key

    @property
    def tenant(self) -> Tenant:
        """Whose share of each queue the request takes."""
        tenant = self.caller.tenant
        return tenant._replace(is_low_priority=True) if self.is_low_priority else tenant

    @property
    def shown_model(self) -> str | None:
        """What replies call the model."""
        return self.model_shown_as or self.model

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self.started

    def within_deadline(self) -> BoundedWait:
        """Every wait of a request runs inside this, so that the deadline or `abort` can end it."""
        return BoundedWait(self._deadline)

    def abort(self, failure: Failure) -> None:
        """Ends the request from outside. Its current wait, or else its next, raises the failure."""
        self._deadline.abort(failure)

    def recover_from(self, failure: Failure) -> None:
        """Undoes an `abort` with this failure, so that the request can go on with another model."""
        self._deadline.withdraw_abort(failure)

    def fail(self, error: Exception) -> Failure:
        """Records what went wrong, and returns what the client may be told."""
        if isinstance(error, RequestError):
            self.failure = self._without_hidden_models(error.failure)
        else:
            logger.error("A request failed", exc_info=error)
            self.failure = INTERNAL_ERROR
        return self.failure

    def _without_hidden_models(self, failure: Failure) -> Failure:
        is_limited = self.key and self.key.limits.models is not None and not self.key.admin
        if is_limited and self.shown_model:
            return naming_only(self.shown_model, failure)
        return failure
