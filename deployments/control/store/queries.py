"""The reads and writes of keys, models and usage. These block; `AsyncStore` runs them in a thread."""

import time
from dataclasses import asdict, dataclass, field
from typing import Any

from sqlalchemy import Connection, Engine, Table, delete, func, select, tuple_, update
from sqlalchemy.dialects import postgresql, sqlite

from deployments.config import KeyLimits, ModelConfig
from deployments.contracts.keys import Key
from deployments.contracts.usage import Usage, UsageScope
from deployments.control.store import tables

_HAD_KEY = "had_key"

UsageRows = dict[tuple[str, UsageScope], Usage]
"""By ingress id and scope."""


@dataclass(frozen=True)
class Override:
    """An admin's load or unload. It holds only for the model entry that has this digest."""

    config_digest: str
    loaded: bool
    min_replicas: int | None = None
    max_replicas: int | None = None
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Settings:
    keys: dict[str, Key]
    """Those not revoked, by hash."""
    had_key: bool
    overrides: dict[str, Override]
    added_models: list[ModelConfig]


class Store:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def read_settings(self) -> Settings:
        keys, added = tables.keys.c, tables.added_models.c
        with self.engine.connect() as connection:
            live = connection.execute(
                select(tables.keys).where(keys.revoked.is_(None)).order_by(keys.created, keys.id)
            )
            return Settings(
                keys={
                    row.hash: Key(
                        row.id,
                        row.name,
                        row.admin,
                        KeyLimits(**row.limits),
                        row.weight,
                        created=row.created,
                    )
                    for row in live
                },
                had_key=_HAD_KEY in connection.scalars(select(tables.facts.c.name)).all(),
                overrides={
                    name: Override(*rest)
                    for name, *rest in connection.execute(select(tables.overrides))
                },
                added_models=[
                    ModelConfig(**config)
                    for config in connection.scalars(
                        select(added.config).order_by(added.created, added.name)
                    )
                ],
            )

    def add_key(self, digest: str, key: Key) -> None:
        row = {
            "id": key.id,
            "hash": digest,
            "name": key.name,
            "admin": key.admin,
            "weight": key.weight,
        }
        with self.engine.begin() as connection:
            limits = key.limits.model_dump(exclude_none=True)
            connection.execute(
                tables.keys.insert().values(row | {"limits": limits, "created": key.created})
            )
            self._note_key(connection)

    def change_key(self, key_id: str, changes: dict[str, Any]) -> None:
        """Takes `name`, `weight` and limits. A limit of None is removed."""
        row = tables.keys.c.id == key_id
        own = {name: value for name, value in changes.items() if name not in KeyLimits.model_fields}
        with self.engine.begin() as connection:
            limits = (
                connection.scalars(select(tables.keys.c.limits).where(row).with_for_update()).one()
                | changes
            )
            kept = {
                name: value
                for name, value in limits.items()
                if name not in own and value is not None
            }
            connection.execute(update(tables.keys).where(row).values(own | {"limits": kept}))

    def note_key(self) -> None:
        """Remembers that there has been a key, after which the server never runs keyless again."""
        with self.engine.begin() as connection:
            self._note_key(connection)

    def revoke_key(self, key_id: str) -> None:
        """The row stays, so that the key's usage keeps its name."""
        with self.engine.begin() as connection:
            connection.execute(
                update(tables.keys)
                .where(tables.keys.c.id == key_id)
                .values(revoked=int(time.time()))
            )

    def set_override(self, name: str, override: Override | None) -> None:
        with self.engine.begin() as connection:
            if override is None:
                connection.execute(delete(tables.overrides).where(tables.overrides.c.name == name))
            else:
                insert = upsert(self.engine, tables.overrides).values(name=name, **asdict(override))
                connection.execute(
                    insert.on_conflict_do_update(index_elements=["name"], set_=asdict(override))
                )

    def add_model(self, config: ModelConfig) -> bool:
        """False if the name is taken."""
        row = {"name": config.name, "config": config.as_written, "created": time.time_ns() // 1000}
        insert = upsert(self.engine, tables.added_models).values(row).on_conflict_do_nothing()
        with self.engine.begin() as connection:
            return (
                connection.execute(insert.returning(tables.added_models.c.name)).first() is not None
            )

    def remove_model(self, name: str) -> None:
        with self.engine.begin() as connection:
            for table in (tables.added_models, tables.overrides):
                connection.execute(delete(table).where(table.c.name == name))

    def write_usage(self, rows: UsageRows) -> None:
        """Rows are totals, so one with less than the stored one is older and is dropped."""
        insert = upsert(self.engine, tables.usage)
        statement = insert.on_conflict_do_update(
            index_elements=list(tables.usage.primary_key),
            set_={name: insert.excluded[name] for name in Usage._fields},
            where=tuple_(*(tables.usage.c[name] for name in Usage._fields))
            < tuple_(*(insert.excluded[name] for name in Usage._fields)),
        )
        values = [
            {"ingress": ingress} | scope._asdict() | used._asdict()
            for (ingress, scope), used in rows.items()
        ]
        with self.engine.begin() as connection:
            connection.execute(statement, values)

    def read_day(self, day: str) -> UsageRows:
        with self.engine.connect() as connection:
            rows = connection.execute(select(tables.usage).where(tables.usage.c.day == day))
            return {(row.ingress, UsageScope(*row[:3])): Usage(*row[4:]) for row in rows}

    def report_usage(
        self, key_id: str | None, model: str | None, start: str, end: str
    ) -> list[dict[str, Any]]:
        usage = tables.usage.c
        groups = usage.day, usage.key_id, usage.model, tables.keys.c.name
        query = (
            select(*groups, *(func.sum(usage[name]) for name in Usage._fields))
            .outerjoin(tables.keys, tables.keys.c.id == usage.key_id)
            .where(usage.day.between(start, end))
            .where(
                *(
                    column == value
                    for column, value in ((usage.key_id, key_id), (usage.model, model))
                    if value
                )
            )
            .group_by(*groups)
            .order_by(*groups)
        )
        with self.engine.connect() as connection:
            rows = [
                (UsageScope(*row[:3]), row[3], Usage(*map(int, row[4:])))
                for row in connection.execute(query)
            ]
        return [
            scope._asdict() | {"key_name": name} | used._asdict() | {"total_tokens": used.tokens}
            for scope, name, used in rows
        ]

    def _note_key(self, connection: Connection) -> None:
        connection.execute(
            upsert(self.engine, tables.facts).values(name=_HAD_KEY).on_conflict_do_nothing()
        )


def upsert(engine: Engine, table: Table) -> sqlite.Insert | postgresql.Insert:
    return sqlite.insert(table) if engine.dialect.name == "sqlite" else postgresql.insert(table)
