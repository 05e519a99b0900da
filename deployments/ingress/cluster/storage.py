"""Each key's storage quota, and how much of it is used."""

import json
from collections import defaultdict

from deployments.contracts.calls import Call
from deployments.contracts.failures import RequestError
from deployments.contracts.keys import Key, KeySet
from deployments.contracts.records import RecordCalls
from deployments.contracts.storage import Quota, StorageUse
from deployments.ingress.cluster.client import ControlClient


class Storage:
    """The database holds the counts, so a quota holds across all ingresses."""

    def __init__(self, control: ControlClient) -> None:
        self._control = control
        self._key_ids_by_team: dict[str, tuple[str, ...]] = {}
        self._grouped_from: KeySet | None = None

    def quota_of(self, key: Key) -> Quota:
        """`key` must have its default limits filled in, as a request's has."""
        team = key.team
        if team is None or team.limits.storage_mb is None:
            return Quota(key.id, key.limits.storage_mb)
        return Quota(key.id, key.limits.storage_mb, team.limits.storage_mb, self._keys_in(team.id))

    async def use_of(self, key: Key) -> StorageUse:
        """A team's bytes are added up only if the team has a quota."""
        return await self._control.query_records(Call(RecordCalls.storage_use, self.quota_of(key)))

    async def require_room(self, key: Key, value: object) -> None:
        """Raises a 429 unless the key has room to store this JSON value."""
        use = await self.use_of(key)
        if refusal := self.quota_of(key).refusal(use, more_bytes=len(json.dumps(value))):
            raise RequestError(refusal)

    def _keys_in(self, team_id: str) -> tuple[str, ...]:
        keys = self._control.keys
        if keys is not None and keys is not self._grouped_from:
            grouped = defaultdict(list)
            for key in keys.all():
                if key.team:
                    grouped[key.team.id].append(key.id)
            self._key_ids_by_team = {each: tuple(ids) for each, ids in grouped.items()}
            self._grouped_from = keys
        return self._key_ids_by_team.get(team_id, ())
