"""What Control does for the admin routes."""

import contextlib
import time
from typing import Any, final

from prometheus_client import Metric

from deployments.config import AdapterConfig, AliasConfig, AppConfig, KeyLimits, ModelConfig
from deployments.contracts.actors import AdminCalls
from deployments.contracts.audit import AuditFilter
from deployments.contracts.failures import RequestError
from deployments.contracts.keys import Key, KeyTerms, Team
from deployments.contracts.usage_reports import UsagePage, UsageSelection
from deployments.control.aliases import AliasAdmin
from deployments.control.gauges import own_gauges
from deployments.control.models.adapter_admin import AdapterAdmin
from deployments.control.models.adapter_listing import describe_adapters
from deployments.control.models.admin import ModelAdmin, name_taken
from deployments.control.models.changes import ModelChanger
from deployments.control.models.listing import describe_models
from deployments.control.models.versions import version_of
from deployments.control.state import ControlState
from deployments.control.store import audit_log
from deployments.control.store.queries import Store


@final
class AdminService(AdminCalls):
    """Implements `AdminCalls`, which describes each method. Errors are raised as `RequestError`."""

    def __init__(self, state: ControlState, config: AppConfig) -> None:
        self._state = state
        self._model_admin = ModelAdmin(state.models, state.adapters, state.write_store)
        self._adapter_admin = AdapterAdmin(
            state.adapters, state.models, state.ingresses, state.write_store, config.load_timeout_s
        )
        self._model_changer = ModelChanger(self._model_admin, state.ingresses, state.write_store)
        self._alias_admin = AliasAdmin(
            state.aliases,
            is_model=lambda name: state.models.has(name) or state.adapters.has(name),
            write_store=state.write_store,
        )

    async def list_keys(self, include_revoked: bool = False) -> list[Key]:
        if not include_revoked:
            return self._state.keys.all()
        revoked = await self._state.store.run(Store.read_revoked_keys)
        await self._state.reread_store()
        return self._state.keys.all() + revoked

    async def create_key(
        self,
        name: str,
        admin: bool,
        limits: KeyLimits,
        weight: float,
        terms: KeyTerms | None = None,
        imported_hash: str | None = None,
    ) -> tuple[Key, str | None]:
        terms = terms or KeyTerms()
        created = await self._state.keys.create(name, admin, limits, weight, terms, imported_hash)
        await self._state.reread_store()
        return created

    async def change_key(self, key_id: str, changes: dict[str, Any]) -> Key:
        await self._state.keys.change(key_id, changes)
        await self._state.reread_store()
        return self._state.keys.stored_key(key_id)

    async def rotate_key(self, key_id: str, grace_s: float) -> str:
        secret = await self._state.keys.rotate(key_id, grace_s)
        # The old secret may be gone already, so a failed read must not lose the new one.
        with contextlib.suppress(RequestError):
            await self._state.reread_store()
        return secret

    async def revoke_key(self, key_id: str) -> None:
        await self._state.keys.revoke(key_id)
        await self._state.reread_store()

    async def list_teams(self) -> list[Team]:
        return list(self._state.keys.teams.by_id.values())

    async def create_team(self, name: str, limits: KeyLimits, weight: float) -> Team:
        team = await self._state.keys.teams.create(name, limits, weight)
        await self._state.reread_store()
        return team

    async def change_team(self, team_id: str, changes: dict[str, Any]) -> Team:
        await self._state.keys.teams.change(team_id, changes)
        await self._state.reread_store()
        return self._state.keys.teams.get(team_id)

    async def delete_team(self, team_id: str) -> None:
        await self._state.keys.teams.delete(team_id)
        await self._state.reread_store()

    async def usage(self, selection: UsageSelection, after: tuple[str, ...] | None) -> UsagePage:
        # The database has no name for a key that comes from the environment or from a file.
        names = {key.id: key.name for key in self._state.keys.all() if key.source != "created"}
        return await self._state.usage.page(selection, after, names)

    async def list_models(self) -> list[dict[str, Any]]:
        return describe_models(self._state.models)

    async def load_model(
        self, name: str, min_replicas: int | None, max_replicas: int | None, options: dict[str, Any]
    ) -> None:
        await self._model_admin.load(name, min_replicas, max_replicas, options)

    async def unload_model(self, name: str) -> bool:
        return await self._model_admin.unload(name)

    async def add_model(self, config: ModelConfig) -> str:
        self._require_no_alias(config.name, *(adapter.name for adapter in config.adapters))
        return await self._model_admin.add(config)

    async def change_model(self, name: str, changes: dict[str, Any]) -> str:
        config = self._model_changer.changed_config(name, changes)
        if "adapters" in changes:
            self._require_no_alias(*(adapter.name for adapter in config.adapters))
            self._adapter_admin.require_settable(name, config.adapters)
        settings = {key: value for key, value in changes.items() if key not in ("name", "adapters")}
        if settings or "adapters" not in changes:
            await self._model_changer.change(name, settings)
        if "adapters" in changes:
            await self._adapter_admin.set_all(name, config.adapters)
        return version_of(self._state.models.get(name).current.app)

    async def remove_model(self, name: str) -> bool:
        return await self._model_admin.remove(name)

    async def list_adapters(self) -> list[dict[str, Any]]:
        return describe_adapters(self._state.adapters, self._state.models)

    async def add_adapter(self, model: str, config: AdapterConfig) -> dict[str, Any]:
        self._require_no_alias(config.name)
        return await self._adapter_admin.add(model, config)

    async def remove_adapter(self, name: str) -> None:
        await self._adapter_admin.remove(name)

    async def list_aliases(self) -> list[dict[str, Any]]:
        return self._alias_admin.describe_all()

    async def set_alias(self, alias: AliasConfig) -> dict[str, Any]:
        await self._alias_admin.set(alias)
        await self._state.ingresses.wait_until_all_synced()
        return self._alias_admin.describe(alias.name)

    async def remove_alias(self, name: str) -> None:
        await self._alias_admin.remove(name)
        await self._state.ingresses.wait_until_all_synced()

    async def list_audit_entries(self, wanted: AuditFilter) -> tuple[list[dict[str, Any]], bool]:
        return await self._state.store.run(lambda store: audit_log.read_page(store.engine, wanted))

    async def metrics(self) -> list[Metric]:
        now = time.monotonic()
        metrics = [*self._state.metrics.collect(now), *own_gauges(self._state, now)]
        # Saving before answering means that the next Control never shows a lower count.
        await self._state.save_metrics()
        return metrics

    def _require_no_alias(self, *names: str) -> None:
        for name in names:
            if self._state.aliases.has(name):
                raise name_taken(name, "an alias")
