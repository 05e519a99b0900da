"""An admin's change of a model's entry: it is rolled out first, and stored only if it serves."""

import asyncio
import time
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from deployments.config import ModelConfig, describe_errors
from deployments.contracts.failures import Failure, RequestError, invalid
from deployments.control.ingresses import Ingresses
from deployments.control.loops import POLL_INTERVAL_S
from deployments.control.models.admin import ModelAdmin, WriteStore, conflict
from deployments.control.models.entries import Entry
from deployments.control.models.model import Model, Proposal
from deployments.control.models.versions import SCALING_KEYS
from deployments.control.store.rows import Override


class ModelChanger:
    """Answers `PATCH /admin/models/{name}`."""

    def __init__(self, admin: ModelAdmin, ingresses: Ingresses, write_store: WriteStore) -> None:
        self._admin = admin
        self._ingresses = ingresses
        self._write_store = write_store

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

    async def change(self, config: ModelConfig, changed_keys: set[str]) -> None:
        """Returns once every ingress sends new requests to the changed model."""
        model = self._admin.get_readable(config.name)
        if changed_keys and changed_keys <= SCALING_KEYS:
            await self._scale(model, config, changed_keys)
            return
        # A database that is down should refuse the change now, and not after the rollout.
        await self._write_store(lambda store: None)
        proposal = model.propose(config)
        try:
            await self._wait_for_rollout(model, proposal)
            await self._store(model.entry, config, changed_keys)
        finally:
            if model.proposal is proposal:
                model.proposal = None
        if model.current.wants_replicas:
            await self._admin.wait_until_serving(model)
        await self._ingresses.wait_until_all_synced()

    async def _scale(self, model: Model, config: ModelConfig, changed_keys: set[str]) -> None:
        if model.proposal:
            # That change would store the replica counts that it began with.
            message = "Another change of the model is under way. Wait for it, or load the model."
            raise conflict(message, "change_in_progress")
        await self._store(model.entry, config, changed_keys)
        if model.current.wants_replicas:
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

    async def _store(self, entry: Entry, config: ModelConfig, changed_keys: set[str]) -> None:
        override = _override_after(entry.override, changed_keys)
        if entry.is_added:
            override = replace(override, config_digest=config.digest) if override else None
            await self._write_store(lambda store: store.change_added_model(config, override))
        else:
            await self._write_store(
                lambda store: store.change_configured_model(entry.digest, config, override)
            )


def _override_after(override: Override | None, changed_keys: set[str]) -> Override | None:
    """An admin's earlier load or unload stays, except where it would hide the change."""
    if override is None or "load" in changed_keys:
        return None
    if changed_keys & {"min_replicas", "max_replicas"}:
        return replace(override, min_replicas=None, max_replicas=None)
    return override
