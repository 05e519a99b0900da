"""Downloads a model's files onto the nodes that could serve it, without loading it."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from deployments.config import ModelConfig
from deployments.contracts.failures import Failure, RequestError
from deployments.contracts.reports import PullProgress
from deployments.model.checkpoint.download import DownloadMeter, LoadError, fetch

_REPORT_S = 0.5


async def pull(config: ModelConfig) -> AsyncIterator[PullProgress]:
    """One node after another, so that a shared cache is filled only once."""
    nodes = [node for node in await asyncio.to_thread(ray.nodes) if node["Alive"]]
    with_gpus, with_cpus = (
        [node for node in nodes if node["Resources"].get(name)] for name in ("GPU", "CPU")
    )
    for node in with_gpus or with_cpus or nodes:
        strategy = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        reports: Any = (
            ray.remote(_download).options(num_cpus=0, scheduling_strategy=strategy).remote(config)
        )
        try:
            async for reference in reports:
                if isinstance(report := await reference, str):
                    raise RequestError(Failure(422, report, "model_pull_failed"))
                yield report
        except RayError as error:
            raise RequestError(
                Failure(503, f"The download was interrupted: {error}", "model_pull_failed")
            ) from error


def _download(config: ModelConfig) -> Iterator[PullProgress | str]:
    meter = DownloadMeter()
    with ThreadPoolExecutor(1) as pool:
        fetching = pool.submit(fetch, config, meter)
        while not wait([fetching], _REPORT_S).done:
            yield meter.read()
    try:
        fetching.result()
    except LoadError as error:
        yield str(error)
    else:
        yield meter.read()
