"""The requests that an ingress is running, and whether it takes more."""

from deployments.contracts.failures import Failure
from deployments.ingress.http.request_context import RequestContext

SERVER_STOPPING = Failure(
    503, "The server is stopping. Try again shortly.", "server_stopping", retry_after_s=2
)
"""Refuses a request that comes during the drain, and ends one that outlasts it."""


class Drain:
    """The middleware keeps `running`. Only a stop of the whole server sets `has_begun`."""

    def __init__(self) -> None:
        self.has_begun = False
        self.running: set[RequestContext] = set()
