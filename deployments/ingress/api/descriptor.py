"""What a protocol is, and what the ingress gives it to work with."""

from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from deployments.config import AppConfig, ModelConfig
from deployments.contracts.reports import Commits, PullProgress
from deployments.ingress.batches.runner import BatchRunner
from deployments.ingress.cluster.audit import AuditOutbox
from deployments.ingress.cluster.client import ControlClient
from deployments.ingress.cluster.records import Records
from deployments.ingress.cluster.storage import Storage
from deployments.ingress.dispatch.activity import Activity
from deployments.ingress.dispatch.catalog import Catalog
from deployments.ingress.dispatch.dispatcher import Dispatcher
from deployments.ingress.dispatch.probe import Prober
from deployments.ingress.http.drain import Drain
from deployments.ingress.http.errors import ErrorForm, envelope
from deployments.ingress.http.routes import Route, Routes
from deployments.ingress.jobs.background import Background
from deployments.ingress.jobs.job import MakeJob

Pull = Callable[[ModelConfig, Commits], AsyncIterator[PullProgress]]


@dataclass(frozen=True)
class Services:
    """The parts of the ingress that routes may use."""

    config: AppConfig
    dispatcher: Dispatcher
    """Sends a request to a model, with limits, failover and billing."""
    catalog: Catalog
    """Finds the models that a key may use."""
    records: Records
    """Keeps objects for a key in the database."""
    storage: Storage
    """Knows how much a key may keep there."""
    background: Background
    """Runs a generation past the end of its HTTP request."""
    batches: BatchRunner
    """Runs the batches that are in the database."""
    activity: Activity
    """Stops a key's generations, and knows how long its last one took."""
    prober: Prober
    """Checks that the models really produce output."""
    control: ControlClient
    """Passes admin operations to Control."""
    audit: AuditOutbox
    """Sends entries to the audit log."""
    pull: Pull
    """Downloads a model without loading it."""
    drain: Drain
    """Knows whether the server is stopping."""


@dataclass(frozen=True)
class WireProtocol:
    """One API that clients speak. Each folder here declares its own in protocol.py."""

    name: str
    """The heading of its routes in /openapi.json."""
    route_groups: tuple[Callable[[Services], Routes], ...]
    prefixes: tuple[str, ...] = ("",)
    """Every route is served below each of these paths."""
    error_form: ErrorForm = envelope
    jobs: Mapping[str, MakeJob] = field(default_factory=dict)
    """Makes its background jobs, by the kind of their record."""

    def routes(self, services: Services) -> Iterator[Route]:
        for build_group in self.route_groups:
            for route in build_group(services):
                for prefix in self.prefixes:
                    yield replace(route, path=prefix + route.path)
