"""All keys in force: those from the store and those from the environment and files."""

import asyncio
import logging
import secrets
import time
import uuid
from typing import Any

from deployments.config import KeyLimits
from deployments.contracts.failures import Failure, RequestError, invalid
from deployments.contracts.keys import Key, KeySet, hash_key
from deployments.control.key_sources import ConfiguredKeys, read_configured_keys
from deployments.control.store.access import AsyncStore
from deployments.control.store.queries import Settings, Store

logger = logging.getLogger(__name__)


class KeyRing:
    def __init__(self, store: AsyncStore) -> None:
        self.current = KeySet("", {}, ever_had_key=False)
        self._store = store
        self._stored: dict[str, Key] = {}
        self._configured = ConfiguredKeys({}, [])

    async def reread_files(self) -> None:
        configured = await asyncio.to_thread(read_configured_keys)
        for problem in set(configured.problems) - set(self._configured.problems):
            logger.error("%s", problem)
        self._configured = configured
        # A key that could not be read still shows that the operator wants auth.
        self._publish(had_key=bool(configured.problems))

    async def adopt(self, settings: Settings) -> None:
        self._stored = settings.keys
        self._publish(settings.had_key)
        if self._configured.by_hash and not settings.had_key:
            await self._store.run(Store.note_key)

    async def create(
        self, name: str, admin: bool, limits: KeyLimits, weight: float
    ) -> tuple[Key, str]:
        if not admin and not any(key.admin for key in self.current.by_hash.values()):
            raise invalid(
                "The first key must be an admin key, or nobody could manage the server.", "admin"
            )
        secret = "rl-" + secrets.token_urlsafe(32)
        key = Key(
            "key_" + secrets.token_hex(8), name, admin, limits, weight, created=int(time.time())
        )
        await self._store.run(lambda store: store.add_key(hash_key(secret), key))
        return key, secret

    async def change(self, key_id: str, changes: dict[str, Any]) -> None:
        self.created_key(key_id)
        await self._store.run(lambda store: store.change_key(key_id, changes))

    async def revoke(self, key_id: str) -> None:
        self.created_key(key_id)
        await self._store.run(lambda store: store.revoke_key(key_id))

    def created_key(self, key_id: str) -> Key:
        key = next((key for key in self.current.by_hash.values() if key.id == key_id), None)
        if key is None:
            raise RequestError(Failure(404, "There is no key with that id.", "key_not_found"))
        if key.source != "created":
            message = (
                f"That key comes from {key.name}: remove it there, or limit it with key_defaults."
            )
            raise RequestError(Failure(409, message, "key_is_configured"))
        return key

    def _publish(self, had_key: bool) -> None:
        by_hash = self._configured.by_hash | self._stored
        had_key = had_key or bool(by_hash) or self.current.ever_had_key
        if (by_hash, had_key) != (self.current.by_hash, self.current.ever_had_key):
            self.current = KeySet(uuid.uuid4().hex, by_hash, had_key)
