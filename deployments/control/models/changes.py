"""An admin's change of a model's entry: it is rolled out first, and stored only if it serves."""

import asyncio
import time
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from deployments.config import ModelConfig
from deployments.contracts.failures import Failure, RequestError, invalid
from deployments.control.ingresses import Ingresses
from deployments.control.loops import POLL_INTERVAL_S
from deployments.control.models.admin import ModelAdmin, WriteStore, conflict
from deployments.control.models.entries import Entry
from deployments.control.models.model import Model, Proposal
from deployments.control.models.versions import SCALING_KEYS, UNVERSIONED_KEYS
from deployments.control.store.rows import Override, sleeping_digest
from deployments.validation import describe_errors


class ModelChanger:
    """Answers `PATCH /admin/models/{name}`."""

    def __init__(self, admin: ModelAdmin, ingresses: Ingresses, write_store: WriteStore) -> None:
        self._admin = admin
        self._ingresses = ingresses
        self._write_store = write_store
        # Each change is made to the entry that the one before it left.
        self._editing = asyncio.Lock()

    def changed_config(self, name: str, changes: dict[str, Any]) -> ModelConfig:
        """The model's entry with the changes made, or else a 400. None restores a default."""
        model = self._admin.get_readable(name)
        try:
            config = ModelConfig.model_validate(model.entry.config.as_written | changes)
        except ValidationError as error:
            location = error.errors()[0]["loc"]
            param = str(location[0]) if location else None
            raise invalid(f"{describe_errors(error)}.", param) from None
        if config.name != name:
            raise invalid("A model cannot be renamed. Add an alias, or another model.", "name")
        return config

    async def change(self, name: str, changes: dict[str, Any]) -> None:
        """Returns once every ingress sends new requests to the changed model."""
        if changes and changes.keys() <= UNVERSIONED_KEYS:
            await self._scale(name, changes)
        else:
            await self._roll(name, changes)
        await self._ingresses.wait_until_all_synced()

    async def _scale(self, name: str, changes: dict[str, Any]) -> None:
        async with self._editing:
            model = self._admin.get_readable(name)
            if model.proposal:
                # That change would store the replica counts that it began with.
                message = "Another change of the model is under way. Wait, or load the model."
                raise conflict(message, "change_in_progress")
            earlier = model.entry
            config = self.changed_config(name, changes)
            await self._store(earlier, config, _override_after(earlier, config, changes))
        if not changes.keys() & SCALING_KEYS:
            return  # A new price is no reason to try a failed model again.
        try:
            await self._load_if_wanted(model)
        except RequestError as error:
            async with self._editing:
                is_unchanged = model.entry.config.digest == config.digest
                if error.failure.code == "model_load_failed" and is_unchanged:
                    await self._store(earlier, earlier.config, earlier.last_load)
            raise

    async def _roll(self, name: str, changes: dict[str, Any]) -> None:
        async with self._editing:
            # A database that is down should refuse the change now, and not after the rollout.
            await self._write_store(lambda store: None)
            model = self._admin.get_readable(name)
            config = self.changed_config(name, changes)
            proposal = model.propose(config)
        try:
            await self._wait_for_rollout(model, proposal)
            await self._store(model.entry, config, _override_after(model.entry, config, changes))
        finally:
            if model.proposal is proposal:
                model.proposal = None
        await self._load_if_wanted(model)

    async def _load_if_wanted(self, model: Model) -> None:
        """Waits for the model's minimum of replicas, and does not wait out a backoff."""
        if model.current.wants_replicas and not model.current.has_minimum:
            model.current.load(time.monotonic())
            await self._admin.wait_until_serving(model)

    async def _wait_for_rollout(self, model: Model, proposal: Proposal) -> None:
        was_enabled = model.current.enabled
        while model.rollout or model.current.app != proposal.app:
            if model.proposal is not proposal:
                raise conflict("The model was changed again meanwhile.", "superseded")
            if cause := model.failed_versions.get(proposal.app):
                message = f"{model.name} stays as it was, as the change could not load: {cause}"
                raise RequestError(Failure(422, message, "model_load_failed"))
            if was_enabled and (model.current.drain or not model.current.enabled):
                raise conflict("The model was unloaded meanwhile.", "superseded")
            self._admin.require_present(model)
            await asyncio.sleep(POLL_INTERVAL_S)

    async def _store(self, entry: Entry, config: ModelConfig, override: Override | None) -> None:
        if entry.is_added:
            if override:
                is_in_force = override.config_digest == entry.digest
                digest = config.digest if is_in_force else sleeping_digest(config.digest)
                override = replace(override, config_digest=digest)
            await self._write_store(lambda store: store.change_added_model(config, override))
        else:
            await self._write_store(
                lambda store: store.change_configured_model(entry.digest, config, override)
            )


def _override_after(entry: Entry, config: ModelConfig, changes: dict[str, Any]) -> Override | None:
    """An admin's earlier load or unload stays, except where it would hide the change."""
    override = entry.last_load
    if override is None:
        return None
    if changes.keys() & {"min_replicas", "max_replicas"}:
        override = replace(override, min_replicas=None, max_replicas=None)
    if config.load == entry.config.load:
        return override
    # The new `load` setting takes over, and the settings wait for an admin's next load.
    return override.set_aside(entry.digest)
