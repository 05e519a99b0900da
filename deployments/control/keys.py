"""All API keys in force: those in the database, and those from the environment and from files."""

import asyncio
import logging
import secrets
import time
import uuid
from dataclasses import replace
from typing import Any

from deployments.config import KeyLimits
from deployments.contracts.failures import Failure, RequestError, invalid
from deployments.contracts.keys import Key, KeySet, hash_key
from deployments.control.key_sources import ConfiguredKeys, read_configured_keys
from deployments.control.store.async_store import AsyncStore
from deployments.control.store.queries import Store
from deployments.control.store.rows import StoredState

logger = logging.getLogger(__name__)


class KeyRegistry:
    """Merges stored and configured keys into the `KeySet` that the ingresses receive.

    `create`, `change` and `revoke` only write to the database. The change is in force after the
    next `adopt`.
    """

    def __init__(self, store: AsyncStore) -> None:
        self.current = KeySet(version="", by_hash={}, ever_had_key=False)
        self._store = store
        self._stored: dict[str, Key] = {}
        self._unreadable: dict[str, Key] = {}
        self._configured = ConfiguredKeys(by_hash={}, problems=[])

    def all(self) -> list[Key]:
        """Every key that has not been revoked, including those that cannot be read."""
        return [*self.current.by_hash.values(), *self.current.unreadable.values()]

    def stored_key(self, key_id: str) -> Key:
        """Finds a key that an admin may change or revoke, or raises a 404 or a 409."""
        key = next((key for key in self.all() if key.id == key_id), None)
        if key is None:
            raise RequestError(Failure(404, "There is no key with that id.", "key_not_found"))
        if key.source != "created":
            message = (
                f"That key comes from {key.name}: remove it there, or limit it with key_defaults."
            )
            raise RequestError(Failure(409, message, "key_is_configured"))
        return key

    async def reread_configured(self) -> None:
        """Reads the key variables and key files again, and logs each problem that is new."""
        configured = await asyncio.to_thread(read_configured_keys)
        for problem in set(configured.problems) - set(self._configured.problems):
            logger.error("%s", problem)
        self._configured = configured
        # A key that could not be read still shows that the operator wants authentication.
        self._rebuild(had_key=bool(configured.problems))

    async def adopt(self, stored: StoredState) -> None:
        """Puts the keys that were read from the database in force."""
        self._stored = stored.keys
        self._unreadable = stored.unreadable_keys
        self._rebuild(had_key=stored.had_key)
        if self._configured.by_hash and not stored.had_key:
            await self._store.run(Store.mark_had_key)

    async def create(
        self, name: str, admin: bool, limits: KeyLimits, weight: float
    ) -> tuple[Key, str]:
        """Stores a new key, and returns it with its secret."""
        has_admin = any(key.admin for key in self.current.by_hash.values())
        if not admin and not has_admin:
            message = "The first key must be an admin key, or nobody could manage the server."
            raise invalid(message, "admin")
        secret = f"rl-{secrets.token_urlsafe(32)}"
        key_id = f"key_{secrets.token_hex(8)}"
        key = Key(key_id, name, admin, limits, weight, created=int(time.time()))
        await self._store.run(lambda store: store.add_key(hash_key(secret), key))
        return key, secret

    async def change(self, key_id: str, changes: dict[str, Any]) -> None:
        """Stores a new name, weight or limits for a key."""
        key = self.stored_key(key_id)
        if key.error:
            raise RequestError(Failure(409, key.error, "key_unreadable"))
        await self._store.run(lambda store: store.change_key(key.id, changes))

    async def revoke(self, key_id: str) -> None:
        key = self.stored_key(key_id)
        await self._store.run(lambda store: store.revoke_key(key.id))

    def _rebuild(self, had_key: bool) -> None:
        """Gives `current` a new version if anything in it changes, so that ingresses fetch it."""
        by_hash = self._configured.by_hash | self._stored
        has_key = bool(by_hash or self._unreadable)
        rebuilt = replace(
            self.current,
            by_hash=by_hash,
            ever_had_key=had_key or has_key or self.current.ever_had_key,
            unreadable=self._unreadable,
        )
        if rebuilt != self.current:
            self.current = replace(rebuilt, version=uuid.uuid4().hex)
