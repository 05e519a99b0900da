"""Loads the adapters that Control asks this replica to check (see control/models/adapters.py)."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection

from deployments.contracts.adapters import ADAPTER_LOAD_FAILED, Adapter
from deployments.contracts.failures import Failure

logger = logging.getLogger(__name__)

_RETRY_INTERVAL_S = 1


class AdapterChecks:
    """Runs each check in the background, and keeps its result until Control has taken it."""

    def __init__(
        self,
        load: Callable[[Adapter], Awaitable[str | Failure]],
        on_result: Callable[[], None],
    ) -> None:
        self._load = load
        self._on_result = on_result
        self._checks: dict[str, asyncio.Task[str | Failure]] = {}
        self._errors: dict[str, str] = {}

    @property
    def results(self) -> dict[str, str | Failure]:
        """The version or the refusal that each finished check has found, by the check's id."""
        return {check_id: task.result() for check_id, task in self._checks.items() if task.done()}

    def follow(self, wanted: dict[str, Adapter]) -> None:
        """Starts the checks that are new, and drops those that Control no longer asks for."""
        for check_id in self._checks.keys() - wanted.keys():
            self._checks.pop(check_id).cancel()
        for check_id in wanted.keys() - self._checks.keys():
            task = asyncio.create_task(self._check(wanted[check_id]))
            task.add_done_callback(lambda _: self._on_result())
            self._checks[check_id] = task

    def note_event(self, version: str, event: object) -> None:
        """Looks at an event of a request for an adapter, and remembers if it is a failed load."""
        if isinstance(event, Failure) and event.code == ADAPTER_LOAD_FAILED:
            self._errors[version] = event.message

    def errors(self, held: Collection[str]) -> dict[str, str]:
        """Why requests could not load an adapter, by version. One that is `held` has recovered."""
        for version in held:
            self._errors.pop(version, None)
        return dict(self._errors)

    async def _check(self, adapter: Adapter) -> str | Failure:
        while True:
            try:
                result = await self._load(adapter)
            except Exception as error:
                logger.exception("Loading the adapter %s failed", adapter.name)
                return Failure(422, f"{type(error).__name__}: {error}", ADAPTER_LOAD_FAILED)
            if not isinstance(result, Failure) or result.code != "overloaded":
                return result
            await asyncio.sleep(_RETRY_INTERVAL_S)
