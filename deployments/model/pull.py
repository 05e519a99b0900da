"""Downloads a model's files onto the nodes that could serve it, without loading it."""

import asyncio
import io
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import ray
from huggingface_hub.utils.tqdm import tqdm
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from deployments.config import ModelConfig
from deployments.generation import Failure, RequestError
from deployments.messages import PullProgress
from deployments.model.download import LoadError, fetch

_REPORT_S = 0.5


async def pull(config: ModelConfig) -> AsyncIterator[PullProgress]:
    """One node after another, so that a shared cache is filled only once."""
    nodes = [node for node in await asyncio.to_thread(ray.nodes) if node["Alive"]]
    with_gpus, with_cpus = ([node for node in nodes if node["Resources"].get(name)] for name in ("GPU", "CPU"))
    for node in with_gpus or with_cpus or nodes:
        strategy = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        reports: Any = ray.remote(_download).options(num_cpus=0, scheduling_strategy=strategy).remote(config)
        try:
            async for reference in reports:
                if isinstance(report := await reference, str):
                    raise RequestError(Failure(422, report, "model_pull_failed"))
                yield report
        except RayError as error:
            raise RequestError(Failure(503, f"The download was interrupted: {error}", "model_pull_failed")) from error


def _download(config: ModelConfig) -> Iterator[PullProgress | str]:
    byte_bars: list[Any] = []

    class Bar(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"file": io.StringIO(), "disable": False})  # type: ignore[no-untyped-call]
            if options.get("unit") == "B":
                byte_bars.append(self)

    with ThreadPoolExecutor(1) as pool:
        fetching, finished = pool.submit(fetch, config, Bar), False
        while not finished:
            finished = bool(wait([fetching], _REPORT_S).done)
            # There are bars for the transfer and for the files, and either may be ahead.
            done, total = (
                max((int(getattr(bar, name) or 0) for bar in byte_bars), default=0) for name in ("n", "total")
            )
            if isinstance(error := fetching.exception() if finished else None, LoadError):
                yield str(error)
            elif error:
                raise error
            else:
                yield PullProgress(min(done, total), total)
