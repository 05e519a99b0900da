"""Starts and deletes the Serve applications of added models.

A model from the config file is a deployment of the main application. A model that an admin adds
gets an application of its own, so that adding it restarts nothing.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Collection

from ray import serve
from ray.serve.schema import ApplicationStatus, ServeStatus

from deployments.config import ModelConfig
from deployments.control.models.lifecycle import Lifecycle

logger = logging.getLogger(__name__)

BindModel = Callable[[ModelConfig], serve.Application]
"""Builds the Serve application for a model's entry."""


class AddedApplications:
    """Keeps Serve's applications in step with the added models."""

    def __init__(self, main_app: str, bind_model: BindModel) -> None:
        self.deployed: set[str] = set()
        """The names of the added models' applications that Serve has accepted."""
        self._prefix = f"{main_app}-added-"
        self._bind_model = bind_model

    def name_for(self, config: ModelConfig) -> str:
        """The application's name. A changed entry gets another name, and so a new application."""
        return f"{self._prefix}{config.digest}"

    async def reconcile(self, added: Collection[Lifecycle], status: ServeStatus) -> None:
        """Deletes the applications that belong to no model, and starts those that are missing."""
        wanted = {model.app for model in added}
        existing = {app for app in status.applications if app.startswith(self._prefix)}
        running = {
            app for app in existing if status.applications[app].status != ApplicationStatus.DELETING
        }
        for app in running - wanted:
            await self._delete(app)
        self.deployed = running & wanted
        for model in added:
            if model.app not in existing and not model.in_backoff:
                await self._start(model)

    async def _delete(self, app: str) -> None:
        try:
            await asyncio.to_thread(serve.delete, app)
        except Exception:
            logger.exception("Serve could not delete %s", app)

    async def _start(self, model: Lifecycle) -> None:
        def run() -> None:
            application = self._bind_model(model.config)
            target = serve.RunTarget(application, name=model.app, route_prefix=None)
            serve.run_many([target], wait_for_applications_running=False)

        try:
            await asyncio.to_thread(run)
        except Exception as error:
            # One bad entry must not keep Control from starting, or other models from being added.
            logger.exception("Serve refused %s", model.config.name)
            model.fail(f"Serve refused its settings: {error}", time.monotonic())
        else:
            self.deployed.add(model.app)
