"""The reads and writes of keys, models, adapters, aliases and usage."""

import time
from dataclasses import asdict
from typing import Any

from sqlalchemy import Connection, Engine, Table, delete, func, select, tuple_, update
from sqlalchemy.dialects import postgresql, sqlite

from deployments.config import AliasConfig, KeyLimits, ModelConfig
from deployments.contracts.keys import Key
from deployments.contracts.usage import Usage, UsageScope
from deployments.control.store import reading
from deployments.control.store.rows import AdapterEntry, Override, StoredState, UsageRows
from deployments.control.store.tables import (
    adapters,
    added_models,
    aliases,
    facts,
    keys,
    model_changes,
    overrides,
    usage,
)
from deployments.control.store.unreadable import UnreadableRows

_HAD_KEY = "had_key"


class Store:
    """Each method is one transaction, and blocks. `AsyncStore` runs the methods in a thread."""

    def __init__(self, engine: Engine, unreadable: UnreadableRows | None = None) -> None:
        self.engine = engine
        self._unreadable = unreadable or UnreadableRows()

    def read_state(self) -> StoredState:
        with self.engine.connect() as connection:
            readable_keys, unreadable_keys, key_causes = reading.read_keys(connection)
            known_facts = connection.scalars(select(facts.c.name)).all()
            readable_overrides, override_causes = reading.read_overrides(connection)
            readable_models, model_causes = reading.read_added_models(connection)
            readable_adapters, adapter_causes = reading.read_adapters(connection)
            changes, change_causes = reading.read_entries(connection, model_changes, ModelConfig)
            readable_aliases, alias_causes = reading.read_entries(connection, aliases, AliasConfig)
        for table, causes in ((model_changes, change_causes), (aliases, alias_causes)):
            self._unreadable.update(table, {name: cause for (name, _), cause in causes.items()})
        self._unreadable.update(keys, key_causes)
        self._unreadable.update(overrides, override_causes)
        self._unreadable.update(added_models, model_causes)
        self._unreadable.update(adapters, adapter_causes)
        return StoredState(
            keys=readable_keys,
            had_key=_HAD_KEY in known_facts,
            overrides=readable_overrides,
            added_models=readable_models,
            unreadable_keys=unreadable_keys,
            unreadable_overrides=override_causes,
            unreadable_models=model_causes,
            adapters=readable_adapters,
            unreadable_adapters=adapter_causes,
            changed_models=changes,
            unreadable_changes=change_causes,
            aliases=readable_aliases,
            unreadable_aliases=alias_causes,
        )

    def add_key(self, secret_hash: str, key: Key) -> None:
        insert = keys.insert().values(
            id=key.id,
            hash=secret_hash,
            name=key.name,
            admin=key.admin,
            limits=key.limits.model_dump(exclude_none=True),
            weight=key.weight,
            created=key.created,
        )
        with self.engine.begin() as connection:
            connection.execute(insert)
            self._mark_had_key(connection)

    def change_key(self, key_id: str, changes: dict[str, Any]) -> None:
        """`changes` may hold `name`, `weight` and any limits. A limit of None is removed."""
        is_the_key = keys.c.id == key_id
        with self.engine.begin() as connection:
            limits = connection.scalars(
                select(keys.c.limits).where(is_the_key).with_for_update()
            ).one()
            columns = {}
            for name, value in changes.items():
                if name not in KeyLimits.model_fields:
                    columns[name] = value
                elif value is None:
                    limits.pop(name, None)
                else:
                    limits[name] = value
            connection.execute(update(keys).where(is_the_key).values(limits=limits, **columns))

    def mark_had_key(self) -> None:
        """Remembers that there has been a key, after which the server never runs keyless again."""
        with self.engine.begin() as connection:
            self._mark_had_key(connection)

    def revoke_key(self, key_id: str) -> None:
        """Marks the key as revoked. Its row stays, so that usage reports can still name the key."""
        revoke = update(keys).where(keys.c.id == key_id).values(revoked=int(time.time()))
        with self.engine.begin() as connection:
            connection.execute(revoke)

    def set_override(self, name: str, override: Override) -> None:
        """Stores an admin's load or unload of the named model, in place of any earlier one."""
        with self.engine.begin() as connection:
            self._put_override(connection, name, override)

    def delete_override(self, name: str) -> None:
        with self.engine.begin() as connection:
            self._put_override(connection, name, None)

    def add_model(self, config: ModelConfig) -> bool:
        """Stores a model's entry and its adapters. Stores nothing if a name is taken.

        Returns whether it stored them. They replace the model's earlier adapters of the same names.
        """
        microseconds = time.time_ns() // 1000
        insert = (
            upsert(self.engine, added_models)
            .values(name=config.name, config=config.as_written, created=microseconds)
            .on_conflict_do_nothing()
            .returning(added_models.c.name)
        )
        entries = [AdapterEntry.added_now(config.name, each) for each in config.adapters]
        names = [each.name for each in config.adapters]
        replaced = (adapters.c.model == config.name) & adapters.c.name.in_(names)
        with self.engine.connect() as connection:
            if connection.execute(insert).first() is None:
                return False
            connection.execute(delete(adapters).where(replaced))
            if not all(self._insert_adapter(connection, entry) for entry in entries):
                return False
            connection.commit()
            return True

    def remove_model(self, name: str, keep_adapters: bool = False) -> None:
        """Deletes an added model's entry, its override and its adapters."""
        with self.engine.begin() as connection:
            for table in (added_models, overrides):
                connection.execute(delete(table).where(table.c.name == name))
            if not keep_adapters:
                connection.execute(delete(adapters).where(adapters.c.model == name))

    def change_added_model(self, config: ModelConfig, override: Override | None) -> None:
        """Replaces an added model's entry, and with it the model's override."""
        is_the_model = added_models.c.name == config.name
        with self.engine.begin() as connection:
            connection.execute(
                update(added_models).where(is_the_model).values(config=config.as_written)
            )
            self._put_override(connection, config.name, override)

    def change_configured_model(
        self, digest: str, config: ModelConfig, override: Override | None
    ) -> None:
        """Stores an entry in place of the file's entry with that digest, and the override."""
        with self.engine.begin() as connection:
            self._put_entry(connection, model_changes, digest, config)
            self._put_override(connection, config.name, override)

    def delete_model_change(self, name: str, digest: str) -> None:
        with self.engine.begin() as connection:
            connection.execute(delete(model_changes).filter_by(name=name, config_digest=digest))

    def set_alias(self, digest: str, alias: AliasConfig) -> None:
        with self.engine.begin() as connection:
            self._put_entry(connection, aliases, digest, alias)

    def remove_alias(self, name: str, digest: str) -> None:
        with self.engine.begin() as connection:
            connection.execute(delete(aliases).filter_by(name=name, config_digest=digest))

    def add_adapter(self, entry: AdapterEntry, replaces: bool = False) -> bool:
        """Stores an adapter's entry. Returns False, and stores nothing, if the name is taken."""
        with self.engine.begin() as connection:
            if replaces:
                connection.execute(delete(adapters).where(adapters.c.name == entry.config.name))
            return self._insert_adapter(connection, entry)

    def remove_adapter(self, name: str) -> None:
        with self.engine.begin() as connection:
            connection.execute(delete(adapters).where(adapters.c.name == name))

    def write_usage(self, rows: UsageRows) -> None:
        """Stores running totals. A total below the stored one is older, and is dropped."""
        insert = upsert(self.engine, usage)
        stored = {name: usage.c[name] for name in Usage._fields}
        offered = {name: insert.excluded[name] for name in Usage._fields}
        statement = insert.on_conflict_do_update(
            index_elements=list(usage.primary_key),
            set_=offered,
            where=tuple_(*stored.values()) < tuple_(*offered.values()),
        )
        values = [
            {"ingress": ingress, **scope._asdict(), **used._asdict()}
            for (ingress, scope), used in rows.items()
        ]
        with self.engine.begin() as connection:
            connection.execute(statement, values)

    def read_day(self, day: str) -> UsageRows:
        """Every ingress's usage on one day."""
        with self.engine.connect() as connection:
            rows, causes = reading.read_usage(connection, day)
        self._unreadable.update(usage, causes)
        return rows

    def report_usage(
        self, key_id: str | None, model: str | None, start: str, end: str
    ) -> list[dict[str, Any]]:
        """The rows of `GET /admin/usage`: all ingresses' usage, added up by day, key and model."""
        groups = (usage.c.day, usage.c.key_id, usage.c.model, keys.c.name)
        sums = [func.sum(usage.c[name]).label(name) for name in Usage._fields]
        query = (
            select(*groups, *sums)
            .outerjoin(keys, keys.c.id == usage.c.key_id)
            .where(usage.c.day.between(start, end))
            .group_by(*groups)
            .order_by(*groups)
        )
        if key_id:
            query = query.where(usage.c.key_id == key_id)
        if model:
            query = query.where(usage.c.model == model)
        with self.engine.connect() as connection:
            rows = connection.execute(query).mappings().all()
        report = []
        for row in rows:
            # PostgreSQL gives a sum of integers as a decimal.
            used = Usage(*(int(row[name]) for name in Usage._fields))
            scope = {name: row[name] for name in UsageScope._fields}
            report.append(
                {**scope, "key_name": row["name"], **used._asdict(), "total_tokens": used.tokens}
            )
        return report

    def _put_override(self, connection: Connection, name: str, override: Override | None) -> None:
        """Stored options that this release does not know stay, for the release that wrote them."""
        if override is None:
            connection.execute(delete(overrides).where(overrides.c.name == name))
            return
        columns = asdict(override)
        find_earlier = reading.select_raw(overrides).where(overrides.c.name == name)
        earlier = connection.execute(find_earlier.with_for_update()).first()
        if earlier:
            columns["options"] |= reading.unknown_options(earlier.options)
        insert = upsert(self.engine, overrides).values(name=name, **columns)
        connection.execute(insert.on_conflict_do_update(index_elements=["name"], set_=columns))

    def _put_entry(
        self, connection: Connection, table: Table, digest: str, entry: ModelConfig | AliasConfig
    ) -> None:
        key = {"name": entry.name, "config_digest": digest}
        columns = {"config": entry.as_written}
        insert = upsert(self.engine, table).values(key | columns)
        connection.execute(insert.on_conflict_do_update(index_elements=list(key), set_=columns))

    def _insert_adapter(self, connection: Connection, entry: AdapterEntry) -> bool:
        insert = upsert(self.engine, adapters).values(
            name=entry.config.name,
            model=entry.model,
            config=entry.config.model_dump(exclude_defaults=True),
            created=entry.created,
        )
        inserted = connection.execute(insert.on_conflict_do_nothing().returning(adapters.c.name))
        return inserted.first() is not None

    def _mark_had_key(self, connection: Connection) -> None:
        insert = upsert(self.engine, facts).values(name=_HAD_KEY)
        connection.execute(insert.on_conflict_do_nothing())


def upsert(engine: Engine, table: Table) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that can take an ON CONFLICT clause, which SQLAlchemy offers only by dialect."""
    if engine.dialect.name == "sqlite":
        return sqlite.insert(table)
    return postgresql.insert(table)
