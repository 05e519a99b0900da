"""What an ingress measures.

Labels are route patterns, model names and error codes. A client's own text is never a label, as
each new value would add a time series.
"""

import functools
from typing import TypeVar

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from deployments.contracts.reports import SECONDS_BUCKETS

_Metric = TypeVar("_Metric", Counter, Histogram)


class IngressMetrics:
    """Each sync sends these to Control, which adds up all processes' metrics for /metrics."""

    def __init__(self) -> None:
        registry = CollectorRegistry()
        self.registry = registry

        def counter(name: str, text: str, *labels: str) -> Counter:
            return _with_cached_labels(Counter(name, text, labels, "rayloom", registry=registry))

        def histogram(
            name: str, text: str, *labels: str, buckets: tuple[float, ...] = SECONDS_BUCKETS
        ) -> Histogram:
            metric = Histogram(name, text, labels, "rayloom", registry=registry, buckets=buckets)
            return _with_cached_labels(metric)

        self.requests = counter("requests", "HTTP requests that have ended.", "route", "status")
        self.duration = histogram(
            "request_duration_seconds", "Time to serve an HTTP request.", "route", "status"
        )
        self.active = Gauge(
            "rayloom_active_requests", "HTTP requests in progress.", registry=registry
        )
        self.errors = counter("errors", "Errors sent to clients, in mid-stream too.", "code")
        self.write = histogram(
            "client_write_seconds", "Time a request spent handing its reply to Serve's proxy."
        )
        self.auth_failures = counter("auth_failures", "Requests refused with 401 or 403.", "code")
        self.rate_limited = counter("rate_limited", "Requests refused with 429.", "limit")
        self.cancellations = counter("cancellations", "Requests whose client hung up.", "route")
        self.failovers = counter(
            "failovers", "Requests that moved on from a lost replica.", "model"
        )
        self.freezes = counter("freezes", "Frozen processes that were killed.", "role")
        self.finishes = counter("finished_choices", "Choices by how they ended.", "model", "reason")
        self.prompt_tokens = counter(
            "prompt_tokens", "Prompt tokens, cached ones included.", "model"
        )
        self.completion_tokens = counter("completion_tokens", "Generated tokens.", "model")
        self.cached_tokens = counter(
            "prefix_cache_hit_tokens", "Prompt tokens found in the prefix cache.", "model"
        )
        lengths = tuple(4**power for power in range(2, 11))
        self.prompt_length = histogram(
            "prompt_length_tokens", "Tokens in a prompt.", "model", buckets=lengths
        )
        self.first_token = histogram(
            "time_to_first_token_seconds", "From a request to its first token.", "model"
        )
        self.per_token = histogram(
            "time_per_token_seconds", "A stream's mean time between tokens.", "model"
        )


def _with_cached_labels(metric: _Metric) -> _Metric:
    """`labels` checks its arguments and takes a lock, and each request calls it about ten times."""
    metric.labels = functools.cache(metric.labels)  # type: ignore[method-assign]
    return metric
