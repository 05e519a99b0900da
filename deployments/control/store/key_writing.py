"""Writes keys and teams, each within the caller's transaction.

The checks are made here, under a lock, because another cluster may write at the same moment.
"""

import contextlib
import json
import time
from typing import Any

from pydantic import ValidationError
from sqlalchemy import Connection, Table, Text, cast, exists, func, null, select, update

from deployments.contracts.failures import Failure, RequestError, invalid
from deployments.contracts.keys import Key, Team
from deployments.control.store.key_reading import StoredLimits
from deployments.control.store.tables import key_stamp, keys, retired_secrets, teams

KEY_NOT_FOUND = Failure(404, "There is no key with that id.", "key_not_found")
TEAM_NOT_FOUND = Failure(404, "There is no team with that id.", "team_not_found")
SECRET_TAKEN = Failure(409, "A key has that secret, or once had it.", "key_exists", "key")

_LOCK_ID = int.from_bytes(b"rl-keys")
_LAST_ADMIN_KEY = Failure(
    409,
    "The server keeps one admin key that is enabled, never expires and is in no team, so that "
    "somebody can always manage it. Create another such key first.",
    "last_admin_key",
)


def add_key(connection: Connection, secret_hash: str, key: Key) -> None:
    _keep_other_writers_out(connection)
    for table in (keys, retired_secrets):
        if connection.scalar(select(exists().where(table.c.hash == secret_hash))):
            raise RequestError(SECRET_TAKEN)
    team_id = key.team.id if key.team else None
    _require_team(connection, team_id)
    terms = {"expires_at": key.expires_at, "disabled": key.disabled, "team": team_id}
    insert = keys.insert().values(
        id=key.id,
        hash=secret_hash,
        name=key.name,
        admin=key.admin,
        limits=_with_changes({}, key.limits.model_dump(mode="json") | terms),
        weight=key.weight,
        created=key.created,
        metadata=key.metadata or null(),
    )
    connection.execute(insert)


def change_key(
    connection: Connection, key_id: str, changes: dict[str, Any], needs_stored_admin: bool
) -> None:
    """With `needs_stored_admin`, refuses a change that leaves no permanent admin key stored."""
    _keep_other_writers_out(connection)
    _hash_of(connection, key_id)
    _require_team(connection, changes.get("team"))
    _change_row(connection, keys, key_id, changes)
    if needs_stored_admin and not any(each.is_permanent for each in admin_keys_limits(connection)):
        raise RequestError(_LAST_ADMIN_KEY)


def rotate_key(connection: Connection, key_id: str, secret_hash: str, grace_ends_at: float) -> None:
    """Gives the key a new secret. None of its earlier secrets works after `grace_ends_at`."""
    _keep_other_writers_out(connection)
    old_hash = _hash_of(connection, key_id)
    ending_later = update(retired_secrets).where(
        retired_secrets.c.key_id == key_id, retired_secrets.c.grace_ends_at > grace_ends_at
    )
    connection.execute(ending_later.values(grace_ends_at=grace_ends_at))
    connection.execute(
        retired_secrets.insert().values(hash=old_hash, key_id=key_id, grace_ends_at=grace_ends_at)
    )
    connection.execute(update(keys).where(keys.c.id == key_id).values(hash=secret_hash))


def revoke_key(connection: Connection, key_id: str) -> None:
    """Marks the key as revoked. Its row stays, so that reports can still name the key."""
    _keep_other_writers_out(connection)
    connection.execute(update(keys).where(keys.c.id == key_id).values(revoked=int(time.time())))


def add_team(connection: Connection, team: Team) -> None:
    _keep_other_writers_out(connection)
    _require_free_name(connection, team.id, team.name)
    insert = teams.insert().values(
        id=team.id,
        name=team.name,
        limits=_with_changes({}, team.limits.model_dump(mode="json")),
        weight=team.weight,
        created=team.created,
    )
    connection.execute(insert)


def change_team(connection: Connection, team_id: str, changes: dict[str, Any]) -> None:
    _keep_other_writers_out(connection)
    if not _has_team(connection, team_id):
        raise RequestError(TEAM_NOT_FOUND)
    if "name" in changes:
        _require_free_name(connection, team_id, changes["name"])
    _change_row(connection, teams, team_id, changes)


def delete_team(connection: Connection, team_id: str) -> None:
    """Marks the team as deleted. Its row stays, so that reports can still name the team."""
    _keep_other_writers_out(connection)
    # A search of the text also finds the keys that this release cannot read.
    names_team = cast(keys.c.limits, Text).contains(json.dumps(team_id), autoescape=True)
    count = connection.scalar(select(func.count()).where(names_team, keys.c.revoked.is_(None)))
    if count:
        message = f"The team still has keys ({count}). Revoke them or move them out first."
        raise RequestError(Failure(409, message, "team_has_keys"))
    connection.execute(update(teams).where(teams.c.id == team_id).values(deleted=int(time.time())))


def admin_keys_limits(connection: Connection) -> list[StoredLimits]:
    """The limits of each admin key that is not revoked, where they can be read."""
    query = select(cast(keys.c.limits, Text)).where(keys.c.admin, keys.c.revoked.is_(None))
    readable = []
    for text in connection.scalars(query):
        with contextlib.suppress(ValidationError):
            readable.append(StoredLimits.model_validate_json(text))
    return readable


def _keep_other_writers_out(connection: Connection) -> None:
    if connection.dialect.name == "sqlite":
        # Any write takes SQLite's one lock.
        connection.execute(update(key_stamp).values(stamp=key_stamp.c.stamp))
    else:
        # A lock on the stamp's row could deadlock with a restore, which locks the tables first.
        connection.execute(select(func.pg_advisory_xact_lock(_LOCK_ID)))


def _hash_of(connection: Connection, key_id: str) -> str:
    """Raises a 404 if the key is revoked or gone."""
    query = select(keys.c.hash).where(keys.c.id == key_id, keys.c.revoked.is_(None))
    secret_hash: str | None = connection.scalar(query)
    if secret_hash is None:
        raise RequestError(KEY_NOT_FOUND)
    return secret_hash


def _has_team(connection: Connection, team_id: str) -> bool:
    query = select(exists().where(teams.c.id == team_id, teams.c.deleted.is_(None)))
    return bool(connection.scalar(query))


def _require_team(connection: Connection, team_id: str | None) -> None:
    if team_id is not None and not _has_team(connection, team_id):
        raise invalid(TEAM_NOT_FOUND.message, "team", "team_not_found")


def _require_free_name(connection: Connection, team_id: str, name: str) -> None:
    namesake = exists().where(
        teams.c.name == name, teams.c.id != team_id, teams.c.deleted.is_(None)
    )
    if connection.scalar(select(namesake)):
        raise RequestError(Failure(409, "Another team has that name.", "team_exists", "name"))


def _change_row(connection: Connection, table: Table, row_id: str, changes: dict[str, Any]) -> None:
    """Each change is to a column, or else to a field of `limits`."""
    is_the_row = table.c.id == row_id
    stored = connection.scalars(select(table.c.limits).where(is_the_row).with_for_update()).one()
    columns = {name: value for name, value in changes.items() if name in table.c}
    limits = {name: value for name, value in changes.items() if name not in table.c}
    columns["limits"] = _with_changes(stored, limits)
    connection.execute(update(table).where(is_the_row).values(columns))


def _with_changes(limits: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Stores only what restricts, so that an older release can read every other key."""
    changed = dict(limits)
    for name, value in changes.items():
        if value is None or value is False:
            changed.pop(name, None)
        else:
            changed[name] = value
    return changed
