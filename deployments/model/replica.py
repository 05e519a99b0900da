"""The model deployment: one replica, which loads a model and serves it.

Processes that must not load torch import this module to name the class. So everything that needs
torch is imported inside a function.
"""

import asyncio
import contextlib
import gc
import logging
import os
import sys
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, final

import ray
from ray import serve
from ray.serve.handle import DeploymentHandle

from deployments.config import ModelConfig
from deployments.contracts.actors import ControlCalls, ReplicaCalls, ServiceCalls
from deployments.contracts.adapters import Adapter
from deployments.contracts.calls import Call, ask
from deployments.contracts.channels import CallOptions, Destination
from deployments.contracts.failures import REPLICA_UNFIT, Failure
from deployments.contracts.reports import (
    REPORT_INTERVAL_S,
    REQUESTS_METRIC,
    Commits,
    PinKey,
    ReplicaReport,
)
from deployments.logs import configure_logging, set_log_level
from deployments.model.channels import Channels
from deployments.model.checkpoint.download import Checkpoint, DownloadMeter, LoadError, fetch
from deployments.model.generate.adapter_checks import AdapterChecks
from deployments.model.metrics import ReplicaMetrics
from deployments.model.pinning import agree_on_commits, describe_conflict
from deployments.model.ranks.lifetime import starting_ranks
from deployments.model.ranks.processes import RankProcesses
from deployments.watchdog import start_watchdog

if TYPE_CHECKING:
    from deployments.model.embed.service import EncoderService
    from deployments.model.generate.service import ModelService
    from deployments.model.speech.service import SpeechService

    _Service = ModelService | EncoderService | SpeechService

logger = logging.getLogger(__name__)

_REPORT_TIMEOUT_S = 3
_REPORTED_PREFIXES = 1024
# While the event loop is busy, the engine's thread waits this long for the GIL between two steps.
# Python's default of 5 ms would add that much to every token.
_GIL_SWITCH_INTERVAL_S = 0.0005


@dataclass(frozen=True)
class ReplicaSettings:
    """What a replica is told when Serve starts it."""

    entry: ModelConfig
    num_gpus: float
    """The GPUs that Ray has reserved, which settles an entry's `num_gpus: auto`."""
    cache_sharers: int
    """How many replicas, of any model, might share this node's memory."""
    log_level: str
    stall_timeout_s: float

    @property
    def model(self) -> ModelConfig:
        return self.entry.model_copy(update={"num_gpus": self.num_gpus})


@final
class ModelReplica(ReplicaCalls):
    """The actor that holds one copy of a model. It reports its state to Control once a second."""

    async def __init__(self, settings: ReplicaSettings, control: DeploymentHandle[Any]) -> None:  # type: ignore[misc]
        configure_logging(settings.log_level)
        sys.setswitchinterval(_GIL_SWITCH_INTERVAL_S)
        self._control = control
        self._channels = Channels(self._serve, self._is_working)
        self._prefixes: deque[bytes] = deque(maxlen=_REPORTED_PREFIXES)
        self._metrics = ReplicaMetrics(settings.model.name)
        self._download = DownloadMeter()
        self._pinned: Commits = {}
        self._ranks: RankProcesses | None = None
        self._base_report = _first_report(settings.entry)
        self._report_wanted = asyncio.Event()
        self._adapter_checks = AdapterChecks(self._load_adapter, self._report_wanted.set)
        self._reporter = asyncio.create_task(self._keep_reporting())
        # On a worker with no ingress, nothing else watches the node's proxy.
        start_watchdog(role=None)
        try:
            self._service = await self._load(settings)
        except Exception as error:
            await self._wait_to_be_stopped(error)
        self._base_report = replace(self._base_report, state="serving")
        await self._send_report()

    async def __del__(self) -> None:
        self._reporter.cancel()
        if self._ranks:
            await asyncio.to_thread(self._ranks.close)
        self._base_report = replace(self._base_report, state="stopped")
        await self._send_report()

    async def open_channel(
        self, destination: Destination, ingress: str, channel_id: str
    ) -> AsyncIterator[bytes]:
        async with contextlib.aclosing(self._channels.open(ingress, channel_id)) as batches:
            async for batch in batches:
                yield batch

    async def submit(self, destination: Destination, channel_id: str, batch: bytes) -> None:
        self._channels.submit(channel_id, batch)

    async def flush_cache(self) -> bool:
        return await self._service.flush_cache()

    async def check_health(self) -> None:
        """Serve calls this method every few seconds, and replaces the replica if it raises."""
        if problem := self._problem():
            raise RuntimeError(problem)

    async def record_routing_stats(self) -> dict[str, Any]:
        """Gives Serve the hashes of recent prompt prefixes, and the adapters that failed to load.

        Serve passes them to every ingress. An ingress can then send a conversation to the replica
        that has it cached, even if the earlier turns went through another ingress.
        """
        held = self._service.held_adapters
        return {
            "prefixes": frozenset(self._prefixes),
            "refused_adapters": frozenset(self._adapter_checks.errors(held)),
        }

    async def record_autoscaling_stats(self) -> dict[str, int]:
        """Gives the autoscaling policy (control/policy.py) this replica's load."""
        return {REQUESTS_METRIC: self._channels.running_calls}

    async def _serve(
        self, options: CallOptions, call: Call[ServiceCalls, Any]
    ) -> AsyncGenerator[Any]:
        """Yields the events of one call from a channel, or its one result."""
        if not self._is_working():
            yield REPLICA_UNFIT
            return
        if options.delay_s:
            await asyncio.sleep(options.delay_s)
        if options.prompt_hash:
            self._prefixes.append(options.prompt_hash)
        work = call.run_on(self._service)
        if not isinstance(work, AsyncGenerator):
            yield await work
            return
        async with contextlib.aclosing(work):
            async for event in work:
                if options.adapter:
                    self._adapter_checks.note_event(options.adapter, event)
                yield event

    async def _load_adapter(self, adapter: Adapter) -> str | Failure:
        return await self._service.load_adapter(adapter)

    async def _load(self, settings: ReplicaSettings) -> "_Service":
        """Downloads and loads the model in a thread, so that reports keep going out meanwhile."""
        # The GPUs come first, so that a node that cannot serve does not download the model.
        device = await asyncio.to_thread(_choose_device, self._base_report.gpus)
        commits = await agree_on_commits(settings.model, self._control)
        self._base_report = replace(self._base_report, commits=commits)
        # The download comes next, so that a wrong name fails before the slowest imports.
        checkpoint = await asyncio.to_thread(fetch, settings.model, self._download, commits)
        on_gpus = device != "cpu"
        with starting_ranks(settings.model, on_gpus, settings.stall_timeout_s) as self._ranks:
            return await asyncio.to_thread(
                _start_service, settings, checkpoint, device, self._metrics, self._ranks
            )

    async def _wait_to_be_stopped(self, error: Exception) -> None:
        """Reports a failed load, and never returns.

        If the constructor raised, Serve would fail the whole application and never try the model
        again. A replica that stays in its constructor gets no traffic, and Control scales it away.
        """
        cause = str(error)
        if not isinstance(error, LoadError):
            cause = f"{type(error).__name__}: {cause}"
        logger.error("%s could not be loaded: %s", self._base_report.model, cause)
        self._base_report = replace(self._base_report, state="failed", error=cause)
        await asyncio.Event().wait()

    def _problem(self) -> str | None:
        """Why this replica must serve no more requests. None while all is well."""
        return self._service.problem or describe_conflict(self._base_report.commits, self._pinned)

    def _is_working(self) -> bool:
        return self._problem() is None

    async def _keep_reporting(self) -> None:
        while True:
            self._report_wanted.clear()
            await self._send_report()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(REPORT_INTERVAL_S):
                    await self._report_wanted.wait()

    async def _send_report(self) -> None:
        metrics = list(self._metrics.registry.collect())
        call = Call(ControlCalls.report, self._current_report(), metrics)
        try:
            async with asyncio.timeout(_REPORT_TIMEOUT_S):
                answer = await ask(self._control, call)
        except Exception as error:
            logger.debug("Control did not take a report: %r", error)
        else:
            self._channels.note_lost(answer.lost_ingresses)
            self._pinned = answer.pinned
            set_log_level(answer.log_level)
            self._adapter_checks.follow(answer.adapters_to_check)

    def _current_report(self) -> ReplicaReport:
        """The base report, with the figures of the running model or of the download added."""
        report = self._base_report
        if report.state == "serving":
            return replace(
                report,
                **self._service.report(),
                adapter_checks=self._adapter_checks.results,
                adapter_errors=self._adapter_checks.errors(self._service.held_adapters),
            )
        if report.state == "loading":
            download = self._download.read()
            if download.bytes_total:
                return replace(report, download=download)
        return report


def _first_report(config: ModelConfig) -> ReplicaReport:
    """Says which replica this is and where it runs."""
    context = serve.get_replica_context()
    gpus = tuple(f"cuda:{number}" for number in ray.get_gpu_ids())
    devices = gpus or ("cpu",) * config.ranks
    return ReplicaReport(
        app=context.app_name,
        model=config.name,
        id=context.replica_id.unique_id,
        node=ray.get_runtime_context().get_node_id(),
        pid=os.getpid(),
        device=devices[0],
        other_devices=devices[1:],
        state="loading",
        config=config,
        pin_key=PinKey.of(config),
    )


def _start_service(
    settings: ReplicaSettings,
    checkpoint: Checkpoint,
    device: str,
    metrics: ReplicaMetrics,
    ranks: RankProcesses | None,
) -> "_Service":
    """Imports torch, loads the checkpoint, and starts the service for the checkpoint's task."""
    # The imports make millions of objects and no garbage, so collecting would only slow them.
    gc.disable()
    from deployments.model.checkpoint.inspection import task_of
    from deployments.model.embed.loading import load_encoder
    from deployments.model.embed.service import EncoderService
    from deployments.model.generate.loading import load_model
    from deployments.model.generate.service import ModelService

    gc.freeze()
    gc.enable()

    config = settings.model
    task = task_of(checkpoint.folder)
    service: _Service
    if task == "generate":
        model = load_model(config, checkpoint, device, settings.cache_sharers, ranks)
        service = ModelService(model, config.max_in_flight, metrics)
    elif task == "transcribe":
        # Other models' replicas need not load FFmpeg's libraries.
        from deployments.model.speech.loading import load_speech_model
        from deployments.model.speech.service import SpeechService

        whisper = load_speech_model(config, checkpoint.folder, device, settings.cache_sharers)
        service = SpeechService(whisper, config.max_in_flight, metrics)
    else:
        encoder = load_encoder(config, checkpoint.folder, task, device)
        service = EncoderService(encoder, config.max_in_flight, metrics)
    # Freezing hides the loaded objects from the garbage collector. A full collection would
    # otherwise walk all of torch and transformers in the middle of a stream.
    gc.collect()
    gc.freeze()
    return service


def _choose_device(gpus: int) -> str:
    """The torch device to load the model on. A replica without GPUs need not import torch yet."""
    if not gpus:
        return "cpu"
    from deployments.model.devices import usable_device

    return usable_device(gpus)
