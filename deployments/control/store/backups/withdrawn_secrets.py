"""Keeps a restore from reviving a secret that was rotated out, or a key that was locked out."""

import contextlib
import json
import time
from typing import Any

from sqlalchemy import Connection, Text, cast, select, update

from deployments.control.store.queries import upsert
from deployments.control.store.tables import keys, retired_secrets


class WithdrawnSecrets:
    """Reads from the old rows when it is made. `apply` writes to the restored ones."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        hashes = connection.execute(select(keys.c.id, keys.c.hash))
        self._hashes = {row.id: row.hash for row in hashes}
        self._retired = connection.execute(select(retired_secrets)).all()
        self._limits = _limits_by_id(connection)

    def apply(self) -> None:
        self._keep_retired_secrets()
        self._keep_rotations()
        self._keep_lockouts()

    def _keep_retired_secrets(self) -> None:
        """Of two grace periods for one secret, the shorter holds."""
        insert = upsert(self._connection.engine, retired_secrets)
        statement = insert.on_conflict_do_update(
            index_elements=["hash"],
            set_={"grace_ends_at": insert.excluded.grace_ends_at},
            where=insert.excluded.grace_ends_at < retired_secrets.c.grace_ends_at,
        )
        for row in self._retired:
            self._connection.execute(statement, row._asdict())

    def _keep_rotations(self) -> None:
        """A key that was rotated since keeps the secret that its clients have now."""
        is_retired = keys.c.hash.in_(select(retired_secrets.c.hash))
        query = select(keys.c.id).where(is_retired, keys.c.revoked.is_(None))
        for key_id in self._connection.scalars(query).all():
            if key_id in self._hashes:
                change = update(keys).where(keys.c.id == key_id)
                self._connection.execute(change.values(hash=self._hashes[key_id]))
        # An earlier restore may have removed a key, and with it the only secret that is left.
        revoke = update(keys).where(is_retired, keys.c.revoked.is_(None))
        self._connection.execute(revoke.values(revoked=int(time.time())))

    def _keep_lockouts(self) -> None:
        for key_id, restored in _limits_by_id(self._connection).items():
            if lockout := _lockout_in(self._limits.get(key_id, {})):
                change = update(keys).where(keys.c.id == key_id)
                self._connection.execute(change.values(limits=restored | lockout))


def _limits_by_id(connection: Connection) -> dict[str, dict[str, Any]]:
    """Leaves out a key whose limits are corrupt, which is refused anyway."""
    found = {}
    for key_id, text in connection.execute(select(keys.c.id, cast(keys.c.limits, Text))):
        with contextlib.suppress(ValueError):
            limits = json.loads(text)
            if isinstance(limits, dict):
                found[key_id] = limits
    return found


def _lockout_in(limits: dict[str, Any]) -> dict[str, Any]:
    """The limits for which a key is refused now."""
    lockout: dict[str, Any] = {}
    if limits.get("disabled"):
        lockout["disabled"] = True
    expires_at = limits.get("expires_at")
    if isinstance(expires_at, int) and expires_at <= time.time():
        lockout["expires_at"] = expires_at
    return lockout
