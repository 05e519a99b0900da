"""The reads and writes of keys, models, adapters and aliases."""

import time
from dataclasses import asdict
from typing import Any

from sqlalchemy import Connection, Engine, Table, delete, select, update
from sqlalchemy.dialects import postgresql, sqlite

from deployments.config import AliasConfig, ModelConfig
from deployments.contracts.keys import Key, Team
from deployments.control.store import key_writing, reading
from deployments.control.store.key_reading import KeyReader, read_revoked_keys
from deployments.control.store.rows import AdapterEntry, Override, StoredState
from deployments.control.store.tables import (
    adapters,
    added_models,
    aliases,
    facts,
    model_changes,
    overrides,
)
from deployments.control.store.unreadable import UnreadableRows

_HAD_KEY = "had_key"


class Store:
    """Each method is one transaction, and blocks. `AsyncStore` runs the methods in a thread."""

    def __init__(self, engine: Engine, unreadable: UnreadableRows | None = None) -> None:
        self.engine = engine
        self.unreadable = unreadable or UnreadableRows()
        self._key_reader = KeyReader(self.unreadable)

    def read_state(self) -> StoredState:
        with self.engine.connect() as connection:
            stored_keys = self._key_reader.read(connection)
            known_facts = connection.scalars(select(facts.c.name)).all()
            readable_overrides, override_causes = reading.read_overrides(connection)
            readable_models, model_causes = reading.read_added_models(connection)
            readable_adapters, adapter_causes = reading.read_adapters(connection)
            changes, change_causes = reading.read_entries(connection, model_changes, ModelConfig)
            readable_aliases, alias_causes = reading.read_entries(connection, aliases, AliasConfig)
        for table, causes in ((model_changes, change_causes), (aliases, alias_causes)):
            self.unreadable.update(table, {name: cause for (name, _), cause in causes.items()})
        self.unreadable.update(overrides, override_causes)
        self.unreadable.update(added_models, model_causes)
        self.unreadable.update(adapters, adapter_causes)
        return StoredState(
            keys=stored_keys.readable,
            had_key=_HAD_KEY in known_facts,
            overrides=readable_overrides,
            added_models=readable_models,
            unreadable_keys=stored_keys.unreadable,
            teams=stored_keys.teams,
            unreadable_overrides=override_causes,
            unreadable_models=model_causes,
            adapters=readable_adapters,
            unreadable_adapters=adapter_causes,
            changed_models=changes,
            unreadable_changes=change_causes,
            aliases=readable_aliases,
            unreadable_aliases=alias_causes,
        )

    def read_revoked_keys(self) -> list[Key]:
        with self.engine.connect() as connection:
            return read_revoked_keys(connection)

    def add_key(self, secret_hash: str, key: Key) -> None:
        with self.engine.begin() as connection:
            key_writing.add_key(connection, secret_hash, key)
            self._mark_had_key(connection)

    def change_key(
        self, key_id: str, changes: dict[str, Any], needs_stored_admin: bool = False
    ) -> None:
        """`changes` holds JSON values for `name`, `weight`, limits or `KeyTerms`. None clears."""
        with self.engine.begin() as connection:
            key_writing.change_key(connection, key_id, changes, needs_stored_admin)

    def rotate_key(self, key_id: str, secret_hash: str, grace_ends_at: float) -> None:
        with self.engine.begin() as connection:
            key_writing.rotate_key(connection, key_id, secret_hash, grace_ends_at)

    def mark_had_key(self) -> None:
        """Remembers that there has been a key, after which the server never runs keyless again."""
        with self.engine.begin() as connection:
            self._mark_had_key(connection)

    def revoke_key(self, key_id: str) -> None:
        with self.engine.begin() as connection:
            key_writing.revoke_key(connection, key_id)

    def add_team(self, team: Team) -> None:
        with self.engine.begin() as connection:
            key_writing.add_team(connection, team)

    def change_team(self, team_id: str, changes: dict[str, Any]) -> None:
        with self.engine.begin() as connection:
            key_writing.change_team(connection, team_id, changes)

    def delete_team(self, team_id: str) -> None:
        with self.engine.begin() as connection:
            key_writing.delete_team(connection, team_id)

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
