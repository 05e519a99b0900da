"""Starts and deletes the Serve applications that run the models' versions."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor

from ray import serve
from ray.serve.schema import ApplicationStatus, ServeStatus

from deployments.config import ModelConfig
from deployments.control.models.lifecycle import Lifecycle
from deployments.control.models.versions import VersionNames

logger = logging.getLogger(__name__)

BindModel = Callable[[ModelConfig, int], serve.Application]
"""Builds the Serve application for a model's entry, with so many replicas to begin with."""


class Applications:
    """Keeps Serve's applications in step with the versions."""

    def __init__(self, names: VersionNames, bind_model: BindModel) -> None:
        self.deployed: set[str] = set()
        """The names of the wanted applications that Serve has accepted."""
        self._names = names
        self._bind_model = bind_model
        self._deletions: dict[str, asyncio.Task[None]] = {}

    def existing(self, status: ServeStatus) -> set[str]:
        return set(filter(self._names.is_ours, status.applications))

    def with_running_replicas(self, status: ServeStatus) -> set[str]:
        return {
            app
            for app in self.existing(status)
            for deployment in status.applications[app].deployments.values()
            if "RUNNING" in deployment.replica_states
        }

    async def reconcile(
        self, active: Collection[Lifecycle], retiring: Collection[Lifecycle], status: ServeStatus
    ) -> None:
        """Deletes the applications that belong to no version, and starts the active ones'."""
        wanted = {version.app for version in (*active, *retiring)}
        existing = self.existing(status)
        running = {
            app
            for app in existing - self._deletions.keys()
            if status.applications[app].status != ApplicationStatus.DELETING
        }
        for app in running - wanted:
            self._begin_deletion(app)
        self.deployed = running & wanted
        for version in active:
            if version.app not in existing and not version.in_backoff:
                await self._start(version)

    async def delete_all(self, status: ServeStatus) -> None:
        """Each deletion gets a thread, as Control is about to be killed and none may wait."""
        apps = self.existing(status)
        threads = ThreadPoolExecutor(max(1, len(apps)))
        loop = asyncio.get_running_loop()
        await asyncio.gather(*(loop.run_in_executor(threads, _delete, app) for app in apps))

    def _begin_deletion(self, app: str) -> None:
        """A deletion lasts until the replicas have stopped, so nothing waits for it."""
        self._deletions[app] = asyncio.create_task(asyncio.to_thread(_delete, app))
        self._deletions[app].add_done_callback(lambda _: self._deletions.pop(app))

    async def _start(self, version: Lifecycle) -> None:
        initial_replicas, _ = version.bounds

        def run() -> None:
            application = self._bind_model(version.config, initial_replicas)
            serve.run_many(
                [serve.RunTarget(application, name=version.app, route_prefix=None)],
                wait_for_ingress_deployment_creation=False,
                wait_for_applications_running=False,
            )

        try:
            await asyncio.to_thread(run)
        except Exception as error:
            # One bad entry must not keep Control from starting, or other models from being added.
            logger.exception("Serve refused %s", version.config.name)
            version.fail(f"Serve refused its settings: {error}", time.monotonic())
        else:
            self.deployed.add(version.app)


def _delete(app: str) -> None:
    try:
        serve.delete(app)
    except TimeoutError:
        pass  # Serve goes on with the deletion. Only its client has stopped waiting.
    except Exception:
        logger.exception("Serve could not delete %s", app)
