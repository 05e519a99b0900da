"""All API keys: those in the database, and those from the environment and from files."""

import asyncio
import logging
import secrets
import time
from typing import Any

from deployments.config import KeyLimits
from deployments.contracts.failures import Failure, RequestError, invalid
from deployments.contracts.keys import Key, KeyTerms, hash_key
from deployments.control.key_sources import ConfiguredKeys, read_configured_keys
from deployments.control.key_versions import KeyVersions
from deployments.control.store.async_store import AsyncStore
from deployments.control.store.key_writing import KEY_NOT_FOUND, SECRET_TAKEN
from deployments.control.store.queries import Store
from deployments.control.store.rows import StoredState
from deployments.control.teams import TeamRegistry

logger = logging.getLogger(__name__)


class KeyRegistry:
    """Merges stored and configured keys into the `KeySet` that the ingresses receive.

    `create`, `change`, `rotate` and `revoke` only write to the database. The change is in force
    after the next `adopt`.
    """

    def __init__(self, store: AsyncStore) -> None:
        self.versions = KeyVersions()
        self.teams = TeamRegistry(store)
        self._store = store
        self._stored = StoredState()
        self._configured = ConfiguredKeys(by_hash={}, problems=[])

    def all(self) -> list[Key]:
        """Every key that has not been revoked, including those that cannot be read."""
        return self.versions.current.all()

    def stored_key(self, key_id: str) -> Key:
        """Finds a key that an admin may change or revoke, or raises a 404 or a 409."""
        key = next((key for key in self.all() if key.id == key_id), None)
        if key is None:
            raise RequestError(KEY_NOT_FOUND)
        if key.source != "created":
            message = (
                f"That key comes from {key.name}: remove it there, or limit it with key_defaults."
            )
            raise RequestError(Failure(409, message, "key_is_configured"))
        return key

    async def reread_configured(self) -> None:
        """Reads the key variables and key files again, and logs each problem that is new."""
        configured = await asyncio.to_thread(read_configured_keys)
        if configured == self._configured:
            return
        for problem in set(configured.problems) - set(self._configured.problems):
            logger.error("%s", problem)
        self._configured = configured
        self._rebuild()

    async def adopt(self, stored: StoredState) -> None:
        """Puts the keys and teams that were read from the database in force."""
        earlier = self._stored
        self._stored = stored
        self.teams.by_id = stored.teams
        # The store gives the same dictionary again until a key or a team changes.
        if stored.keys is not earlier.keys or stored.had_key != earlier.had_key:
            self._rebuild()
        if self._configured.by_hash and not stored.had_key:
            await self._store.run(Store.mark_had_key)

    async def create(
        self,
        name: str,
        admin: bool,
        limits: KeyLimits,
        weight: float,
        terms: KeyTerms,
        imported_hash: str | None,
    ) -> tuple[Key, str | None]:
        """Stores a new key. Returns it with its secret, unless that is an imported one."""
        key = Key(
            f"key_{secrets.token_hex(8)}",
            name,
            admin,
            limits,
            weight,
            created=int(time.time()),
            team=self.teams.for_key(terms.team),
            expires_at=terms.expires_at,
            disabled=terms.disabled,
            metadata=terms.metadata or None,
        )
        self._check_first_key(key)
        if imported_hash in self._configured.by_hash:
            raise RequestError(SECRET_TAKEN)
        secret = _new_secret()
        secret_hash = imported_hash or hash_key(secret)
        await self._store.run(lambda store: store.add_key(secret_hash, key))
        return key, None if imported_hash else secret

    async def change(self, key_id: str, changes: dict[str, Any]) -> None:
        """Stores a new name, weight, limits or `KeyTerms` for a key."""
        key = self._readable_key(key_id)
        terms = KeyTerms(**{name: changes.get(name) for name in KeyTerms.model_fields})
        self.teams.for_key(terms.team)
        has_configured_admin = any(each.admin for each in self._configured.by_hash.values())
        needs_stored_admin = key.admin and terms.can_lock_out and not has_configured_admin
        await self._store.run(lambda store: store.change_key(key.id, changes, needs_stored_admin))

    async def rotate(self, key_id: str, grace_s: float) -> str:
        """Gives the key a new secret, and returns that."""
        key = self._readable_key(key_id)
        secret = _new_secret()
        # Without a grace period, an ingress whose clock is behind must refuse the old secret too.
        grace_ends_at = time.time() + grace_s if grace_s else 0
        await self._store.run(
            lambda store: store.rotate_key(key.id, hash_key(secret), grace_ends_at)
        )
        return secret

    async def revoke(self, key_id: str) -> None:
        key = self.stored_key(key_id)
        await self._store.run(lambda store: store.revoke_key(key.id))

    def _readable_key(self, key_id: str) -> Key:
        key = self.stored_key(key_id)
        if key.error:
            raise RequestError(Failure(409, key.error, "key_unreadable"))
        return key

    def _check_first_key(self, key: Key) -> None:
        if any(each.admin for each in self.versions.current.by_hash.values()):
            return
        if not key.admin:
            message = "The first key must be an admin key, or nobody could manage the server."
            raise invalid(message, "admin")
        if not key.is_permanent_admin:
            message = (
                "The first key must be enabled, never expire and be in no team, "
                "so that somebody can always manage the server."
            )
            raise RequestError(Failure(409, message, "last_admin_key"))

    def _rebuild(self) -> None:
        by_hash = self._configured.by_hash | self._stored.keys
        unreadable = self._stored.unreadable_keys
        # A configured key that could not be read still shows that the operator wants keys.
        has_key = bool(by_hash or unreadable or self._configured.problems)
        had_key = self._stored.had_key or self.versions.current.ever_had_key
        self.versions.advance(by_hash, unreadable, ever_had_key=has_key or had_key)


def _new_secret() -> str:
    return f"rl-{secrets.token_urlsafe(32)}"
