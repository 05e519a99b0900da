"""Reads keys and teams. A read is one small query unless some of them have changed."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pydantic import BaseModel, Json, ValidationError
from sqlalchemy import Connection, Row, select

from deployments.config import KeyLimits
from deployments.contracts.keys import Key, Team, UnixTime
from deployments.control.store.reading import Causes, describe_cause, select_raw
from deployments.control.store.tables import key_stamp, keys, retired_secrets, teams
from deployments.control.store.unreadable import UnreadableRows, explain_unreadable
from deployments.validation import Name, PositiveAmount


class StoredLimits(KeyLimits):
    """What `keys.limits` holds: all that restricts a key, so that an older release notices it."""

    expires_at: UnixTime | None = None
    disabled: bool = False
    team: Name | None = None

    @property
    def is_in_force(self) -> bool:
        return not self.disabled and (self.expires_at is None or self.expires_at > time.time())

    @property
    def is_permanent(self) -> bool:
        return not self.disabled and self.expires_at is None and self.team is None


class _KeyRow(BaseModel):
    """What a readable row of `keys` holds."""

    name: str
    admin: bool
    limits: Json[StoredLimits]
    weight: PositiveAmount
    created: int
    revoked: int | None
    metadata: Json[dict[str, Any] | None] | None


class _TeamRow(BaseModel):
    """What a readable row of `teams` holds."""

    name: str
    limits: Json[KeyLimits]
    weight: PositiveAmount
    created: int


class StoredKeys(NamedTuple):
    """The keys that are not revoked, by hash, and the teams that are not deleted, by id."""

    readable: dict[str, Key]
    unreadable: dict[str, Key]
    teams: dict[str, Team]


class _UnreadableError(Exception):
    """A key's or a team's stored row cannot be used. The message says why."""


class KeyReader:
    """Gives the very same objects for what has not changed, which makes them quick to compare."""

    def __init__(self, unreadable: UnreadableRows) -> None:
        self._unreadable = unreadable
        self._stamp: str | None = None
        self._latest = StoredKeys({}, {}, {})
        self._keys_by_row: dict[Row[Any], Key] = {}

    def read(self, connection: Connection) -> StoredKeys:
        # The stamp is read first, so that a change during this read leads to another read.
        stamp = connection.scalar(select(key_stamp.c.stamp))
        if stamp is None or stamp != self._stamp:
            self._latest = self._read_all(connection)
            self._stamp = stamp
        return self._latest

    def _read_all(self, connection: Connection) -> StoredKeys:
        # Keys are read before teams, so that a new key's new team is found.
        query = select_raw(keys).where(keys.c.revoked.is_(None)).order_by(keys.c.created, keys.c.id)
        rows = connection.execute(query).all()
        stored = StoredKeys({}, {}, self._read_teams(connection))
        keys_by_row = {}
        causes: Causes = {}
        for row in rows:
            try:
                key = self._unchanged_key(row, stored.teams) or _key_of(row, stored.teams)
            except _UnreadableError as error:
                causes[row.id] = str(error)
                stored.unreadable[row.hash] = _unreadable_key(row, str(error))
            else:
                stored.readable[row.hash] = key
                keys_by_row[row] = key
        self._keys_by_row = keys_by_row
        self._unreadable.update(keys, causes)
        _add_secrets_in_grace(connection, stored.readable)
        return stored

    def _unchanged_key(self, row: Row[Any], teams_by_id: dict[str, Team]) -> Key | None:
        key = self._keys_by_row.get(row)
        if key and key.team and key.team is not teams_by_id.get(key.team.id):
            return None
        return key

    def _read_teams(self, connection: Connection) -> dict[str, Team]:
        query = select_raw(teams).where(teams.c.deleted.is_(None))
        teams_by_id, causes = _teams_of(connection.execute(query.order_by(teams.c.name)).all())
        self._unreadable.update(teams, causes)
        for team_id, earlier in self._latest.teams.items():
            if teams_by_id.get(team_id) == earlier:
                teams_by_id[team_id] = earlier
        return teams_by_id


def read_revoked_keys(connection: Connection) -> list[Key]:
    query = select_raw(keys).where(keys.c.revoked.is_not(None)).order_by(keys.c.created, keys.c.id)
    rows = connection.execute(query).all()
    teams_by_id, _ = _teams_of(connection.execute(select_raw(teams)).all())
    revoked = []
    for row in rows:
        try:
            revoked.append(_key_of(row, teams_by_id))
        except _UnreadableError as error:
            revoked.append(_unreadable_key(row, str(error)))
    return revoked


def _teams_of(rows: Sequence[Row[Any]]) -> tuple[dict[str, Team], Causes]:
    """Every row's team by its id. An unreadable one has an `error`."""
    teams_by_id = {}
    causes = {}
    for row in rows:
        try:
            teams_by_id[row.id] = Team(row.id, **dict(_TeamRow(**row._asdict())))
        except ValidationError as error:
            causes[row.id] = describe_cause(error)
            message = explain_unreadable("this team", causes[row.id])
            teams_by_id[row.id] = Team(row.id, str(row.name), error=message)
    return teams_by_id, causes


def _key_of(row: Row[Any], teams_by_id: dict[str, Team]) -> Key:
    try:
        valid = _KeyRow(**row._asdict())
    except ValidationError as error:
        raise _UnreadableError(describe_cause(error)) from None
    team = None
    if team_id := valid.limits.team:
        team = teams_by_id.get(team_id)
        if team is None or team.error:
            raise _UnreadableError(f"its team {team_id} is missing or unreadable")
    return Key(
        row.id,
        valid.name,
        valid.admin,
        valid.limits.only_limits(),
        valid.weight,
        created=valid.created,
        team=team,
        expires_at=valid.limits.expires_at,
        disabled=valid.limits.disabled,
        metadata=valid.metadata,
        revoked=valid.revoked,
    )


def _unreadable_key(row: Row[Any], cause: str) -> Key:
    message = explain_unreadable("this key", cause)
    return Key(row.id, str(row.name), admin=False, revoked=row.revoked, error=message)


def _add_secrets_in_grace(connection: Connection, by_hash: dict[str, Key]) -> None:
    by_id = {key.id: key for key in by_hash.values()}
    query = select_raw(retired_secrets).where(retired_secrets.c.grace_ends_at > time.time())
    for row in connection.execute(query):
        # SQLite takes any value in any column. A secret with a corrupt time stays out.
        if row.key_id in by_id and isinstance(row.grace_ends_at, float):
            by_hash[row.hash] = replace(by_id[row.key_id], grace_ends_at=row.grace_ends_at)
