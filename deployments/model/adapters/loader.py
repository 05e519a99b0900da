"""Fetches adapters and puts them in the runner's slots. Every call here blocks."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from deployments.contracts.adapters import ADAPTER_LOAD_FAILED, Adapter
from deployments.contracts.failures import Failure, RequestError, overloaded
from deployments.engine.runners.base import AdapterSlots, Runner
from deployments.kernels.adapters import AdapterWeights
from deployments.model.adapters.base import ServedBase
from deployments.model.adapters.pool import NoRoomError
from deployments.model.adapters.reading import read_adapter
from deployments.model.checkpoint.download import fetch_adapter
from deployments.model.checkpoint.errors import LoadError

logger = logging.getLogger(__name__)


class AdapterLoader:
    """Its methods raise a RequestError that says why an adapter cannot be served."""

    def __init__(self, runner: Runner, base_source: str) -> None:
        self._runner = runner
        self._base_source = base_source
        self._filled_slots: set[int] = set()

    def check(self, adapter: Adapter) -> str:
        """Downloads the adapter and reads it through, but keeps nothing. Returns its version."""
        with self._explain_errors(adapter):
            version, _ = self._read(adapter)
        return version

    def load(self, adapter: Adapter, slot: int) -> int:
        """Replaces what the slot holds, and returns the adapter's size in bytes."""
        with self._explain_errors(adapter):
            self.unload(slot)
            _, weights = self._read(adapter)
            size = self._slots().load_adapter(slot, weights)
        self._filled_slots.add(slot)
        logger.info("Loaded the adapter %s, which takes %.1f MB", adapter.name, size / 1e6)
        return size

    def unload(self, slot: int) -> None:
        self._slots().load_adapter(slot, {})
        self._filled_slots.discard(slot)

    def _slots(self) -> AdapterSlots:
        runner = self._runner
        if runner.adapter_slots is None:
            raise LoadError(
                f"adapters need the fused runner, and this model has the {runner.name} one"
            )
        return runner.adapter_slots

    def _read(self, adapter: Adapter) -> tuple[str, AdapterWeights]:
        base = ServedBase(self._slots().program, self._base_source)
        files = fetch_adapter(adapter.source, adapter.revision, adapter.version)
        if adapter.version not in (None, files.revision):
            raise LoadError(
                f"the files in {adapter.source} have changed since it was first loaded. "
                "Add the adapter again, or unload and load its model"
            )
        return files.revision, read_adapter(files.folder, base)

    @contextmanager
    def _explain_errors(self, adapter: Adapter) -> Iterator[None]:
        try:
            yield
        except (MemoryError, torch.OutOfMemoryError) as error:
            cause = f"there is no memory for the adapter: {error}"
            if self._filled_slots:
                raise NoRoomError(overloaded(f"For now, {cause}.").failure) from error
            raise _refusal(cause) from error
        except LoadError as error:
            raise _refusal(str(error)) from error
        except Exception as error:
            logger.exception("The adapter %s could not be loaded", adapter.name)
            raise _refusal(f"{type(error).__name__}: {error}") from error


def _refusal(cause: str) -> RequestError:
    return RequestError(Failure(422, f"{cause.rstrip('.')}.", ADAPTER_LOAD_FAILED))
