"""The teams that admins have made."""

import secrets
import time
from typing import Any

from deployments.config import KeyLimits
from deployments.contracts.failures import Failure, RequestError, invalid
from deployments.contracts.keys import Team
from deployments.control.store.async_store import AsyncStore
from deployments.control.store.key_writing import TEAM_NOT_FOUND


class TeamRegistry:
    """`create`, `change` and `delete` only write to the database, as those of `KeyRegistry` do."""

    def __init__(self, store: AsyncStore) -> None:
        self.by_id: dict[str, Team] = {}
        """Includes the teams that cannot be read."""
        self._store = store

    def get(self, team_id: str) -> Team:
        if team_id not in self.by_id:
            raise RequestError(TEAM_NOT_FOUND)
        return self.by_id[team_id]

    def for_key(self, team_id: str | None) -> Team | None:
        """The team that a key's `team` field names. Raises unless the key can join it."""
        if team_id is None:
            return None
        if team_id not in self.by_id:
            raise invalid(TEAM_NOT_FOUND.message, "team", "team_not_found")
        return self._readable(team_id)

    async def create(self, name: str, limits: KeyLimits, weight: float) -> Team:
        team = Team(f"team_{secrets.token_hex(8)}", name, limits, weight, int(time.time()))
        await self._store.run(lambda store: store.add_team(team))
        return team

    async def change(self, team_id: str, changes: dict[str, Any]) -> None:
        team = self._readable(team_id)
        await self._store.run(lambda store: store.change_team(team.id, changes))

    async def delete(self, team_id: str) -> None:
        team = self.get(team_id)
        await self._store.run(lambda store: store.delete_team(team.id))

    def _readable(self, team_id: str) -> Team:
        team = self.get(team_id)
        if team.error:
            raise RequestError(Failure(409, team.error, "team_unreadable"))
        return team
