"""The methods that each actor offers the others. calls.py shows how to call them."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable
from typing import Any, Protocol

from prometheus_client import Metric

from deployments.config import AdapterConfig, AliasConfig, KeyLimits, ModelConfig
from deployments.contracts.audit import Attempt, AuditFilter, Outcome
from deployments.contracts.batches import BatchCalls
from deployments.contracts.calls import Call
from deployments.contracts.channels import Destination
from deployments.contracts.events import Encodings, Event, Tokenized
from deployments.contracts.failures import Failure
from deployments.contracts.keys import Key, KeyTerms, Team
from deployments.contracts.records import RecordCalls
from deployments.contracts.reports import (
    ClusterView,
    Commits,
    IngressReport,
    PinKey,
    ReplicaReport,
    ReportAnswer,
    StartupState,
)
from deployments.contracts.requests import Chat, EncodeRequest, GenerationRequest, Tenant, Text
from deployments.contracts.speech import SpeechEvent, TranscriptionRequest
from deployments.contracts.usage import Timing
from deployments.contracts.usage_reports import UsagePage, UsageSelection


class AdminCalls(Protocol):
    """What the admin routes ask of Control. Each call goes inside `ControlCalls.administer`."""

    async def list_keys(self, include_revoked: bool = False) -> list[Key]: ...

    async def create_key(
        self,
        name: str,
        admin: bool,
        limits: KeyLimits,
        weight: float,
        terms: KeyTerms | None = None,
        imported_hash: str | None = None,
    ) -> tuple[Key, str | None]:
        """Returns the key and its secret, which is never shown again.

        An imported secret never leaves the ingress: only its hash comes, and None goes back.
        """

    async def change_key(self, key_id: str, changes: dict[str, Any]) -> Key:
        """Sets the key's `name`, `weight`, limits or `KeyTerms` to JSON values. None clears."""

    async def rotate_key(self, key_id: str, grace_s: float) -> str:
        """Returns the key's new secret. Its earlier ones work for at most `grace_s` more."""

    async def revoke_key(self, key_id: str) -> None: ...

    async def list_teams(self) -> list[Team]: ...

    async def create_team(self, name: str, limits: KeyLimits, weight: float) -> Team: ...

    async def change_team(self, team_id: str, changes: dict[str, Any]) -> Team:
        """Sets the team's `name`, `weight` or limits to JSON values. None clears a limit."""

    async def delete_team(self, team_id: str) -> None: ...

    async def usage(self, selection: UsageSelection, after: tuple[str, ...] | None) -> UsagePage:
        """A page of a report. `after` is None for the first, and then the last's `next_after`."""

    async def list_models(self) -> list[dict[str, Any]]:
        """The entries of `GET /admin/models`."""

    async def load_model(
        self, name: str, min_replicas: int | None, max_replicas: int | None, options: dict[str, Any]
    ) -> None:
        """Returns once the model serves. `options` are fields of `LoadOptions`."""

    async def unload_model(self, name: str) -> bool:
        """Returns whether every running request had time to finish."""

    async def add_model(self, config: ModelConfig) -> str:
        """Returns "loaded" for a model that loads at start-up, and "added" for any other."""

    async def change_model(self, name: str, changes: dict[str, Any]) -> str:
        """Sets keys of the model's entry. Returns the model's version, once the change serves."""

    async def remove_model(self, name: str) -> bool:
        """Returns whether every running request had time to finish."""

    async def list_adapters(self) -> list[dict[str, Any]]:
        """The entries of `GET /admin/adapters`."""

    async def add_adapter(self, model: str, config: AdapterConfig) -> dict[str, Any]:
        """Returns the adapter's entry, once a replica has loaded it if the model is running."""

    async def remove_adapter(self, name: str) -> None: ...

    async def list_aliases(self) -> list[dict[str, Any]]:
        """The entries of `GET /admin/aliases`."""

    async def set_alias(self, alias: AliasConfig) -> dict[str, Any]:
        """Adds or replaces the alias, and returns its entry once every ingress follows it."""

    async def remove_alias(self, name: str) -> None: ...

    async def list_audit_entries(self, wanted: AuditFilter) -> tuple[list[dict[str, Any]], bool]:
        """A page of the audit log, newest first, and whether more follow."""

    async def metrics(self) -> list[Metric]:
        """The metrics of all processes, added up."""


class ControlCalls(Protocol):
    """What replicas and ingresses ask of Control."""

    async def report(self, report: ReplicaReport, metrics: list[Metric]) -> ReportAnswer:
        """Takes a replica's report."""

    async def pin_commits(self, key: PinKey, proposal: Commits) -> Commits:
        """Pins the proposed commits, unless others are pinned already. Returns the pinned ones.

        An empty proposal only asks.
        """

    async def sync(self, report: IngressReport) -> ClusterView | None:
        """Takes an ingress's report. Returns None while Control is still starting."""

    async def startup_state(self, startup_gate: str) -> StartupState:
        """The state of the config that has this gate. An earlier Control knows nothing of it."""

    async def administer(
        self, call: Call[AdminCalls, Awaitable[Any]], attempt: Attempt | None = None
    ) -> Any:
        """Returns the call's result, or a `Failure` that says why there is none.

        Whatever the call changes in the database is added to the attempt's audit entry.
        """

    async def audit(self, outcomes: list[Outcome]) -> Failure | None:
        """Stores how attempts have ended."""

    async def query_records(self, call: Call[RecordCalls, Any]) -> Any:
        """Returns the call's result, or a `Failure` that says why there is none."""

    async def query_batches(self, call: Call[BatchCalls, Any]) -> Any:
        """As `query_records`, for files and batches."""


class ServiceCalls(Protocol):
    """The work that a model does for clients. Each call travels on a channel.

    A model answers a call for another task, such as `encode` on a chat model, with a `Failure`.
    """

    def generate(self, request: GenerationRequest) -> AsyncGenerator[Event] | Awaitable[Failure]:
        """Streams the events of the request's choices."""

    async def encode(self, request: EncodeRequest) -> Encodings | Failure:
        """Computes embeddings or reranking scores."""

    def transcribe(
        self, request: TranscriptionRequest
    ) -> AsyncGenerator[SpeechEvent] | Awaitable[Failure]:
        """Streams the segments of the request's audio."""

    async def tokenize(
        self, prompt: Chat | Text, with_pieces: bool, tenant: Tenant
    ) -> Tokenized | Failure: ...

    async def detokenize(self, token_ids: list[int], tenant: Tenant) -> str | Failure: ...

    async def probe(self) -> bool:
        """Whether the model really produces output."""


class ReplicaCalls(Protocol):
    """What an ingress asks of a model replica."""

    def open_channel(
        self, destination: Destination, ingress: str, channel_id: str
    ) -> AsyncIterator[bytes]:
        """Yields the events of the channel's calls, in pickled `EventBatch`es."""

    async def submit(self, destination: Destination, channel_id: str, batch: bytes) -> None:
        """Starts and cancels the calls of a pickled `CallBatch`."""

    async def flush_cache(self) -> bool:
        """Empties the prefix cache. Returns False, and keeps the cache, if requests are running."""


class IngressCalls(Protocol):
    """What is asked of all ingresses at once: by one of them, or by `rayloom serve` as it stops."""

    async def halt_here(self, key_id: str, name: str | None) -> int:
        """Ends the key's generations, or only those with this name. Returns how many."""

    async def last_timing_here(self, key_id: str) -> Timing | None:
        """The timing of the key's latest finished generation."""

    async def drain_here(self) -> int:
        """Refuses new requests from now on. Returns how many are still running."""

    async def stop_here(self) -> bool:
        """Ends the requests and hands the jobs over. Returns whether all usage has been stored."""
