"""The model deployment. Other processes import this module to name the class, so torch is imported late."""

import asyncio
import contextlib
import gc
import logging
import os
import sys
from collections import deque
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, final

import ray
from ray import serve
from ray.serve.handle import DeploymentHandle

from deployments.config import ModelConfig
from deployments.contracts.actors import ControlCalls, ReplicaCalls, ServiceCalls
from deployments.contracts.calls import Call, ask
from deployments.contracts.failures import REPLICA_UNFIT
from deployments.contracts.reports import REPORT_INTERVAL_S, ReplicaReport
from deployments.contracts.routing import RoutingInfo
from deployments.logs import configure_logging
from deployments.model.checkpoint.download import DownloadMeter, LoadError, fetch
from deployments.model.heartbeats import Heartbeats
from deployments.model.metrics import ReplicaMetrics

if TYPE_CHECKING:
    from deployments.model.embed.service import EncoderService
    from deployments.model.generate.service import ModelService

logger = logging.getLogger(__name__)

_REPORT_TIMEOUT_S = 3
_REPORTED_PREFIXES = 1024
# The engine's thread waits this long for the GIL between two steps while the event loop is busy.
_GIL_SWITCH_INTERVAL_S = 0.0005


@dataclass(frozen=True)
class ReplicaSettings:
    model: ModelConfig
    cache_sharers: int
    """How many replicas, of any model, might share this node's memory."""
    log_level: str


@final
class ModelReplica(ReplicaCalls):
    async def __init__(self, settings: ReplicaSettings, control: DeploymentHandle[Any]) -> None:  # type: ignore[misc]
        configure_logging(settings.log_level)
        sys.setswitchinterval(_GIL_SWITCH_INTERVAL_S)
        self._control = control
        self._heartbeats = Heartbeats(self._is_working)
        self._prefixes: deque[bytes] = deque(maxlen=_REPORTED_PREFIXES)
        self._metrics = ReplicaMetrics(settings.model.name)
        self._download = DownloadMeter()
        context, gpus = serve.get_replica_context(), ray.get_gpu_ids()
        self._state = ReplicaReport(
            app=context.app_name,
            model=settings.model.name,
            id=context.replica_id.unique_id,
            node=ray.get_runtime_context().get_node_id(),
            pid=os.getpid(),
            device=f"cuda:{gpus[0]}" if gpus else "cpu",
            state="loading",
        )
        self._reporter = asyncio.create_task(self._keep_reporting())
        try:
            self._service = await asyncio.to_thread(
                _start_service, settings, bool(gpus), self._metrics, self._download
            )
        except Exception as error:
            reason = (
                str(error) if isinstance(error, LoadError) else f"{type(error).__name__}: {error}"
            )
            logger.error("%s could not be loaded: %s", settings.model.name, reason)
            self._state = replace(self._state, state="failed", error=reason)
            # If this raised, Serve would fail the whole application and never try the model again.
            # A replica that stays in its constructor gets no traffic, and Control scales it away.
            await asyncio.Event().wait()
        self._state = replace(self._state, state="serving")
        await self._report()

    async def __del__(self) -> None:
        self._reporter.cancel()
        self._state = replace(self._state, state="stopped")
        await self._report()

    async def serve(
        self, routing: RoutingInfo, call: Call[ServiceCalls, Any]
    ) -> AsyncIterator[Any]:
        if not self._is_working():
            yield REPLICA_UNFIT
            return
        await asyncio.sleep(routing.delay_s)
        self._prefixes.extend(routing.prefixes)
        work = call.run_on(self._service)
        async with contextlib.aclosing(self._heartbeats.around(routing.ingress, work)) as events:
            async for event in events:
                yield event

    async def flush_cache(self) -> bool:
        return await self._service.flush_cache()

    async def check_health(self) -> None:
        if problem := self._service.problem:
            raise RuntimeError(problem)

    async def record_routing_stats(self) -> dict[str, Any]:
        """Lets an ingress route a conversation whose earlier turns went through another."""
        return {"prefixes": frozenset(self._prefixes)}

    def _is_working(self) -> bool:
        return self._service.problem is None

    async def _keep_reporting(self) -> None:
        while True:
            await self._report()
            await asyncio.sleep(REPORT_INTERVAL_S)

    async def _report(self) -> None:
        state, metrics = self._state, self._metrics
        if state.state == "serving":
            state = replace(state, **self._service.report())
        elif state.state == "loading" and (download := self._download.read()).bytes_total:
            state = replace(state, download=download)
        try:
            async with asyncio.timeout(_REPORT_TIMEOUT_S):
                self._heartbeats.note_lost(
                    await ask(
                        self._control,
                        Call(ControlCalls.report, state, list(metrics.registry.collect())),
                    )
                )
        except Exception as error:
            logger.debug("Control did not take a report: %r", error)


def _start_service(
    settings: ReplicaSettings, has_gpu: bool, metrics: ReplicaMetrics, download: DownloadMeter
) -> "ModelService | EncoderService":
    config = settings.model
    checkpoint = fetch(
        config, download
    )  # first, so that a wrong name fails before the slow imports
    gc.disable()  # the imports make millions of objects and no garbage
    import torch

    from deployments.model.checkpoint.weights import task_of
    from deployments.model.embed.loading import load_encoder
    from deployments.model.embed.service import EncoderService
    from deployments.model.generate.loading import load_model
    from deployments.model.generate.service import ModelService

    gc.freeze()
    gc.enable()
    on_cuda = has_gpu and torch.cuda.is_available()
    if has_gpu and not on_cuda:
        logger.warning(
            "Ray gave %s a GPU, but torch cannot use CUDA here; running on the CPU", config.name
        )
    # Ray sets CUDA_VISIBLE_DEVICES, so this replica's GPU is always the first.
    device, task = "cuda:0" if on_cuda else "cpu", task_of(checkpoint.folder)
    service = (
        ModelService(
            load_model(config, checkpoint, device, settings.cache_sharers),
            config.max_in_flight,
            metrics,
        )
        if task == "generate"
        else EncoderService(
            load_encoder(config, checkpoint.folder, task, device), config.max_in_flight, metrics
        )
    )
    # A full collection would otherwise walk all of torch and transformers, in the middle of a stream.
    gc.collect()
    gc.freeze()
    return service
