"""Adapters in the database, on SQLite and on a real PostgreSQL."""

import pytest
from sqlalchemy import select

from deployments.config import AdapterConfig, ModelConfig
from deployments.control.store.database import connect, database_url, migrate
from deployments.control.store.rows import AdapterEntry
from deployments.control.store.tables import added_models

LEGAL = AdapterConfig(name="team/legal", source="org/legal", revision="v2")


@pytest.mark.unmigrated
def test_a_database_without_adapters_is_upgraded_and_keeps_its_models(open_store):
    engine = connect(database_url())
    migrate(engine, "2")
    with engine.begin() as connection:
        connection.execute(added_models.insert().values(name="m", config={"name": "m"}, created=1))
    engine.dispose()
    store = open_store()
    entry = AdapterEntry.added_now("m", LEGAL)
    assert [store.add_adapter(entry), store.add_adapter(entry)] == [True, False]
    stored = open_store().read_state()
    assert (stored.added_models, stored.adapters) == ([ModelConfig(name="m")], [entry])


def test_a_model_is_stored_with_all_its_adapters_or_not_at_all(open_store):
    store = open_store()
    assert store.add_model(ModelConfig(name="m", adapters=[LEGAL]))
    assert not store.add_model(ModelConfig(name="other", adapters=[LEGAL]))
    with store.engine.connect() as connection:
        # An older release refuses an entry that has an `adapters` key.
        assert connection.scalars(select(added_models.c.config)).all() == [{"name": "m"}]

    store.remove_model("m", keep_adapters=True)
    corrected = AdapterConfig(name=LEGAL.name, source="/legal")
    assert store.add_model(ModelConfig(name="m", adapters=[corrected]))
    assert [entry.config for entry in store.read_state().adapters] == [corrected]
    store.remove_model("m")
    assert store.read_state().adapters == []
