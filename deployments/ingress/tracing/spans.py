"""Spans as the rest of the ingress sees them. The classes here are those for tracing being off."""

import asyncio
from collections.abc import Mapping
from types import TracebackType
from typing import Literal, Self

from deployments.contracts.failures import Failure, RequestError

Attributes = Mapping[str, str | bool | int | float | list[str] | None]
"""An attribute whose value is None is left out."""
Kind = Literal["server", "client", "internal"]

CANCELLED = "cancelled"
"""The error type of work that was cut short, as when its client hung up."""


class Span:
    """A span that records nothing. As a context manager, a span ends with its block."""

    is_sampled = False
    """Whether the span will be exported. If not, nobody needs to work out its attributes."""

    @property
    def trace_id(self) -> str | None:
        return None

    @property
    def traceparent(self) -> str | None:
        """The W3C header that names this span as a parent."""
        return None

    def child(self, name: str, kind: Kind = "internal", start_ns: int | None = None) -> "Span":
        """Starts a span inside this one, now or at an earlier Unix time."""
        return self

    def rename(self, name: str) -> None:
        pass

    def set(self, attributes: Attributes) -> None:
        pass

    def end(self, error_type: str | None = None, end_ns: int | None = None) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.end(error_type_of(error))


NO_SPAN = Span()


class Tracer:
    """A tracer that records nothing."""

    is_on = False

    def remote_span(self, traceparent: str | None, tracestate: str | None = None) -> Span:
        """Another process's span, as a parent. With no valid header, each child starts a trace."""
        return NO_SPAN

    async def close(self) -> None:
        """Exports the spans that are left, unless that takes long."""


NO_TRACER = Tracer()


def error_type_of(error: BaseException | Failure | None) -> str | None:
    """An error's code or class. Its message stays out, as it may quote a prompt."""
    if error is None:
        return None
    if isinstance(error, RequestError):
        error = error.failure
    if isinstance(error, Failure):
        return error.code or str(error.status)
    if isinstance(error, asyncio.CancelledError):
        return CANCELLED
    return type(error).__name__
