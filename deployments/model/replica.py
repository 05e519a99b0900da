"""The model deployment. Other processes import this module to name the class, so torch is imported late."""

import asyncio
import contextlib
import gc
import logging
import os
import sys
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import ray
from ray import serve
from ray.serve.handle import DeploymentHandle

from deployments.config import ModelConfig
from deployments.generation import Chat, Event, Failure, GenerationRequest, RequestError, Text, Tokenized
from deployments.messages import REPORT_INTERVAL_S, ReplicaReport
from deployments.model.download import LoadError

if TYPE_CHECKING:
    from deployments.model.service import ModelService

logger = logging.getLogger(__name__)
_Result = TypeVar("_Result")

_REPORT_TIMEOUT_S = 10
# The engine's thread waits this long for the GIL between two steps while the event loop is busy.
_GIL_SWITCH_INTERVAL_S = 0.0005


class ModelReplica:
    async def __init__(self, config: ModelConfig, cache_sharers: int, control: DeploymentHandle[Any]) -> None:  # type: ignore[misc]
        _log_to_stderr()
        sys.setswitchinterval(_GIL_SWITCH_INTERVAL_S)
        self._control = control
        gpus = ray.get_gpu_ids()
        self._state = ReplicaReport(
            model=config.name,
            id=serve.get_replica_context().replica_id.unique_id,
            node=ray.get_runtime_context().get_node_id(),
            pid=os.getpid(),
            device=f"cuda:{gpus[0]}" if gpus else "cpu",
            state="loading",
        )
        self._reporter = asyncio.create_task(self._keep_reporting())
        try:
            self._service = await asyncio.to_thread(_start_service, config, bool(gpus), cache_sharers)
        except Exception as error:
            reason = str(error) if isinstance(error, LoadError) else f"{type(error).__name__}: {error}"
            self._state = replace(self._state, state="failed", error=reason)
            await self._report()
            raise LoadError(f"{config.name} could not be loaded: {reason}") from None
        runner = self._service.model.engine.runner
        self._state = replace(self._state, state="serving", runner=runner.name, kernels=runner.kernels)
        await self._report()

    async def generate(self, request: GenerationRequest) -> AsyncIterator[Event]:
        async with contextlib.aclosing(self._service.generate(request)) as events:
            async for event in events:
                yield event

    async def tokenize(self, prompt: Chat | Text, with_pieces: bool) -> Tokenized | Failure:
        return await _off_the_loop(lambda: self._service.tokenize(prompt, with_pieces))

    async def detokenize(self, token_ids: list[int]) -> str | Failure:
        return await _off_the_loop(lambda: self._service.detokenize(token_ids))

    async def check_health(self) -> None:
        if not self._service.thread.alive:
            raise RuntimeError("the engine's thread has stopped")

    async def _keep_reporting(self) -> None:
        while True:
            await self._report()
            await asyncio.sleep(REPORT_INTERVAL_S)

    async def _report(self) -> None:
        state = self._state
        if state.state == "serving":
            engine = self._service.model.engine
            pool = engine.scheduler.pool
            state = replace(
                state,
                in_flight=self._service.in_flight,
                memory_bytes=engine.runner.weight_bytes + pool.size * engine.runner.block_bytes,
                kv_blocks=pool.size,
                kv_blocks_used=pool.size - pool.available,
            )
        try:
            async with asyncio.timeout(_REPORT_TIMEOUT_S):
                await self._control.report.remote(state)
        except Exception as error:
            logger.debug("Control did not take a report: %r", error)


def _start_service(config: ModelConfig, has_gpu: bool, cache_sharers: int) -> "ModelService":
    import torch

    from deployments.model.loading import load_model
    from deployments.model.service import ModelService

    on_cuda = has_gpu and torch.cuda.is_available()
    if has_gpu and not on_cuda:
        logger.warning("Ray gave %s a GPU, but torch cannot use CUDA here; running on the CPU", config.name)
    # Ray sets CUDA_VISIBLE_DEVICES, so this replica's GPU is always the first.
    model = load_model(config, "cuda:0" if on_cuda else "cpu", cache_sharers)
    # A full collection would otherwise walk all of torch and transformers, in the middle of a stream.
    gc.collect()
    gc.freeze()
    return ModelService(model, config.max_in_flight)


async def _off_the_loop(work: Callable[[], _Result]) -> _Result | Failure:
    try:
        return await asyncio.to_thread(work)
    except RequestError as error:
        return error.failure


def _log_to_stderr() -> None:
    package = logging.getLogger("deployments")
    package.addHandler(logging.StreamHandler())
    package.setLevel(logging.INFO)
    package.propagate = False
