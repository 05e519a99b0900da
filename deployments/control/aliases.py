"""The aliases from the config file and those that admins have set."""

from collections.abc import Callable
from typing import Any

from deployments.config import MAX_ALIASES, AliasConfig
from deployments.contracts.failures import Failure, RequestError, invalid
from deployments.control.models.admin import WriteStore, conflict
from deployments.control.store.rows import NOT_CONFIGURED, StoredState
from deployments.control.store.unreadable import explain_unreadable


class AliasRegistry:
    """An admin may replace a configured alias. That holds until its entry in the file is edited."""

    def __init__(self, configured: list[AliasConfig]) -> None:
        self.by_name: dict[str, AliasConfig] = {}
        self.unreadable: dict[str, str] = {}
        """A message for each alias whose stored row cannot be read, by name."""
        self.stored_names: set[str] = set()
        self._configured = {alias.name: alias for alias in configured}
        self._digests = {alias.name: alias.digest for alias in configured}

    def has(self, name: str) -> bool:
        return name in self.by_name or name in self.unreadable

    def is_configured(self, name: str) -> bool:
        return name in self._configured

    def digest_for(self, name: str) -> str:
        """What a stored alias of this name must have been stored under, to be in force."""
        return self._digests.get(name, NOT_CONFIGURED)

    def adopt(self, stored: StoredState) -> None:
        in_force = {
            name: alias
            for (name, digest), alias in stored.aliases.items()
            if digest == self.digest_for(name)
        }
        self.unreadable = {
            name: explain_unreadable("the stored alias", cause)
            for (name, digest), cause in stored.unreadable_aliases.items()
            if digest == self.digest_for(name)
        }
        # An alias whose row has become unreadable goes on as it was.
        kept = {name: alias for name, alias in self.by_name.items() if name in self.unreadable}
        self.by_name = self._configured | kept | in_force
        self.stored_names = in_force.keys() | self.unreadable.keys()


class AliasAdmin:
    """Lists, sets and removes aliases."""

    def __init__(
        self, aliases: AliasRegistry, is_model: Callable[[str], bool], write_store: WriteStore
    ) -> None:
        """`is_model` says whether a name belongs to a model or to an adapter."""
        self._aliases = aliases
        self._is_model = is_model
        self._write_store = write_store

    def describe_all(self) -> list[dict[str, Any]]:
        names = self._aliases.by_name | self._aliases.unreadable
        return [self.describe(name) for name in names]

    def describe(self, name: str) -> dict[str, Any]:
        alias = self._aliases.by_name.get(name)
        fields = alias.model_dump(mode="json") if alias else {"targets": [], "fallbacks": []}
        error = self._aliases.unreadable.get(name)
        if alias:
            error = error or self._problem_of(alias)
        is_added = not self._aliases.is_configured(name)
        return {"name": name} | fields | {"added": is_added, "error": error}

    async def set(self, alias: AliasConfig) -> None:
        if self._is_model(alias.name):
            raise conflict(f"There is already a model or adapter {alias.name!r}.", "model_exists")
        for param, name in alias.named_models():
            if self._aliases.has(name) or name == alias.name:
                raise invalid(f"{param}: {name!r} is an alias. Name a model or an adapter.", param)
            if not self._is_model(name):
                message = f"{param}: there is no model {name!r}."
                raise RequestError(Failure(404, message, "model_not_found", param))
        if not self._aliases.has(alias.name) and len(self._aliases.by_name) >= MAX_ALIASES:
            raise conflict(f"There can be {MAX_ALIASES} aliases at most.", "too_many_aliases")
        digest = self._aliases.digest_for(alias.name)
        await self._write_store(lambda store: store.set_alias(digest, alias))

    async def remove(self, name: str) -> None:
        """Removing an admin's replacement of a configured alias brings the file's back."""
        if not self._aliases.has(name):
            message = f"There is no alias {name[:100]!r}."
            raise RequestError(Failure(404, message, "alias_not_found", "name"))
        if name not in self._aliases.stored_names:
            message = f"{name!r} comes from the config file: remove it there."
            raise conflict(message, "alias_is_configured")
        digest = self._aliases.digest_for(name)
        await self._write_store(lambda store: store.remove_alias(name, digest))

    def _problem_of(self, alias: AliasConfig) -> str | None:
        """What has gone wrong since the alias was set, by an edit or by a model's removal."""
        if self._is_model(alias.name):
            return "A model or an adapter has the same name, and gets the requests."
        for _, name in alias.named_models():
            if not self._is_model(name):
                return f"There is no model {name!r}."
        return None
