"""Downloads a model's files onto the nodes that could serve the model, without loading it."""

import asyncio
from collections.abc import AsyncIterator, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from deployments.config import ModelConfig
from deployments.contracts.failures import Failure, RequestError
from deployments.contracts.reports import Commits, PullProgress
from deployments.model.checkpoint.download import fetch, resolve_commits
from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.progress import DownloadMeter

_REPORT_INTERVAL_S = 0.5


async def pull(
    config: ModelConfig, pinned: Commits, node_ids: Collection[str] = ()
) -> AsyncIterator[PullProgress]:
    """Downloads the model on these nodes or else on all that could serve it, and yields progress.

    The nodes take turns, so that a cache that they share is filled only once. All get the same
    commits: the pinned ones, or else those that the first node resolves.
    """
    commits = pinned
    for node_id in node_ids or await asyncio.to_thread(_serving_node_ids):
        on_that_node = NodeAffinitySchedulingStrategy(node_id, soft=False)
        task = ray.remote(_download).options(num_cpus=0, scheduling_strategy=on_that_node)
        references: Any = task.remote(config, commits)
        try:
            async for reference in references:
                report = await reference
                if isinstance(report, LoadError):
                    raise RequestError(Failure(422, str(report), "model_pull_failed"))
                if isinstance(report, PullProgress):
                    yield report
                else:
                    commits = report
        except RayError as error:
            message = f"The download was interrupted: {error}"
            raise RequestError(Failure(503, message, "model_pull_failed")) from error


def _serving_node_ids() -> list[str]:
    """Returns the live nodes that have GPUs, or else those that have CPUs, or else all of them."""
    alive = [node for node in ray.nodes() if node["Alive"]]
    with_gpus = [node for node in alive if node["Resources"].get("GPU")]
    with_cpus = [node for node in alive if node["Resources"].get("CPU")]
    return [node["NodeID"] for node in with_gpus or with_cpus or alive]


def _download(config: ModelConfig, known: Commits) -> Iterator[PullProgress | Commits | LoadError]:
    """Runs as a Ray task that fetches the model's files. Yields the progress, then the commits.

    A LoadError is yielded and not raised, because Ray would add a traceback to its message.
    """
    meter = DownloadMeter()

    def resolve_and_fetch() -> Commits:
        commits = resolve_commits(config, known)
        fetch(config, meter, commits)
        return commits

    with ThreadPoolExecutor(max_workers=1) as pool:
        fetching = pool.submit(resolve_and_fetch)
        while not wait([fetching], timeout=_REPORT_INTERVAL_S).done:
            yield meter.read()
    try:
        commits = fetching.result()
    except LoadError as error:
        yield error
    else:
        yield meter.read()
        yield commits
